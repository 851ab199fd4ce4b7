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

  // Starts the thread, if there is a callback. Returns false on failure.
  bool Prepare() { return !callback_ || thread_->Prepare(); }

  // False if there is no callback, or inside it, where waiting would deadlock.
  bool MayNotifyForThisThread() const { return callback_ && !OwnsThisThread(); }

  // Whether there is a callback, and no call of it is queued or running.
  bool idle() const { return callback_ && thread_->backlog() == 0; }

  // Asks the application to make room, and then runs `afterwards`.
  void Notify(Pressure pressure, Task afterwards) {
    thread_->Post([this, pressure = std::move(pressure),
                   afterwards = std::move(afterwards)]() mutable {
      CallUserCode("the pressure callback", [&] { callback_(pressure); });
      afterwards();
    });
  }

  // Calls the callback for a request that is waiting for memory. Nothing else
  // bounds these calls, so the call is skipped if 1024 are already queued.
  void NotifyUnlessBehind(Pressure pressure) {
    constexpr size_t kMaxBacklog = 1024;
    if (thread_->backlog() < kMaxBacklog) Notify(std::move(pressure), [] {});
  }

  bool OwnsThisThread() const { return thread_->OwnsThisThread(); }
  void Stop() { thread_->Stop(); }

 private:
  const std::function<void(const Pressure&)> callback_;
  const std::unique_ptr<Workers> thread_;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_PRESSURE_NOTIFIER_H_
