#include "placement/wait_queue.h"

#include <algorithm>
#include <bit>

namespace berth::internal {
namespace {

uint64_t NeedOf(const Claim& claim) {
  return claim.NeedFor(claim.largest_part());
}

// The three leading bits, so the sizes in a line differ by less than a quarter.
uint64_t Roughly(uint64_t bytes) {
  const int dropped = std::max(static_cast<int>(std::bit_width(bytes)) - 3, 0);
  return bytes >> dropped << dropped;
}

}  // namespace

void WaitQueue::Add(Claim& claim) {
  Line& line = by_kind_[KindOf(claim)];
  if (!line.by_rank_.empty()) ListOf(line).erase(line.first().rank());
  line.by_rank_.emplace(claim.rank(), &claim);
  line.by_need_[{NeedOf(claim), claim.rank()}] = &claim;
  ListOf(line).emplace(line.first().rank(), &line);
  by_deadline_[{*claim.deadline, claim.number}] = &claim;
}

void WaitQueue::Remove(const Claim& claim) {
  const auto entry = by_kind_.find(KindOf(claim));
  Line& line = entry->second;
  ListOf(line).erase(line.first().rank());
  line.by_rank_.erase(claim.rank());
  line.by_need_.erase({NeedOf(claim), claim.rank()});
  if (line.by_rank_.empty()) {
    by_kind_.erase(entry);
  } else {
    ListOf(line).emplace(line.first().rank(), &line);
  }
  by_deadline_.erase({*claim.deadline, claim.number});
}

std::vector<WaitQueue::Line*> WaitQueue::LinesOf(const std::string& tenant) {
  // Every real kind has at least one part, so it sorts after this.
  Kind least;
  std::get<0>(least) = tenant;
  std::vector<Line*> lines;
  for (auto entry = by_kind_.lower_bound(least);
       entry != by_kind_.end() && std::get<0>(entry->first) == tenant;
       ++entry) {
    lines.push_back(&entry->second);
  }
  return lines;
}

void WaitQueue::SetAside(Line& line, bool aside) {
  if (line.is_aside_ == aside) return;
  ListOf(line).erase(line.first().rank());
  line.is_aside_ = aside;
  ListOf(line).emplace(line.first().rank(), &line);
}

Claim& WaitQueue::first() const {
  const bool is_aside =
      lines_.empty() ||
      (!aside_.empty() && aside_.begin()->first < lines_.begin()->first);
  return (is_aside ? aside_ : lines_).begin()->second->first();
}

WaitQueue::Kind WaitQueue::KindOf(const Claim& claim) {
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
