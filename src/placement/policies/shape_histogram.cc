#include "placement/policies/shape_histogram.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

namespace berth::internal {
namespace {

uint64_t KeepLeadingBits(uint64_t amount, int bits) {
  if (bits == 0) return 0;
  const int dropped = std::max(0, 64 - std::countl_zero(amount) - bits);
  return amount >> dropped << dropped;
}

}  // namespace

void ShapeHistogram::Add(const Shape& shape) {
  while (entries_.size() == kMaxEntries && leading_bits_ > 0) {
    --leading_bits_;
    for (const auto& [key, entry] : std::exchange(entries_, {})) Merge(entry);
  }
  // The table can still be full only if shapes differ in GPU count or models.
  if (entries_.size() < kMaxEntries) Merge({shape, 1});
}

std::vector<ShapeHistogram::Entry> ShapeHistogram::Entries() const {
  std::vector<Entry> entries;
  entries.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) entries.push_back(entry);
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::less<>()(a.shape, b.shape);
  });
  return entries;
}

void ShapeHistogram::Merge(const Entry& entry) {
  Shape key = entry.shape;
  key.share = KeepLeadingBits(key.share, leading_bits_);
  for (uint64_t& extra : key.extras) {
    extra = KeepLeadingBits(extra, leading_bits_);
  }
  Entry& sum = entries_.try_emplace(key, Entry{entry.shape, 0}).first->second;
  sum.count += entry.count;
  sum.shape.share = std::max(sum.shape.share, entry.shape.share);
  for (size_t kind = 0; kind < kExtraKinds; ++kind) {
    sum.shape.extras[kind] =
        std::max(sum.shape.extras[kind], entry.shape.extras[kind]);
  }
}

}  // namespace berth::internal
