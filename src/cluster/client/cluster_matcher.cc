#include "cluster/client/cluster_matcher.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/status_macros.h"
#include "placement/matcher.h"

namespace berth::cluster {
namespace {

constexpr size_t kMostReasons = 16;

// Only the default DeviceSet allows devices beyond DeviceSet::kCapacity.
bool AllowsAll(const PlacementClaim& claim) {
  return claim.devices == DeviceSet();
}

bool Allows(const PlacementClaim& claim, int device) {
  return AllowsAll(claim) || claim.devices.contains(device);
}

// The refusal, if any, that rules `device` out for `part`; lack of room for a
// larger part does not. `claim.refusals` is sorted by device.
const PlacementClaim::Refusal* RefusalOf(const PlacementClaim& claim,
                                         uint64_t part, int device) {
  if (claim.refusals.empty()) return nullptr;
  auto one = std::ranges::lower_bound(claim.refusals, device, {},
                                      &PlacementClaim::Refusal::device);
  for (; one != claim.refusals.end() && one->device == device; ++one) {
    if (one->bytes <= part || !absl::IsResourceExhausted(one->why))
      return &*one;
  }
  return nullptr;
}

const PlacementClaim::NodePartLimit* LimitOf(const PlacementClaim& claim,
                                             int node) {
  const auto found = std::ranges::find(claim.node_part_limits, node,
                                       &PlacementClaim::NodePartLimit::node);
  return found == claim.node_part_limits.end() ? nullptr : &*found;
}

// A node's refusal restates the request, and then gives a reason for each
// device that it was asked for. If that was only `device`, returns just the
// reason. Other errors are kept whole, as they begin with their cause.
absl::string_view ReasonAlone(absl::string_view refusal, int device) {
  const std::string heading = absl::StrCat(". device ", device, ": ");
  const size_t start = refusal.find(heading);
  if (!absl::StartsWith(refusal, "no room for ") || start == refusal.npos ||
      absl::StrContains(refusal, "; device "))
    return refusal;
  return refusal.substr(start + heading.size());
}

absl::InlinedVector<size_t, 8> LargestFirst(const PlacementClaim& claim) {
  absl::InlinedVector<size_t, 8> order(claim.parts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(),
                    [&](size_t i) { return claim.parts[i]; });
  return order;
}

}  // namespace

bool ClusterMatcher::Passes(const PlacementClaim& claim, uint64_t part,
                            int device, Test test) const {
  return Allows(claim, device) && PassesIfAllowed(claim, part, device, test);
}

inline bool ClusterMatcher::PassesIfAllowed(const PlacementClaim& claim,
                                            uint64_t part, int device,
                                            Test test) const {
  const DeviceLoad& load = ledger_.load(device);
  if (claim.NeedFor(part) >
          (test == Test::kFits ? load.free_bytes : load.total_bytes) ||
      load.compute_capability < claim.min_compute_capability ||
      device == claim.excluded_device) {
    return false;
  }
  const PlacementClaim::Refusal* refusal = RefusalOf(claim, part, device);
  if (refusal != nullptr && IsPermanent(*refusal)) return false;
  if (test == Test::kSuits) return true;
  if (load.health != Health::kHealthy) return false;
  if (test >= Test::kWorthAsking) {
    return refusal == nullptr && backfill_.Admits(claim, part, device);
  }
  if (refusal != nullptr && !absl::IsResourceExhausted(refusal->why))
    return false;
  if (test == Test::kCouldServe) return true;
  if (backfill_.IsKeptForEarlier(claim, device)) return false;
  return test == Test::kCouldBeKept ||
         claim.NeedFor(part) <=
             load.free_bytes + backfill_.BackfilledBytes(claim, device);
}

// A GPU that can hold a part can hold any smaller one, so placing the largest
// first never needs backtracking.
absl::StatusOr<ClusterMatcher::Devices> ClusterMatcher::Find(
    const PlacementClaim& claim, Test test, Policy* policy) {
  const absl::InlinedVector<size_t, 8> order = LargestFirst(claim);
  const bool must_stay_together = claim.on_one_node && order.size() > 1;
  const bool samples = sampler_.has_value() && policy != nullptr &&
                       ledger_.device_count() > kSampleSize;

  Devices devices(order.size());
  absl::InlinedVector<int, 8> gpus;
  // The node of each entry in `gpus`.
  absl::InlinedVector<int, 8> hosts;
  std::span<const ClusterLedger::Node> nodes = ledger_.nodes();
  for (const size_t index : order) {
    const uint64_t part = claim.parts[index];
    const bool chooses_node = must_stay_together && gpus.empty();
    candidates_.clear();
    full_devices_ = 0;
    // A sample would seldom have the few devices that the hints ask for.
    if (samples && nodes.size() > 1 && claim.near_device < 0 &&
        AllowsAll(claim)) {
      GatherSample(claim, part, test, gpus,
                   chooses_node ? order : std::span<const size_t>());
      DropNodesAtTheirLimit(claim, hosts);
    }
    if (candidates_.empty()) {
      full_devices_ = 0;
      for (const ClusterLedger::Node& node : nodes) {
        if (!chooses_node || HoldsAll(claim, order, node, test))
          Gather(claim, part, node, test, gpus);
      }
      DropNodesAtTheirLimit(claim, hosts);
    }
    if (candidates_.empty()) return Devices();
    if (test == Test::kFits) KeepNearest(claim.near_device);
    BERTH_ASSIGN_OR_RETURN(const int device, Pick(claim, part, policy));
    devices[index] = device;
    gpus.push_back(ledger_.gpu_of(device));
    hosts.push_back(ledger_.node_of(device));
    if (must_stay_together)
      nodes = {&ledger_.nodes()[ledger_.node_of(device)], 1};
  }
  return devices;
}

inline bool ClusterMatcher::IsFull(const PlacementClaim& claim, uint64_t part,
                                   int device) const {
  const DeviceLoad& load = ledger_.load(device);
  return load.free_bytes < part && load.health == Health::kHealthy &&
         load.compute_capability >= claim.min_compute_capability;
}

void ClusterMatcher::Gather(const PlacementClaim& claim, uint64_t part,
                            const ClusterLedger::Node& node, Test test,
                            std::span<const int> taken) {
  // Comparing DeviceSets inside the loop would take half of a placement's time.
  const bool allows_all = AllowsAll(claim);
  for (int device = node.first; device < node.end; ++device) {
    if (!allows_all && !claim.devices.contains(device)) continue;
    full_devices_ += IsFull(claim, part, device) ? 1 : 0;
    if (PassesIfAllowed(claim, part, device, test) &&
        (taken.empty() ||
         std::ranges::count(taken, ledger_.gpu_of(device)) == 0)) {
      candidates_.push_back({device, &ledger_.load(device)});
    }
  }
}

void ClusterMatcher::GatherSample(const PlacementClaim& claim, uint64_t part,
                                  Test test, std::span<const int> taken,
                                  std::span<const size_t> together) {
  const int devices = ledger_.device_count();
  for (int drawn = 0; candidates_.empty() && drawn < devices;
       drawn += kSampleSize) {
    for (int i = 0; i < kSampleSize; ++i) {
      const auto device = static_cast<int>(sampler_->Below(devices));
      full_devices_ += IsFull(claim, part, device) ? 1 : 0;
      if (PassesIfAllowed(claim, part, device, test) &&
          std::ranges::count(taken, ledger_.gpu_of(device)) == 0 &&
          std::ranges::count(candidates_, device, &Candidate::device) == 0 &&
          HoldsAll(claim, together, ledger_.nodes()[ledger_.node_of(device)],
                   test)) {
        candidates_.push_back({device, &ledger_.load(device)});
      }
    }
  }
}

void ClusterMatcher::DropNodesAtTheirLimit(const PlacementClaim& claim,
                                           std::span<const int> hosts) {
  for (const PlacementClaim::NodePartLimit& limit : claim.node_part_limits) {
    if (std::cmp_less(std::ranges::count(hosts, limit.node), limit.most_parts))
      continue;
    std::erase_if(candidates_, [&](const Candidate& one) {
      return ledger_.node_of(one.device) == limit.node;
    });
  }
}

bool ClusterMatcher::HoldsAll(const PlacementClaim& claim, int node,
                              Test test) const {
  return HoldsAll(claim, LargestFirst(claim), ledger_.nodes()[node], test);
}

bool ClusterMatcher::HoldsAll(const PlacementClaim& claim,
                              std::span<const size_t> order,
                              const ClusterLedger::Node& node,
                              Test test) const {
  absl::InlinedVector<int, 8> taken;
  return std::ranges::all_of(order, [&](size_t index) {
    for (int device = node.first; device < node.end; ++device) {
      const int gpu = ledger_.gpu_of(device);
      if (std::ranges::count(taken, gpu) == 0 &&
          Passes(claim, claim.parts[index], device, test)) {
        taken.push_back(gpu);
        return true;
      }
    }
    return false;
  });
}

absl::StatusOr<int> ClusterMatcher::Pick(const PlacementClaim& claim,
                                         uint64_t part, Policy* policy) {
  if (policy == nullptr) {
    return std::ranges::max(
               candidates_, {},
               [](const Candidate& one) { return one.load->free_bytes; })
        .device;
  }
  // Policies expect candidates sorted by device, and a node that joined late
  // can have its numbers out of order.
  if (!std::ranges::is_sorted(candidates_, {}, &Candidate::device)) {
    std::ranges::sort(candidates_, {}, &Candidate::device);
  }
  PlacementRequest request = internal::RequestFor(claim, part);
  if (claim.near_device < 0) request.full_devices = full_devices_;
  BERTH_ASSIGN_OR_RETURN(const int device,
                         internal::CallPolicy([&]() -> absl::StatusOr<int> {
                           return policy->Choose(request, candidates_);
                         }));
  if (std::ranges::binary_search(candidates_, device, {}, &Candidate::device)) {
    return device;
  }
  return absl::InternalError(absl::StrFormat(
      "the placement policy chose device %d, which is no candidate", device));
}

// Keeps only the candidates closest to `device`: the device itself, or else
// those on its GPU, or else those on its node, or else all.
void ClusterMatcher::KeepNearest(int device) {
  if (device < 0 || device >= ledger_.device_count()) return;
  const auto distance = [&](const Candidate& other) {
    return (other.device != device) +
           (ledger_.gpu_of(other.device) != ledger_.gpu_of(device)) +
           (ledger_.node_of(other.device) != ledger_.node_of(device));
  };
  const int least = distance(std::ranges::min(candidates_, {}, distance));
  std::erase_if(candidates_,
                [&](const Candidate& one) { return distance(one) != least; });
}

bool ClusterMatcher::MayHaveMissedASplit(const PlacementClaim& claim) const {
  const auto [least, most] = std::ranges::minmax(claim.parts);
  return !claim.node_part_limits.empty() && least != most &&
         NodesThatSuit(claim, most) > 0 && NodesThatSuit(claim, least) > 1;
}

int ClusterMatcher::NodesThatSuit(const PlacementClaim& claim,
                                  uint64_t part) const {
  int count = 0;
  for (const ClusterLedger::Node& node : ledger_.nodes()) {
    for (int device = node.first; device < node.end; ++device) {
      if (!Passes(claim, part, device, Test::kSuits)) continue;
      ++count;
      break;
    }
  }
  return count;
}

std::string ClusterMatcher::Explain(const PlacementClaim& claim) const {
  const uint64_t largest = claim.largest_part();
  std::vector<int> devices;
  for (const ClusterLedger::Node& node : ledger_.nodes()) {
    for (int device = node.first; device < node.end; ++device) {
      if (Allows(claim, device)) devices.push_back(device);
    }
  }
  // Keep the devices that were asked, as their nodes name the holders.
  const size_t left_out =
      devices.size() - std::min(devices.size(), kMostReasons);
  std::ranges::stable_partition(devices, [&](int device) {
    return RefusalOf(claim, largest, device) != nullptr;
  });
  devices.resize(devices.size() - left_out);
  std::ranges::sort(devices);
  std::vector<std::string> reasons;
  reasons.reserve(devices.size() + 1);
  for (const int device : devices) {
    reasons.push_back(
        absl::StrFormat("device %d on %s: %s", device,
                        ledger_.nodes()[ledger_.node_of(device)].name,
                        WhyNot(claim, largest, device)));
  }
  if (reasons.empty()) {
    reasons.push_back(absl::StrFormat(
        "The request allows none of the %d devices, which are numbered from 0",
        ledger_.device_count()));
  }
  if (left_out > 0) reasons.push_back(absl::StrCat("and ", left_out, " more"));
  return absl::StrCat(absl::StrJoin(claim.parts, " + "), " bytes",
                      claim.parts.size() == 1 ? ""
                      : claim.on_one_node     ? " on distinct GPUs of one node"
                                              : " on distinct GPUs",
                      ". ", absl::StrJoin(reasons, "; "));
}

std::string ClusterMatcher::WhyNot(const PlacementClaim& claim, uint64_t part,
                                   int device) const {
  const DeviceLoad& load = ledger_.load(device);
  if (const absl::Status& absence =
          ledger_.nodes()[ledger_.node_of(device)].absence;
      !absence.ok()) {
    return std::string{absence.message()};
  }
  if (device == claim.excluded_device) return "the buffer is there already";
  if (load.health == Health::kDraining) return "it is draining";
  if (load.health != Health::kHealthy) return "it is out of use";
  if (load.compute_capability < claim.min_compute_capability) {
    return absl::StrFormat("its compute capability is only %d.%d",
                           load.compute_capability.major,
                           load.compute_capability.minor);
  }
  if (const PlacementClaim::Refusal* refusal = RefusalOf(claim, part, device)) {
    return std::string{ReasonAlone(refusal->why.message(), device)};
  }
  if (const PlacementClaim::NodePartLimit* limit =
          LimitOf(claim, ledger_.node_of(device))) {
    return std::string{limit->why.message()};
  }
  std::string why = absl::StrFormat("%d of %d bytes are free", load.free_bytes,
                                    load.total_bytes);
  if (!backfill_.Admits(claim, part, device)) {
    absl::StrAppend(&why, ", and an earlier request is waiting for ",
                    backfill_.KeptBytes(device));
  }
  return why;
}

}  // namespace berth::cluster
