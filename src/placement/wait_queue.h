#ifndef BERTH_PLACEMENT_WAIT_QUEUE_H_
#define BERTH_PLACEMENT_WAIT_QUEUE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "core/clock.h"
#include "placement/claim.h"

namespace berth::internal {

// Claims that wait for memory. Those with the same hints and nearly the same
// size stand in one line, and only the first and the smallest of each line are
// ever considered. So the cost of a look depends on how varied the waiters are,
// and not on how many. It does not own them. Not thread-safe.
class WaitQueue {
 public:
  // Never empty.
  class Bucket {
   public:
    PlacementClaim& first() const { return *by_rank_.begin()->second; }
    PlacementClaim& smallest() const { return *by_need_.begin()->second; }

   private:
    friend class WaitQueue;

    absl::btree_map<PlacementClaim::Rank, PlacementClaim*> by_rank_;
    absl::btree_map<std::pair<uint64_t, PlacementClaim::Rank>, PlacementClaim*>
        by_need_;
    bool is_aside_ = false;
  };
  // By the rank of their first claims.
  using Buckets = absl::btree_map<PlacementClaim::Rank, const Bucket*>;

  void Add(PlacementClaim& claim);
  void Remove(const PlacementClaim& claim);

  // Those of a tenant that has a quota, whether set aside or not.
  std::vector<Bucket*> BucketsOf(const std::string& tenant);
  // A line that is set aside is not among lines(), and so costs nothing.
  void SetAside(Bucket& bucket, bool aside);

  bool empty() const { return by_deadline_.empty(); }
  const Buckets& buckets() const { return buckets_; }
  // For these there must be a claim.
  PlacementClaim& first() const;
  PlacementClaim& soonest_deadline() const {
    return *by_deadline_.begin()->second;
  }

 private:
  using Kind =
      std::tuple<std::optional<std::string>, uint64_t, uint64_t, size_t, bool,
                 bool, bool, ComputeCapability, DeviceSet>;

  static Kind KindOf(const PlacementClaim& claim);
  Buckets& ListOf(const Bucket& bucket) {
    return bucket.is_aside_ ? aside_ : buckets_;
  }

  std::map<Kind, Bucket> by_kind_;
  Buckets buckets_;
  Buckets aside_;
  absl::btree_map<std::pair<Instant, uint64_t>, PlacementClaim*> by_deadline_;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_WAIT_QUEUE_H_
