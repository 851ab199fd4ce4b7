#ifndef BERTH_SERVICE_ALLOCATE_H_
#define BERTH_SERVICE_ALLOCATE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "service/runtime.h"

namespace berth::internal {

// The two steps of Allocate, for requests such as Migrate. AdmitAllocation
// validates the request and takes a queue slot. SendAllocation sends it to the
// placement actor, or when possible straight to `only_pool`, if that is set.
absl::StatusOr<RefPtr<AllocateRequest>> AdmitAllocation(
    const Runtime& runtime, Elements elements, const AllocateOptions& options);
void SendAllocation(const Runtime& runtime,
                    const RefPtr<AllocateRequest>& request,
                    DeviceHandle* only_pool = nullptr);

// Allocates each of `sizes` on a different device, all or none, as
// AllocateGroup does. `sizes[i]` goes on device `preferred[i]` if that has
// room. `preferred` may be empty if there is only one size.
absl::StatusOr<StatePtr<std::vector<View>>> AllocateOnDevices(
    const Runtime& runtime, std::vector<uint64_t> sizes,
    std::vector<int> preferred, const AllocateOptions& options);

// Device::Allocate and Service::AllocateGroup for a cluster node, whose clients
// reach their buffers only by copies. The memory is zeroed, but the reply does
// not wait for that. If `replaced` is valid, the new buffer may exceed the
// quota as a migration of `replaced` would.
StatePtr<View> AllocateForCopies(const Runtime& runtime, int device,
                                 uint64_t bytes, AllocateOptions options,
                                 const View& replaced);
StatePtr<std::vector<View>> AllocateGroupForCopies(const Runtime& runtime,
                                                   std::vector<uint64_t> sizes,
                                                   Spread spread,
                                                   AllocateOptions options);

// Implements Service::AllocatePinned. Cached memory is allocated inline.
absl::StatusOr<StatePtr<View>> AllocatePinned(const Runtime& runtime,
                                              Elements elements,
                                              const PinnedOptions& options);

}  // namespace berth::internal

#endif  // BERTH_SERVICE_ALLOCATE_H_
