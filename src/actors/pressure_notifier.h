#ifndef BERTH_ACTORS_PRESSURE_NOTIFIER_H_
#define BERTH_ACTORS_PRESSURE_NOTIFIER_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include "berth/options.h"
#include "core/environment.h"
#include "core/user_code.h"
#include "core/worker_pool.h"

namespace berth::internal {

// Runs Options::on_pressure, which is user code, on a thread of its own.
// Thread-safe.
class PressureNotifier {
 public:
  PressureNotifier(std::function<void(const Pressure&)> callback,
                   Environment& environment)
      : callback_(std::move(callback)),
        thread_(environment.MakeWorkers("berth-pressure", 1)) {}

  // As TaskRunner's.
  bool Prepare() { return !callback_ || thread_->Prepare(); }

  // Never for the callback's own requests, which would wait for themselves.
  bool MayNotifyForThisThread() const { return callback_ && !OwnsThisThread(); }

  // Whether there is a callback, and it has no call to finish.
  bool idle() const { return callback_ && thread_->backlog() == 0; }

  // Asks the application to make room, and then runs `afterwards`.
  void Notify(Pressure pressure, Task afterwards) {
    thread_->Post([this, pressure = std::move(pressure),
                   afterwards = std::move(afterwards)]() mutable {
      CallUserCode("the pressure callback", [&] { callback_(pressure); });
      afterwards();
    });
  }

  // The same for a request that waits meanwhile. Nothing else bounds those
  // calls, and a callback that is this far behind has heard enough.
  void NotifyUnlessBehind(Pressure pressure) {
    constexpr size_t kLongestBacklog = 1024;
    if (thread_->backlog() < kLongestBacklog)
      Notify(std::move(pressure), [] {});
  }

  bool OwnsThisThread() const { return thread_->OwnsThisThread(); }
  void Stop() { thread_->Stop(); }

 private:
  const std::function<void(const Pressure&)> callback_;
  const std::unique_ptr<Workers> thread_;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_PRESSURE_NOTIFIER_H_
