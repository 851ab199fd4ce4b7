#ifndef BERTH_ACTORS_SUBSCRIBER_H_
#define BERTH_ACTORS_SUBSCRIBER_H_

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "berth/internal/fork_detector.h"
#include "berth/stats.h"
#include "core/worker_pool.h"

namespace berth::internal {

// The state of one Service::Subscribe: the devices' latest states, and the
// thread that runs the callback. Thread-safe.
class Subscriber : public std::enable_shared_from_this<Subscriber> {
 public:
  using Callback = std::function<void(std::span<const DeviceState>)>;

  explicit Subscriber(Callback callback) : callback_(std::move(callback)) {}

  // Starts the thread, or returns false. Call before any other method.
  bool Prepare() { return thread_->Prepare(); }
  // Queues a callback if `states` differ from the last call's. Does not block.
  void Offer(const std::vector<DeviceState>& states);
  // Stops the callbacks. Waits for a running callback, unless called from one.
  void Stop();

 private:
  void Deliver();

  const ForkDetector fork_;
  // Used only by `thread_`, and by Stop once that thread has ended.
  Callback callback_;
  std::mutex mutex_;
  std::vector<DeviceState> latest_;
  bool posted_ = false;
  // The thread that runs the callback. Null after Stop.
  std::unique_ptr<WorkerPool> thread_ =
      std::make_unique<WorkerPool>("berth-subscribe", 1);
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SUBSCRIBER_H_
