#include "bench/row.h"

namespace berth::bench {

std::optional<double> Row::ratio() const {
  if (!berth || !peer.figure || *peer.figure == 0) return std::nullopt;
  return *berth / *peer.figure;
}

const char* Row::verdict() const {
  if (failed) return "FAILED";
  if (!berth) return "not measured";
  if (target.kind == Target::Kind::kNone) return "no target";
  const std::optional<double> judged = peer.name.empty() ? berth : ratio();
  if (smoke_test || !judged) return "no verdict";
  const bool met = target.kind == Target::Kind::kAtLeast
                       ? *judged >= target.bound
                       : *judged <= target.bound;
  return met ? "met" : "missed";
}

}  // namespace berth::bench
