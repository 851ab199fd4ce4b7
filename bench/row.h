// One line of the results.

#ifndef BERTH_BENCH_ROW_H_
#define BERTH_BENCH_ROW_H_

#include <cstdint>
#include <optional>
#include <string>

namespace berth::bench {

// A bound on a row's ratio, or on Berth's own figure where there is no peer.
struct Target {
  enum class Kind : uint8_t { kNone, kAtLeast, kAtMost };

  Kind kind = Kind::kNone;
  double bound = 0;
};

constexpr Target AtLeast(double bound) {
  return {Target::Kind::kAtLeast, bound};
}
constexpr Target AtMost(double bound) { return {Target::Kind::kAtMost, bound}; }

// The baseline that Berth is compared with, such as direct driver calls.
struct Peer {
  std::string name = {};
  std::optional<double> figure = std::nullopt;
};

struct Row {
  // Berth's figure over the peer's, for rates and for costs alike.
  std::optional<double> ratio() const;
  // "met", "missed", "no target", "no verdict", "not measured" or "FAILED".
  const char* verdict() const;

  std::string name = {};
  std::string unit = {};
  // Berth's figure. Unset if it was not measured, and then `note` says why.
  std::optional<double> berth = std::nullopt;
  Peer peer = {};
  Target target = {};
  std::string note = {};
  bool failed = false;
  // Set for --quick or the fake driver, whose figures get no verdict.
  bool smoke_test = false;
};

}  // namespace berth::bench

#endif  // BERTH_BENCH_ROW_H_
