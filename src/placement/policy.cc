#include "berth/policy.h"

#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "placement/policies/affinity.h"
#include "placement/policies/balanced.h"
#include "placement/policies/best_fit.h"
#include "placement/policies/least_fragmentation.h"
#include "placement/policies/least_loaded.h"
#include "placement/policies/round_robin.h"
#include "placement/policies/sampler.h"

namespace berth {
namespace {

template <typename P>
std::unique_ptr<Policy> MakeUnseeded(uint64_t /*seed*/) {
  return std::make_unique<P>();
}

template <size_t kSamples>
std::unique_ptr<Policy> MakeSampler(uint64_t seed) {
  return std::make_unique<internal::Sampler>(kSamples, seed);
}

struct BuiltInPolicy {
  const char* name;
  std::unique_ptr<Policy> (*make)(uint64_t seed);
};

constexpr BuiltInPolicy kBuiltInPolicies[] = {
    {"balanced", MakeUnseeded<internal::Balanced>},
    {"least-loaded", MakeUnseeded<internal::LeastLoaded>},
    {"round-robin", MakeUnseeded<internal::RoundRobin>},
    {"random", MakeSampler<1>},
    {"two-choices", MakeSampler<2>},
    {"best-fit", MakeUnseeded<internal::BestFit>},
    {"least-fragmentation", MakeUnseeded<internal::LeastFragmentation>},
    {"affinity", MakeUnseeded<internal::Affinity>},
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
                                                   uint64_t seed) {
  std::string names;
  for (const BuiltInPolicy& policy : kBuiltInPolicies) {
    if (name == policy.name) return policy.make(seed);
    names.append(names.empty() ? "" : ", ").append(policy.name);
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("there is no policy \"%s\"; the choices are %s",
                      absl::Utf8SafeCHexEscape(std::string(name)), names));
}

}  // namespace berth
