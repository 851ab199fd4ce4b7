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

// Requests that wait for memory, in buckets of equal hints and similar size. A
// scan tries only the first and the smallest request of each bucket, so its
// cost is per bucket. Does not own the requests. Not thread-safe.
class WaitQueue {
 public:
  // Requests with equal options and similar size. A bucket is never empty.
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
  // Buckets, ordered by the rank of their first claims.
  using Buckets = absl::btree_map<PlacementClaim::Rank, const Bucket*>;

  void Add(PlacementClaim& claim);
  void Remove(const PlacementClaim& claim);

  // All buckets of a tenant that has a quota, including those set aside.
  std::vector<Bucket*> BucketsOf(const std::string& tenant);
  // A bucket that is set aside is left out of buckets(), so scans skip it.
  void SetAside(Bucket& bucket, bool aside);

  bool empty() const { return by_deadline_.empty(); }
  const Buckets& buckets() const { return buckets_; }
  // first() and soonest_deadline() require !empty().
  PlacementClaim& first() const;
  PlacementClaim& soonest_deadline() const {
    return *by_deadline_.begin()->second;
  }

 private:
  using BucketKey =
      std::tuple<std::optional<std::string>, uint64_t, uint64_t, size_t, bool,
                 bool, bool, bool, ComputeCapability, DeviceSet>;

  static BucketKey KeyOf(const PlacementClaim& claim);
  Buckets& ListOf(const Bucket& bucket) {
    return bucket.is_aside_ ? aside_ : buckets_;
  }

  std::map<BucketKey, Bucket> by_key_;
  Buckets buckets_;
  Buckets aside_;
  absl::btree_map<std::pair<Instant, uint64_t>, PlacementClaim*> by_deadline_;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_WAIT_QUEUE_H_
