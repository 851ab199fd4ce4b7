// Placement policies, which choose the device for an allocation. Include this
// header to write your own.

#ifndef BERTH_POLICY_H_
#define BERTH_POLICY_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "berth/stats.h"

namespace berth {

// A request as a policy sees it. A group's buffers are placed one at a time.
struct PlacementRequest {
  uint64_t bytes = 0;
  std::optional<uint64_t> affinity_key = std::nullopt;
  int priority = 0;
  // Valid only during the call to the policy.
  std::string_view tenant = {};
  // For Choose: how many devices were left out of the candidates for lack of
  // room, and not because of the request's hints.
  int full_devices = 0;
};

// A device that meets the request's hints and seems to have room.
struct Candidate {
  int device = 0;
  // Never null, and valid only during the call to the policy. `free_bytes`
  // already excludes allocations that have been assigned to the device but that
  // the device has not processed yet.
  const DeviceLoad* load = nullptr;
};

// Chooses a device for each allocation. All calls come from the one thread that
// assigns allocations to devices, so the calls must be quick and must not wait
// for the service. An exception, or choosing a device that was not offered,
// fails only that request. The service shares ownership of the policy, and may
// destroy it on any thread.
class Policy {
 public:
  virtual ~Policy() = default;

  // Called once for each requested buffer, before Choose is called for it.
  virtual void Observe(const PlacementRequest& /*request*/) {}

  // Rates a device for a request; lower is better. Service::Explain calls this
  // too, so it must have no side effects.
  virtual double Score(const PlacementRequest& request,
                       const Candidate& candidate) const = 0;

  // Returns the device to try. `candidates` is not empty, and is in index
  // order. If that device cannot make the allocation, Choose is called again
  // without that candidate. The default returns the first candidate with the
  // lowest score.
  virtual int Choose(const PlacementRequest& request,
                     std::span<const Candidate> candidates);
};

// Creates a built-in policy: `balanced`, `least-loaded`, `round-robin`,
// `random`, `two-choices`, `best-fit`, `least-fragmentation` or `affinity`.
// InvalidArgument for another name. A given seed gives the same choices on
// every platform. Thread-safe.
absl::StatusOr<std::unique_ptr<Policy>> MakePolicy(std::string_view name,
                                                   uint64_t seed = 1);

}  // namespace berth

#endif  // BERTH_POLICY_H_
