// Written for, and tested with, CAF 0.17.

#include "actors/runtime/caf_scheduler.h"

#include <caf/actor_system_config.hpp>
#include <caf/detail/thread_safe_actor_clock.hpp>
#include <caf/resumable.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>
#include <caf/scoped_execution_unit.hpp>
#include <memory>
#include <utility>

#include "core/worker_pool.h"

namespace berth::internal {
namespace {

struct SchedulerThreads {
  // Berth's actors have their own threads, so `worker` runs only CAF's actors.
  WorkerPool worker{"berth-caf", 1};
  WorkerPool clock{"berth-clock", 1};
};

class Scheduler final : public caf::scheduler::abstract_coordinator {
 public:
  Scheduler(caf::actor_system& system,
            std::shared_ptr<SchedulerThreads> threads)
      : abstract_coordinator(system), threads_(std::move(threads)) {}

  void start() override {
    threads_->clock.Post([this] { clock_.run_dispatch_loop(); });
  }

  void stop() override {
    threads_->worker.Stop();
    clock_.cancel_dispatch_loop();
    threads_->clock.Stop();
  }

  // Runs `job` on the worker, and then releases the reference that CAF passed.
  void enqueue(caf::resumable* job) override {
    threads_->worker.Post([this, job] {
      caf::scoped_execution_unit unit(&system());
      if (job->resume(&unit, max_throughput()) ==
          caf::resumable::resume_later) {
        return enqueue(job);
      }
      intrusive_ptr_release(job);
    });
  }

  caf::actor_clock& clock() noexcept override { return clock_; }

 private:
  const std::shared_ptr<SchedulerThreads> threads_;
  caf::detail::thread_safe_actor_clock clock_;
};

}  // namespace

bool LoadScheduler(caf::actor_system_config& config) {
  auto threads = std::make_shared<SchedulerThreads>();
  if (!threads->worker.Prepare() || !threads->clock.Prepare()) return false;
  config.module_factories.emplace_back([threads](caf::actor_system& system) {
    return new Scheduler(system, threads);
  });
  return true;
}

}  // namespace berth::internal
