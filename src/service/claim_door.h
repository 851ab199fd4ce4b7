#ifndef BERTH_SERVICE_CLAIM_DOOR_H_
#define BERTH_SERVICE_CLAIM_DOOR_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "actors/device_handle.h"
#include "actors/pressure_notifier.h"
#include "berth/device.h"
#include "berth/options.h"
#include "berth/placement.h"
#include "service/admission.h"

namespace berth::internal {

// Where requests for memory come in, on the caller's thread: each is checked,
// admitted and sent, or else refused on the spot. Thread-safe.
class ClaimDoor {
 public:
  using DeviceHandles = std::span<const std::shared_ptr<DeviceHandle>>;

  // What all of these refer to must outlive the door.
  struct Setup {
    const Admission* admission;
    DeviceHandles devices;
    const std::shared_ptr<DeviceHandle>* host;
    std::vector<size_t> pinned_source_near;
    const PressureNotifier* pressure;
  };

  ClaimDoor(Setup setup, const std::map<std::string, uint64_t>& tenant_quotas);

  StatePtr<View> Allocate(std::optional<int> device, Elements elements,
                          const AllocateOptions& options);
  StatePtr<View> AllocatePinned(Elements elements,
                                const PinnedOptions& options);
  StatePtr<View> Reserve(uint64_t bytes, const AllocateOptions& options);
  StatePtr<std::vector<View>> AllocateGroup(std::span<const size_t> counts,
                                            Elements element, Spread spread,
                                            const AllocateOptions& options);
  StatePtr<std::vector<View>> ReserveGroup(std::span<const uint64_t> sizes,
                                           Spread spread,
                                           const AllocateOptions& options);
  StatePtr<int> Choose(const AllocateOptions& hints);
  StatePtr<Explanation> Explain(Elements elements,
                                const AllocateOptions& options);

  // Allocate in two steps, for a request that is part of a larger one.
  absl::StatusOr<RefPtr<AllocateRequest>> Admit(Elements elements,
                                                const AllocateOptions& options);
  // `named` is the only pool that the request allows, if the caller knows.
  void Send(const RefPtr<AllocateRequest>& request,
            DeviceHandle* named = nullptr);

 private:
  // On the caller's thread, without a message.
  std::optional<View> TryAllocateCachedPinned(
      const AllocationSpec& spec, const PinnedOptions& options) const;
  // `spec` is that of the largest member.
  absl::StatusOr<RefPtr<AllocateRequest>> Admit(DeviceHandles all,
                                                const AllocationSpec& spec,
                                                std::span<const uint64_t> parts,
                                                const AllocateOptions& options);
  absl::StatusOr<StatePtr<std::vector<View>>> SendGroup(
      std::vector<uint64_t> sizes, AllocationSpec spec, Spread spread,
      const AllocateOptions& options);
  template <typename Message, typename T>
  absl::StatusOr<StatePtr<T>> AskPlacement(const AllocationSpec& spec,
                                           const AllocateOptions& options);
  absl::Status Fill(PlacementClaim& claim, std::span<const uint64_t> parts,
                    const AllocateOptions& options) const;

  const Setup setup_;
  std::map<std::string, std::shared_ptr<Tenant>, std::less<>> tenants_;
};

}  // namespace berth::internal

#endif  // BERTH_SERVICE_CLAIM_DOOR_H_
