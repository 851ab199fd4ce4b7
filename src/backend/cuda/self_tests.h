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

// Tries one GPU's optional features at start, and checks the bytes that they
// move. Each test blocks, and leaves no work running. On a GPU that is full, a
// test does what it can without device memory. Not thread-safe.
class SelfTests {
 public:
  explicit SelfTests(std::shared_ptr<const Context> context)
      : context_(std::move(context)) {}
  SelfTests(const SelfTests&) = delete;
  SelfTests& operator=(const SelfTests&) = delete;
  ~SelfTests();

  // Whether a failure says only that the GPU is full.
  bool IsGpuFull(const absl::Status& failure) const;

  // A page that passes stays mapped for as long as this object lives.
  absl::Status TestDevicePages(MemorySource& device);
  // The tests below take their memory from these. `pinned` is null unless
  // kernels can use it.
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
  // Unimplemented if a copy call blocks until its stream is idle, which would
  // block the device's actor.
  absl::Status TestPageableCopies(CopyQueue& queue, Route route);

 private:
  // Null if the GPU is full.
  absl::StatusOr<std::byte*> DeviceScratch();
  absl::StatusOr<std::byte*> PinnedScratch();
  // Device memory, or else pinned memory that PinnedScratch does not overlap.
  // Null if there is neither.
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
  CUstream stream_ = nullptr;
  std::shared_ptr<MemorySource> device_;
  std::shared_ptr<MemorySource> pinned_;
  std::unique_ptr<Scratch> device_scratch_;
  std::unique_ptr<Scratch> pinned_scratch_;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_SELF_TESTS_H_
