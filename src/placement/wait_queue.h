#ifndef BERTH_PLACEMENT_WAIT_QUEUE_H_
#define BERTH_PLACEMENT_WAIT_QUEUE_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "core/clock.h"
#include "placement/claim.h"

namespace berth::internal {

// Claims that wait for memory, by age, size and deadline. It does not own them.
// Not thread-safe.
class WaitQueue {
 public:
  explicit WaitQueue(int devices) : by_size_(devices + 1) {}

  void Add(Claim& claim);
  void Remove(const Claim& claim);

  bool empty() const { return by_age_.empty(); }

  // Each is null if there is none.
  Claim* oldest() const { return First(by_age_); }
  Claim* most_urgent() const { return First(by_deadline_); }
  // Among those with this `only_device`.
  Claim* smallest(std::optional<int> only_device) const {
    return First(by_size_[Slot(only_device)]);
  }

 private:
  template <typename Key>
  using Index = absl::btree_map<std::pair<Key, uint64_t>, Claim*>;

  static size_t Slot(std::optional<int> device) {
    return device.value_or(-1) + 1;
  }
  template <typename Map>
  static Claim* First(const Map& map) {
    return map.empty() ? nullptr : map.begin()->second;
  }

  absl::btree_map<uint64_t, Claim*> by_age_;
  Index<Instant> by_deadline_;
  std::vector<Index<uint64_t>> by_size_;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_WAIT_QUEUE_H_
