// Decides which optional features a GPU uses.

#ifndef BERTH_BACKEND_CUDA_CAPABILITIES_H_
#define BERTH_BACKEND_CUDA_CAPABILITIES_H_

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "backend/cuda/context.h"
#include "backend/cuda/cuda_stream.h"
#include "backend/cuda/features.h"
#include "backend/cuda/peer_grants.h"
#include "backend/cuda/self_tests.h"
#include "berth/properties.h"

namespace berth::internal::cuda {

// The settings shared by all GPUs of one Backend::Open call.
struct OpenRequest {
  std::span<const std::shared_ptr<const Context>> gpus;
  OpenOptions options;
  FeatureNames disabled;
};

// The objects that implement a GPU's enabled features.
struct ChosenFeatures {
  std::shared_ptr<MemorySource> device_memory;
  std::shared_ptr<MemorySource> pinned_memory;
  std::shared_ptr<PeerGrants> peers;
  // Null if the copy kernel is off.
  CUfunction copy_kernel = nullptr;
  StreamFeatures streams;
};

// Turns on each feature that is not disabled, that the driver offers and that
// passes its self-test. Sets `properties.capabilities`, and logs why a feature
// is off. Fails only if the context is lost.
absl::StatusOr<ChosenFeatures> ChooseFeatures(
    const std::shared_ptr<const Context>& context, const OpenRequest& request,
    SelfTests& tests, DeviceProperties& properties);

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_CAPABILITIES_H_
