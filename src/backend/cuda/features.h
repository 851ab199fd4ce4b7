// The optional driver features, which BERTH_CUDA_DISABLE can turn off.

#ifndef BERTH_BACKEND_CUDA_FEATURES_H_
#define BERTH_BACKEND_CUDA_FEATURES_H_

#include <set>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "berth/properties.h"

namespace berth::internal::cuda {

struct Feature {
  // The feature's name in Capabilities and in BERTH_CUDA_DISABLE.
  absl::string_view name;
  bool Capabilities::*flag;
};

inline constexpr Feature kVirtualMemory = {"virtual_memory",
                                           &Capabilities::virtual_memory};
inline constexpr Feature kPinnedVirtualMemory = {
    "pinned_virtual_memory", &Capabilities::pinned_virtual_memory};
inline constexpr Feature kGpudirectRdma = {"gpudirect_rdma",
                                           &Capabilities::gpudirect_rdma};
inline constexpr Feature kPeerAccess = {"peer_access",
                                        &Capabilities::peer_access};
inline constexpr Feature kBatchCopy = {"batch_copy", &Capabilities::batch_copy};
inline constexpr Feature kCopyKernel = {"copy_kernel",
                                        &Capabilities::copy_kernel};
inline constexpr Feature kUniformFill = {"uniform_fill",
                                         &Capabilities::uniform_fill};
inline constexpr Feature kShareableMemory = {"shareable_memory",
                                             &Capabilities::shareable_memory};
inline constexpr Feature kGraphs = {"graphs", &Capabilities::graphs};
inline constexpr Feature kPinning = {"pinning", &Capabilities::pinning};
inline constexpr Feature kCoherentHostMemory = {
    "coherent_host_memory", &Capabilities::coherent_host_memory};

using FeatureNames = std::set<absl::string_view>;

// The features listed in BERTH_CUDA_DISABLE. InvalidArgument if one is unknown.
absl::StatusOr<FeatureNames> ReadDisabledFeatures();

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_FEATURES_H_
