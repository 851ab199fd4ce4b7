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

// Allocates `sizes[i]` bytes on `devices[i]`, all or none, as AllocateGroup
// does. `devices` must ascend. If it is empty, `sizes` must have one element,
// and placement chooses its device.
absl::StatusOr<StatePtr<std::vector<View>>> AllocateOnDevices(
    const Runtime& runtime, std::vector<uint64_t> sizes,
    std::vector<int> devices, AllocateOptions options);

// Implements Service::AllocatePinned. Cached memory is allocated inline.
absl::StatusOr<StatePtr<View>> AllocatePinned(const Runtime& runtime,
                                              Elements elements,
                                              const PinnedOptions& options);

}  // namespace berth::internal

#endif  // BERTH_SERVICE_ALLOCATE_H_
