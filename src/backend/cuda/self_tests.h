#ifndef BERTH_BACKEND_CUDA_SELF_TESTS_H_
#define BERTH_BACKEND_CUDA_SELF_TESTS_H_

#include <cstddef>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "backend/cuda/context.h"
#include "backend/self_test.h"

namespace berth::internal::cuda {

// Tests one GPU's optional features at startup, and checks the bytes that they
// move. Each test blocks, and leaves no work running. On a full GPU, a test
// does what it can without device memory. Not thread-safe.
class SelfTests {
 public:
  explicit SelfTests(std::shared_ptr<const Context> context)
      : context_(std::move(context)) {}

  // Whether `failure` is due to a full GPU rather than a broken feature.
  bool IsGpuFull(const absl::Status& failure) const;

  // Maps a page and copies through it. If that works, the page stays mapped.
  absl::Status TestDevicePages(MemorySource& device);
  // Set the sources of scratch memory for the tests below. UsePinnedMemory is
  // called only if kernels can access that memory.
  void UseDeviceMemory(std::shared_ptr<MemorySource> device) {
    device_ = std::move(device);
  }
  void UsePinnedMemory(std::shared_ptr<MemorySource> pinned) {
    pinned_ = std::move(pinned);
  }

  absl::Status TestPinnedMemory(MemorySource& pinned);
  absl::Status TestSharing();
  absl::Status TestRoute(CopyQueue& queue, Route route);
  absl::Status TestUniformFill(CUfunction kernel);
  absl::Status TestGraphs();
  // Returns Unimplemented if an asynchronous copy of pageable memory blocks
  // until its stream is idle, as that would stall the device's request thread.
  absl::Status TestPageableCopies(CopyQueue& queue, Route route);

 private:
  // Scratch memory, made on first use. DeviceScratch is null on a full GPU.
  absl::StatusOr<std::byte*> DeviceScratch();
  absl::StatusOr<std::byte*> PinnedScratch();
  // Memory for a kernel to write: device memory or, on a full GPU, a part of
  // PinnedScratch that no other test uses. Null if neither is available.
  absl::StatusOr<std::byte*> KernelScratch();

  // Copies kSelfTestBytes, and waits.
  absl::Status Copy(void* to, const void* from);
  absl::Status Finish(CUstream stream) const;
  // Writes a pattern from `host` to `write_to`, and reads it back through
  // `read_from`. `host` has room for twice kSelfTestBytes.
  absl::Status RoundTrip(std::byte* host, std::byte* write_to,
                         const std::byte* read_from);
  absl::StatusOr<CUstream> Stream();

  const std::shared_ptr<const Context> context_;
  std::shared_ptr<MemorySource> device_;
  std::shared_ptr<MemorySource> pinned_;
  std::unique_ptr<Scratch> device_scratch_;
  std::unique_ptr<Scratch> pinned_scratch_;
  std::shared_ptr<backend::Stream> stream_;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_SELF_TESTS_H_
