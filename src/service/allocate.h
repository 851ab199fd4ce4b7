#ifndef BERTH_SERVICE_ALLOCATE_H_
#define BERTH_SERVICE_ALLOCATE_H_

#include "absl/status/statusor.h"
#include "service/runtime.h"

namespace berth::internal {

// Allocate in two steps, for larger requests such as Migrate. AdmitAllocation
// checks the request. SendAllocation may bypass placement if `only_pool` is
// set.
absl::StatusOr<RefPtr<AllocateRequest>> AdmitAllocation(
    const Runtime& runtime, Elements elements, const AllocateOptions& options);
void SendAllocation(const Runtime& runtime,
                    const RefPtr<AllocateRequest>& request,
                    DeviceHandle* only_pool = nullptr);

// Implements Service::AllocatePinned. Cached memory needs no message.
absl::StatusOr<StatePtr<View>> AllocatePinned(const Runtime& runtime,
                                              Elements elements,
                                              const PinnedOptions& options);

}  // namespace berth::internal

#endif  // BERTH_SERVICE_ALLOCATE_H_
