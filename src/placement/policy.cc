#include "berth/policy.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "core/size.h"

namespace berth {
namespace {

// A queued request counts as this much copying, which is what a link moves in
// the time that a request takes to handle.
constexpr double kBytesPerRequest = 16 * internal::kKiB;
// A backlog of this size, some 5 ms of work, gets half of the weight below.
constexpr double kHalfBusyBytes = 256 * internal::kMiB;
// A queue drains in moments and an allocation stays, so work weighs less.
constexpr double kWorkWeight = 0.5;

// The share of the device's memory that would be in use, plus up to a half for
// its queued work. Shares make devices of unequal size comparable.
class LeastLoaded final : public Policy {
 public:
  double Score(const PlacementRequest& request,
               const Candidate& candidate) const override {
    const DeviceLoad& load = *candidate.load;
    const double memory = static_cast<double>(load.total_bytes -
                                              load.free_bytes + request.bytes) /
                          static_cast<double>(load.total_bytes);
    const double backlog =
        static_cast<double>(load.bytes_in_flight) +
        static_cast<double>(load.queue_depth) * kBytesPerRequest;
    return memory + kWorkWeight * backlog / (backlog + kHalfBusyBytes);
  }
};

}  // namespace

int Policy::Choose(const PlacementRequest& request,
                   std::span<const Candidate> candidates) {
  int best = candidates.front().device;
  double best_score = Score(request, candidates.front());
  for (const Candidate& candidate : candidates.subspan(1)) {
    if (const double score = Score(request, candidate); score < best_score) {
      best = candidate.device;
      best_score = score;
    }
  }
  return best;
}

absl::StatusOr<std::unique_ptr<Policy>> MakePolicy(std::string_view name,
                                                   uint64_t /*seed*/) {
  if (name == "least-loaded") return std::make_unique<LeastLoaded>();
  return absl::InvalidArgumentError(
      absl::StrFormat("there is no policy \"%s\"; the choice is least-loaded",
                      absl::CHexEscape(std::string(name))));
}

}  // namespace berth
