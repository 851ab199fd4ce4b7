#include "actors/subscriber.h"

#include <algorithm>
#include <tuple>

#include "core/thread.h"
#include "core/user_code.h"

namespace berth::internal {
namespace {

bool IsSame(const DeviceState& a, const DeviceState& b) {
  const auto figures = [](const DeviceLoad& load) {
    return std::tie(load.free_bytes, load.active_streams, load.queue_depth,
                    load.bytes_in_flight, load.launches, load.health);
  };
  return figures(a.load) == figures(b.load);
}

}  // namespace

void Subscriber::Offer(const std::vector<DeviceState>& states) {
  const std::lock_guard lock(mutex_);
  if (thread_ == nullptr || std::equal(states.begin(), states.end(),
                                       latest_.begin(), latest_.end(), IsSame))
    return;
  latest_ = states;
  if (!posted_) posted_ = thread_->TryPost([this] { Deliver(); });
}

void Subscriber::Stop() {
  if (fork_.forked()) return;
  std::unique_lock lock(mutex_);
  std::unique_ptr<WorkerPool> thread = std::move(thread_);
  lock.unlock();
  const bool is_own = thread->OwnsThisThread();
  Task finish = [self = shared_from_this(), thread = std::move(thread)] {
    thread->Stop();
    self->callback_ = nullptr;
  };
  is_own ? StopOnAnotherThread(std::move(finish)) : finish();
}

void Subscriber::Deliver() {
  std::unique_lock lock(mutex_);
  if (thread_ == nullptr) return;
  posted_ = false;
  const std::vector<DeviceState> states = latest_;
  lock.unlock();
  CallUserCode("a subscriber", [&] { callback_(states); });
}

}  // namespace berth::internal
