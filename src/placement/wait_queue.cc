#include "placement/wait_queue.h"

#include <algorithm>
#include <bit>

namespace berth::internal {
namespace {

uint64_t NeedOf(const PlacementClaim& claim) {
  return claim.NeedFor(claim.largest_part());
}

// Keeps the three leading bits, so sizes in a bucket differ by less than 25%.
uint64_t SizeClassOf(uint64_t bytes) {
  const int dropped = std::max(static_cast<int>(std::bit_width(bytes)) - 3, 0);
  return bytes >> dropped << dropped;
}

}  // namespace

void WaitQueue::Add(PlacementClaim& claim) {
  Bucket& bucket = by_key_[KeyOf(claim)];
  if (!bucket.by_rank_.empty()) ListOf(bucket).erase(bucket.first().rank());
  bucket.by_rank_.emplace(claim.rank(), &claim);
  bucket.by_need_[{NeedOf(claim), claim.rank()}] = &claim;
  ListOf(bucket).emplace(bucket.first().rank(), &bucket);
  by_deadline_[{*claim.deadline, claim.number}] = &claim;
}

void WaitQueue::Remove(const PlacementClaim& claim) {
  const auto entry = by_key_.find(KeyOf(claim));
  Bucket& bucket = entry->second;
  ListOf(bucket).erase(bucket.first().rank());
  bucket.by_rank_.erase(claim.rank());
  bucket.by_need_.erase({NeedOf(claim), claim.rank()});
  if (bucket.by_rank_.empty()) {
    by_key_.erase(entry);
  } else {
    ListOf(bucket).emplace(bucket.first().rank(), &bucket);
  }
  by_deadline_.erase({*claim.deadline, claim.number});
}

std::vector<WaitQueue::Bucket*> WaitQueue::BucketsOf(
    const std::string& tenant) {
  // Every real key has at least one part, so it sorts after `least`.
  BucketKey least;
  std::get<0>(least) = tenant;
  std::vector<Bucket*> buckets;
  for (auto entry = by_key_.lower_bound(least);
       entry != by_key_.end() && std::get<0>(entry->first) == tenant; ++entry) {
    buckets.push_back(&entry->second);
  }
  return buckets;
}

void WaitQueue::SetAside(Bucket& bucket, bool aside) {
  if (bucket.is_aside_ == aside) return;
  ListOf(bucket).erase(bucket.first().rank());
  bucket.is_aside_ = aside;
  ListOf(bucket).emplace(bucket.first().rank(), &bucket);
}

PlacementClaim& WaitQueue::first() const {
  const bool is_aside =
      buckets_.empty() ||
      (!aside_.empty() && aside_.begin()->first < buckets_.begin()->first);
  return (is_aside ? aside_ : buckets_).begin()->second->first();
}

WaitQueue::BucketKey WaitQueue::KeyOf(const PlacementClaim& claim) {
  return {claim.has_quota() ? std::optional(claim.tenant->name) : std::nullopt,
          SizeClassOf(NeedOf(claim) + claim.padding_bytes),
          claim.parts.size() > 1 ? SizeClassOf(claim.total_bytes()) : 0,
          claim.parts.size(),
          claim.linked,
          claim.preferred_devices.empty(),
          claim.on_one_node,
          claim.allowance != nullptr,
          claim.min_compute_capability,
          claim.devices};
}

}  // namespace berth::internal
