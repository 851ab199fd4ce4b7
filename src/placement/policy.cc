#include "placement/policy.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "core/size.h"

namespace berth::internal {
namespace {

// A queued request counts as this much copying, which is what a link moves in
// the time that a request takes to handle.
constexpr double kBytesPerRequest = 16 * kKiB;
// A backlog of this size, some 5 ms of work, gets half of the weight below.
constexpr double kHalfBusyBytes = 256 * kMiB;
// A queue drains in moments and an allocation stays, so work weighs less.
constexpr double kWorkWeight = 0.5;

class LeastLoaded final : public Policy {
 public:
  size_t Choose(uint64_t bytes,
                std::span<const Candidate> candidates) override {
    size_t best = 0;
    double best_score = LoadScore(*candidates.front().load, bytes);
    for (size_t i = 1; i < candidates.size(); ++i) {
      const double score = LoadScore(*candidates[i].load, bytes);
      if (score < best_score) {
        best = i;
        best_score = score;
      }
    }
    return best;
  }
};

}  // namespace

double LoadScore(const DeviceLoad& load, uint64_t bytes) {
  const double memory =
      static_cast<double>(load.total_bytes - load.free_bytes + bytes) /
      static_cast<double>(load.total_bytes);
  const double backlog =
      static_cast<double>(load.bytes_in_flight) +
      static_cast<double>(load.queue_depth) * kBytesPerRequest;
  return memory + kWorkWeight * backlog / (backlog + kHalfBusyBytes);
}

absl::StatusOr<std::unique_ptr<Policy>> MakePolicy(absl::string_view name) {
  if (name == "least-loaded") return std::make_unique<LeastLoaded>();
  return absl::InvalidArgumentError(
      absl::StrFormat("there is no policy \"%s\"; the choice is least-loaded",
                      absl::CHexEscape(name)));
}

}  // namespace berth::internal
