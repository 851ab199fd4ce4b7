#include "actors/deadlines.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace berth::internal {

void Deadlines::Add(RefPtr<FutureCore> request, Instant deadline,
                    absl::AnyInvocable<bool()> expire) {
  // Destroyed after the unlock, since destroying a request can call the driver.
  std::vector<Entry> answered;
  const SpinLockHolder lock(mutex_);
  entries_.push_back({std::move(request), deadline, std::move(expire)});
  if (entries_.size() < sweep_at_) return;
  const auto rest = std::partition(
      entries_.begin(), entries_.end(),
      [](const Entry& entry) { return !entry.request->ready(); });
  answered.assign(std::make_move_iterator(rest),
                  std::make_move_iterator(entries_.end()));
  entries_.erase(rest, entries_.end());
  sweep_at_ = std::max(kMinSweepSize, 2 * entries_.size());
}

void Deadlines::Expire(Instant now) {
  std::vector<Entry> left = TakeAll();
  std::erase_if(left, [now](Entry& entry) {
    return entry.request->ready() || (entry.deadline <= now && entry.expire());
  });
  const SpinLockHolder lock(mutex_);
  std::move(entries_.begin(), entries_.end(), std::back_inserter(left));
  entries_ = std::move(left);
}

std::vector<Deadlines::Entry> Deadlines::TakeAll() {
  const SpinLockHolder lock(mutex_);
  return std::exchange(entries_, {});
}

}  // namespace berth::internal
