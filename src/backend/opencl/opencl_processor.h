#ifndef BERTH_BACKEND_OPENCL_OPENCL_PROCESSOR_H_
#define BERTH_BACKEND_OPENCL_OPENCL_PROCESSOR_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "backend/opencl/opencl_device.h"
#include "backend/opencl/opencl_event.h"

namespace berth::internal::opencl {

class OpenClProcessor final : public Processor {
 public:
  // `one_context` says whether all the devices being opened share a context.
  static absl::StatusOr<std::shared_ptr<Processor>> Open(
      OpenClDevice& device, bool one_context, const OpenOptions& options);

  explicit OpenClProcessor(OpenClDevice& device)
      : device_(device), properties_(device.facts().properties) {}

  OpenClDevice& device() const { return device_; }

  const DeviceProperties& properties() const override { return properties_; }
  bool has_copy_engines() const override { return !device_.facts().is_cpu; }
  std::shared_ptr<MemorySource> device_memory() override {
    return device_memory_;
  }
  std::shared_ptr<MemorySource> pinned_memory() override {
    return pinned_memory_;
  }
  absl::StatusOr<std::unique_ptr<CopyQueue>> CreateQueue(
      QueueOptions options) override;
  absl::Status Probe() override;
  absl::StatusOr<std::shared_ptr<backend::Stream>> CreateStream(
      bool high_priority) override;
  absl::StatusOr<std::shared_ptr<backend::Stream>> WrapStream(
      StreamView stream) override;
  absl::StatusOr<std::shared_ptr<backend::Event>> CreateEvent(
      bool timing) override;
  absl::StatusOr<std::unique_ptr<Fence>> Capture(After after) override;
  absl::StatusOr<std::unique_ptr<Fence>> CaptureAll() override {
    return device_.CaptureAll();
  }
  void AwaitIdleFence() override;
  absl::StatusOr<backend::Location> Locate(const void* pointer) override;
  absl::Status CheckRange(const void* data, uint64_t bytes) override;
  bool Reaches(const Processor& other) const override;
  absl::Status OpenLinkFrom(Processor& source) override;

 private:
  // Each self-test blocks, and checks the bytes that the kernel wrote.
  absl::Status TestCopyKernel();
  absl::Status TestUniformFill();
  // Turns a capability on if `outcome` is OK, and else records the reason.
  void SetCapability(const char* name, bool Capabilities::*flag,
                     const absl::Status& outcome);

  OpenClDevice& device_;
  DeviceProperties properties_;
  std::shared_ptr<MemorySource> device_memory_;
  std::shared_ptr<MemorySource> pinned_memory_;
  LatestEvent latest_fence_;
};

}  // namespace berth::internal::opencl

#endif  // BERTH_BACKEND_OPENCL_OPENCL_PROCESSOR_H_
