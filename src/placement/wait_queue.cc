#include "placement/wait_queue.h"

#include <algorithm>
#include <bit>

namespace berth::internal {
namespace {

uint64_t NeedOf(const PlacementClaim& claim) {
  return claim.NeedFor(claim.largest_part());
}

// The three leading bits, so the sizes in a line differ by less than a quarter.
uint64_t Roughly(uint64_t bytes) {
  const int dropped = std::max(static_cast<int>(std::bit_width(bytes)) - 3, 0);
  return bytes >> dropped << dropped;
}

}  // namespace

void WaitQueue::Add(PlacementClaim& claim) {
  Bucket& bucket = by_kind_[KindOf(claim)];
  if (!bucket.by_rank_.empty()) ListOf(bucket).erase(bucket.first().rank());
  bucket.by_rank_.emplace(claim.rank(), &claim);
  bucket.by_need_[{NeedOf(claim), claim.rank()}] = &claim;
  ListOf(bucket).emplace(bucket.first().rank(), &bucket);
  by_deadline_[{*claim.deadline, claim.number}] = &claim;
}

void WaitQueue::Remove(const PlacementClaim& claim) {
  const auto entry = by_kind_.find(KindOf(claim));
  Bucket& bucket = entry->second;
  ListOf(bucket).erase(bucket.first().rank());
  bucket.by_rank_.erase(claim.rank());
  bucket.by_need_.erase({NeedOf(claim), claim.rank()});
  if (bucket.by_rank_.empty()) {
    by_kind_.erase(entry);
  } else {
    ListOf(bucket).emplace(bucket.first().rank(), &bucket);
  }
  by_deadline_.erase({*claim.deadline, claim.number});
}

std::vector<WaitQueue::Bucket*> WaitQueue::BucketsOf(
    const std::string& tenant) {
  // Every real kind has at least one part, so it sorts after this.
  Kind least;
  std::get<0>(least) = tenant;
  std::vector<Bucket*> buckets;
  for (auto entry = by_kind_.lower_bound(least);
       entry != by_kind_.end() && std::get<0>(entry->first) == tenant;
       ++entry) {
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

WaitQueue::Kind WaitQueue::KindOf(const PlacementClaim& claim) {
  return {claim.has_quota() ? std::optional(claim.tenant->name) : std::nullopt,
          Roughly(NeedOf(claim) + claim.padding_bytes),
          claim.parts.size() > 1 ? Roughly(claim.total_bytes()) : 0,
          claim.parts.size(),
          claim.linked,
          claim.on_one_node,
          claim.overdraft != nullptr,
          claim.min_compute_capability,
          claim.devices};
}

}  // namespace berth::internal
