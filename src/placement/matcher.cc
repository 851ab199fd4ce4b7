#include "placement/matcher.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/printable.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

// Bounds the search for linked GPUs, which is a clique search. Real machines,
// whose links form islands or a mesh, need a few dozen steps.
constexpr int kMaxSearchSteps = 4096;

// The error with which `device` refused this claim, or null. Ignores an
// out-of-memory refusal of a part larger than `part`.
const absl::Status* RefusalBy(const PlacementClaim& claim, uint64_t part,
                              int device) {
  for (const PlacementClaim::Refusal& refusal : claim.refusals) {
    if (refusal.device == device &&
        (part >= refusal.bytes || !absl::IsResourceExhausted(refusal.why))) {
      return &refusal.why;
    }
  }
  return nullptr;
}

bool HasRoom(uint64_t room, const PlacementClaim& claim, uint64_t part) {
  return room >= claim.min_free_bytes &&
         (part == kWholeDevice || room - claim.min_free_bytes >= part);
}

std::string Describe(const PlacementClaim& claim) {
  const auto append_part = [](std::string* out, uint64_t part) {
    absl::StrAppend(
        out, part == kWholeDevice
                 ? "a whole device"
                 : absl::StrFormat("%d bytes (%s)", part, FormatSize(part)));
  };
  std::string text = absl::StrJoin(claim.parts, " + ", append_part);
  if (!claim.preferred_devices.empty()) {
    absl::StrAppend(&text, " on distinct devices");
  } else if (claim.parts.size() > 1) {
    absl::StrAppend(&text,
                    claim.linked ? " on linked GPUs" : " on distinct GPUs");
  }
  return text;
}

}  // namespace

PlacementRequest RequestFor(const PlacementClaim& claim, uint64_t bytes) {
  return {bytes == kWholeDevice ? 0 : bytes, claim.affinity_key, claim.priority,
          claim.tenant_name()};
}

Matcher::Matcher(std::vector<DeviceTopology> topologies, const Ledger& ledger,
                 const Backfill& backfill)
    : topologies_(std::move(topologies)),
      ledger_(ledger),
      backfill_(backfill) {}

bool Matcher::Passes(const PlacementClaim& claim, uint64_t part, int device,
                     Test test) const {
  const DeviceLoad& load = ledger_.load(device);
  const auto fits = [&](uint64_t spilled) {
    return HasRoom(load.free_bytes + spilled, claim, part) &&
           ledger_.Fits(device, claim.NeedFor(part), spilled);
  };
  if (test == Test::kFits
          ? !fits(0)
          : test == Test::kFitsBySpilling && !fits(load.spillable_bytes)) {
    return false;
  }
  if (!claim.devices.contains(device) ||
      load.compute_capability < claim.min_compute_capability ||
      !HasRoom(load.total_bytes, claim, part)) {
    return false;
  }
  if (test == Test::kSuits) return true;
  if (load.health != Health::kHealthy) return false;
  const absl::Status* refusal = RefusalBy(claim, part, device);
  if (test == Test::kCouldServe) {
    return refusal == nullptr || absl::IsResourceExhausted(*refusal);
  }
  return refusal == nullptr && backfill_.Admits(claim, part, device);
}

std::string Matcher::WhyNot(const PlacementClaim& claim, uint64_t part,
                            int device) const {
  const DeviceLoad& load = ledger_.load(device);
  if (!claim.devices.contains(device)) return "not among the allowed devices";
  if (load.health != Health::kHealthy) {
    return std::string{ledger_.failure(device).message()};
  }
  if (const auto [has, needs] =
          std::pair(load.compute_capability, claim.min_compute_capability);
      has < needs) {
    return absl::StrFormat("compute capability %d.%d is below %d.%d", has.major,
                           has.minor, needs.major, needs.minor);
  }
  if (const absl::Status* refusal = RefusalBy(claim, part, device)) {
    return std::string{refusal->message()};
  }
  if (claim.has_quota()) {
    const uint64_t needed =
        std::max(backfill_.QuotaNeededBy(claim), SizeOn(part, device));
    if (needed > backfill_.QuotaLeftFor(claim)) {
      return absl::StrFormat(
          "tenant %s holds %d bytes of its quota of %d, this would take "
          "%d, and %d are kept for an earlier request",
          QuoteName(claim.tenant->name), claim.tenant->used_bytes(),
          *claim.tenant->quota_bytes, needed, backfill_.QuotaKeptFrom(claim));
    }
  }
  if (Passes(claim, part, device, Test::kFits)) return "";
  std::string why = absl::StrFormat("%d of %d bytes are free", load.free_bytes,
                                    load.total_bytes);
  if (load.spillable_bytes != 0)
    absl::StrAppend(&why, ", and ", load.spillable_bytes,
                    " more can be spilled as far as max_spilled_bytes allows");
  if (claim.min_free_bytes != 0) {
    absl::StrAppend(&why, ", and ", claim.min_free_bytes, " must stay so");
  }
  if (!backfill_.Admits(claim, part, device)) {
    absl::StrAppend(&why, ", and an earlier request is waiting for ",
                    backfill_.KeptBytes(device));
  }
  return why;
}

std::string Matcher::Explain(const PlacementClaim& claim) const {
  const uint64_t largest = claim.largest_part();
  std::vector<std::string> reasons;
  for (int device = 0; device < ledger_.size(); ++device) {
    if (!claim.devices.contains(device)) continue;
    const std::string why = WhyNot(claim, largest, device);
    reasons.push_back(
        absl::StrCat(topologies_[device].name, ": ",
                     why.empty() ? "has room for one part" : why));
  }
  return absl::StrCat("no room for ", Describe(claim), ". ",
                      absl::StrJoin(reasons, "; "));
}

absl::StatusOr<Matcher::Devices> Matcher::Match(const PlacementClaim& claim,
                                                Test test, Policy* policy) {
  const size_t parts = claim.parts.size();
  if (parts > topologies_.size()) return Devices();
  uint64_t quota = std::numeric_limits<uint64_t>::max();
  if (claim.has_quota()) {
    quota = test > Test::kCouldServe ? backfill_.QuotaLeftFor(claim)
                                     : claim.quota_bytes();
    if (claim.total_bytes() + claim.padding_bytes > quota) return Devices();
    quota -= claim.padding_bytes;
  }
  if (candidates_.size() < parts) candidates_.resize(parts);
  Search search{claim,           test, policy, {}, Devices(parts),
                kMaxSearchSteps, quota};
  search.order.resize(parts);
  if (parts > 1) {
    std::iota(search.order.begin(), search.order.end(), 0);
    std::stable_sort(
        search.order.begin(), search.order.end(),
        [&](size_t a, size_t b) { return claim.parts[a] > claim.parts[b]; });
  }
  BERTH_ASSIGN_OR_RETURN(const bool found, Extend(search, 0, 0));
  if (found) return std::move(search.devices);
  // The policy's choices used up the step limit, so retry without the policy.
  if (policy != nullptr && search.steps_left <= 0)
    return Match(claim, test, nullptr);
  return Devices();
}

absl::StatusOr<bool> Matcher::Extend(Search& search, size_t depth,
                                     uint64_t bytes) {
  const PlacementClaim& claim = search.claim;
  if (depth == claim.parts.size()) return true;
  const uint64_t part = claim.parts[search.order[depth]];
  std::vector<Candidate>& candidates = candidates_[depth];
  candidates.clear();
  for (int device = 0; device < ledger_.size(); ++device) {
    if (Passes(claim, part, device, search.test) &&
        FitsWithChosen(search, depth, device) &&
        bytes + SizeOn(part, device) <= search.quota_bytes) {
      candidates.push_back({device, &ledger_.load(device)});
    }
  }
  while (!candidates.empty() && search.steps_left-- > 0) {
    BERTH_ASSIGN_OR_RETURN(const int device,
                           Pick(search, search.order[depth], candidates));
    search.devices[search.order[depth]] = device;
    BERTH_ASSIGN_OR_RETURN(
        const bool found,
        Extend(search, depth + 1, bytes + SizeOn(part, device)));
    // Parts are placed largest first, so backtracking helps only to find linked
    // GPUs, or to give a kWholeDevice part a smaller device.
    if (found || !(claim.linked || part == kWholeDevice)) return found;
    std::erase_if(candidates,
                  [&](const Candidate& next) { return next.device == device; });
  }
  return false;
}

bool Matcher::FitsWithChosen(const Search& search, size_t depth,
                             int device) const {
  const bool may_share_gpu = !search.claim.preferred_devices.empty();
  for (size_t i = 0; i < depth; ++i) {
    const int chosen = search.devices[search.order[i]];
    const DeviceTopology& taken = topologies_[chosen];
    if ((may_share_gpu ? chosen == device
                       : taken.gpu == topologies_[device].gpu) ||
        (search.claim.linked && !taken.links.contains(device))) {
      return false;
    }
  }
  return true;
}

absl::StatusOr<int> Matcher::Pick(const Search& search, size_t part_index,
                                  std::span<const Candidate> candidates) {
  const PlacementClaim& claim = search.claim;
  const uint64_t part = claim.parts[part_index];
  const int near = claim.preferred_devices.empty()
                       ? claim.near_device
                       : claim.preferred_devices[part_index];
  if (near >= 0 && search.test >= Test::kFitsBySpilling) {
    const auto distance = [&](const Candidate& candidate) {
      if (candidate.device == near) return 0;
      if (topologies_[candidate.device].gpu == topologies_[near].gpu) return 1;
      return topologies_[near].links.contains(candidate.device) ? 2 : 3;
    };
    nearest_.clear();
    for (const Candidate& candidate : candidates) {
      if (!nearest_.empty() &&
          distance(candidate) < distance(nearest_.front())) {
        nearest_.clear();
      }
      if (nearest_.empty() ||
          distance(candidate) == distance(nearest_.front())) {
        nearest_.push_back(candidate);
      }
    }
    candidates = nearest_;
  }
  if (search.policy == nullptr) {
    // Spilled pages will want the device's memory back.
    const auto room = [](const Candidate& candidate) {
      return static_cast<int64_t>(candidate.load->free_bytes -
                                  candidate.load->spilled_bytes);
    };
    return std::ranges::max_element(candidates, std::less(), room)->device;
  }
  PlacementRequest request = RequestFor(claim, part);
  // With `near`, the other devices are out of the question anyway.
  if (near < 0 && std::ssize(candidates) < ledger_.size()) {
    for (int device = 0; device < ledger_.size(); ++device) {
      const DeviceLoad& load = ledger_.load(device);
      if (load.free_bytes < request.bytes && load.health == Health::kHealthy &&
          claim.devices.contains(device) &&
          load.compute_capability >= claim.min_compute_capability) {
        ++request.full_devices;
      }
    }
  }
  return CallPolicy([&]() -> absl::StatusOr<int> {
    const int device = search.policy->Choose(request, candidates);
    for (const Candidate& candidate : candidates) {
      if (candidate.device == device) return device;
    }
    return absl::InternalError(absl::StrFormat(
        "the placement policy chose device %d, which was not offered", device));
  });
}

}  // namespace berth::internal
