#ifndef BERTH_CORE_ENVIRONMENT_H_
#define BERTH_CORE_ENVIRONMENT_H_

#include <cstddef>
#include <memory>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "berth/internal/future_state.h"
#include "core/clock.h"
#include "core/worker_pool.h"

namespace berth::internal {

// A service's source of time and worker threads. A simulation overrides it to
// run the same code on one thread in virtual time. Thread-safe.
class Environment {
 public:
  virtual ~Environment() = default;

  virtual Instant Now() const { return Clock::now(); }
  virtual absl::Time WallTime() const { return absl::Now(); }

  virtual std::unique_ptr<Workers> MakeWorkers(const char* name,
                                               size_t max_threads) {
    return std::make_unique<WorkerPool>(name, max_threads);
  }

  // Blocks a worker's task until `reply` is ready or `timeout` has passed.
  virtual void Await(FutureCore& reply, absl::Duration timeout) {
    reply.WaitFor(timeout);
  }

  Instant InstantOf(absl::Time time) const {
    return time == absl::InfiniteFuture() ? kNever
                                          : Later(Now(), time - WallTime());
  }
};

}  // namespace berth::internal

#endif  // BERTH_CORE_ENVIRONMENT_H_
