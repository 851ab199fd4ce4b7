#ifndef BERTH_BACKEND_CUDA_CUDA_PROCESSOR_H_
#define BERTH_BACKEND_CUDA_CUDA_PROCESSOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "backend/cuda/capabilities.h"
#include "backend/cuda/context.h"
#include "backend/cuda/event_relays.h"
#include "backend/cuda/self_tests.h"

namespace berth::internal::cuda {

class CudaProcessor final : public Processor {
 public:
  static absl::StatusOr<std::shared_ptr<Processor>> Open(
      std::shared_ptr<const Context> context, const OpenRequest& request,
      SelfTests& tests);

  explicit CudaProcessor(std::shared_ptr<const Context> context)
      : context_(std::move(context)), relays_(context_) {}

  const Context& context() const { return *context_; }

  const DeviceProperties& properties() const override { return properties_; }
  void BindThisThread() override { context_->BindThisThread(); }
  std::shared_ptr<MemorySource> device_memory() override {
    return features_.device_memory;
  }
  std::shared_ptr<MemorySource> pinned_memory() override {
    return features_.pinned_memory;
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
  absl::StatusOr<std::unique_ptr<Fence>> CaptureAll() override;
  absl::Status CheckNotCapturing(StreamView stream) override;
  absl::StatusOr<std::unique_ptr<Region>> Pin(std::span<const std::byte> range,
                                              bool read_only) override;
  absl::StatusOr<backend::Location> Locate(const void* pointer) override;
  absl::Status CheckRange(const void* data, uint64_t bytes) override;
  bool Reaches(const Processor& other) const override;
  void GrantAccessToAllPeers() override;
  absl::Status OpenLinkFrom(Processor& source) override;

 private:
  absl::Status ReadProperties();

  const std::shared_ptr<const Context> context_;
  DeviceProperties properties_;
  ChosenFeatures features_;
  EventRelays relays_;
  // A stream that never has work, which Probe queries for a sticky error.
  std::shared_ptr<backend::Stream> probe_stream_;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_CUDA_PROCESSOR_H_
