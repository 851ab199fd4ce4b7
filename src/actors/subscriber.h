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

// One Service::Subscribe: the latest state, and a thread to call back on.
// Thread-safe.
class Subscriber : public std::enable_shared_from_this<Subscriber> {
 public:
  using Callback = std::function<void(std::span<const DeviceState>)>;

  explicit Subscriber(Callback callback) : callback_(std::move(callback)) {}

  // As TaskRunner's. It comes before all else.
  bool Prepare() { return thread_->Prepare(); }
  // Never waits for the callback, and does nothing if there is no change.
  void Offer(const std::vector<DeviceState>& states);
  // No call begins after this. It waits for one on another thread.
  void Stop();

 private:
  void Deliver();

  const ForkDetector fork_;
  // Only for the thread, and for Stop after that has ended.
  Callback callback_;
  std::mutex mutex_;
  std::vector<DeviceState> latest_;
  bool posted_ = false;
  // Null once stopped.
  std::unique_ptr<WorkerPool> thread_ =
      std::make_unique<WorkerPool>("berth-subscribe", 1);
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SUBSCRIBER_H_
