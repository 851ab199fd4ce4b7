// Trials of routes that can report success and still not work. They block.

#ifndef BERTH_BACKEND_TRIAL_H_
#define BERTH_BACKEND_TRIAL_H_

#include "absl/status/status.h"
#include "backend/backend.h"

namespace berth::internal {

// Copies through the kernel at each kind of alignment, and checks the bytes.
absl::Status TryKernel(Processor& processor);

// Opens the direct link, copies over it, and checks the bytes. Some PCIe
// switches and IOMMU settings drop peer traffic without an error.
absl::Status TryLink(Processor& to, Processor& from);

}  // namespace berth::internal

#endif  // BERTH_BACKEND_TRIAL_H_
