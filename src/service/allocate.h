#ifndef BERTH_SERVICE_ALLOCATE_H_
#define BERTH_SERVICE_ALLOCATE_H_

#include "absl/status/statusor.h"
#include "service/runtime.h"

namespace berth::internal {

// Allocate in two steps, for a request that is part of a larger one. The first
// checks and admits it. `named` is the only pool that it allows, if known.
absl::StatusOr<RefPtr<AllocateRequest>> AdmitAllocation(
    const Runtime& runtime, Elements elements, const AllocateOptions& options);
void SendAllocation(const Runtime& runtime,
                    const RefPtr<AllocateRequest>& request,
                    DeviceHandle* named = nullptr);

// Service::AllocatePinned.
absl::StatusOr<StatePtr<View>> AllocatePinned(const Runtime& runtime,
                                              Elements elements,
                                              const PinnedOptions& options);

}  // namespace berth::internal

#endif  // BERTH_SERVICE_ALLOCATE_H_
