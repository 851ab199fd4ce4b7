// The driver, as an application would use it without Berth.

#ifndef BERTH_BENCH_GPU_GPU_H_
#define BERTH_BENCH_GPU_GPU_H_

#include <array>
#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/cuda/context.h"
#include "backend/cuda/driver_api.h"
#include "bench/device_access.h"

// X(name, version) for driver calls that only the baselines need.
#define BERTH_BENCH_PEER_CALLS(X) \
  X(cuLaunchHostFunc, 10000)      \
  X(cuMemAllocAsync, 11020)       \
  X(cuMemFreeAsync, 11020)        \
  X(cuMemFreeHost, 2000)          \
  X(cuMemHostAlloc, 2020)         \
  X(cuMemcpyDtoH, 3020)           \
  X(cuMemcpyHtoD, 3020)           \
  X(cuStreamSynchronize, 2000)

// The fake driver lacks these, and leaves them null.
#define BERTH_BENCH_POOL_CALLS(X)     \
  X(cuDeviceGetDefaultMemPool, 11020) \
  X(cuMemPoolSetAttribute, 11020)

// Makes a driver call, and gives an absl::Status that names it.
#define BERTH_CU(gpu, call, ...) \
  (gpu).driver().Check((gpu).driver().call(__VA_ARGS__), #call)

namespace berth::bench {

using internal::cuda::DeviceAddress;
using internal::cuda::Pointer;

struct Driver : internal::cuda::DriverApi {
#define BERTH_DECLARE_CALL(name, version) \
  PFN_##name##_v##version name = nullptr;
  BERTH_BENCH_PEER_CALLS(BERTH_DECLARE_CALL)
  BERTH_BENCH_POOL_CALLS(BERTH_DECLARE_CALL)
#undef BERTH_DECLARE_CALL
};

// Memory that is freed with its last owner. It must not outlive the DirectGpu.
using Memory = std::shared_ptr<std::byte>;

// One GPU's primary context, and streams in it. Thread-safe. Its streams last
// as long as the context.
class DirectGpu final : public DeviceAccess {
 public:
  static constexpr size_t kStreams = 8;

  // Makes the context current on this thread. NotFound without a driver or GPU.
  static absl::StatusOr<DirectGpu> Open(int ordinal);

  const Driver& driver() const { return driver_; }
  CUdevice device() const { return context_->device(); }
  const std::string& name() const { return name_; }
  bool fake() const;

  CUstream stream(size_t index) const { return streams_[index]; }
  CUstream urgent_stream() const { return urgent_stream_; }

  absl::Status BindThisThread() const;
  absl::Status Wait(CUstream stream) const;
  // Synchronizes stream(0) to stream(count - 1).
  absl::Status WaitForStreams(size_t count = kStreams) const;

  absl::StatusOr<Memory> AllocateDevice(size_t bytes) const;
  absl::StatusOr<Memory> AllocatePinned(size_t bytes) const;
  absl::StatusOr<size_t> FreeBytes() const;

  absl::Status Write(std::byte* device, const std::byte* host,
                     size_t bytes) const override;
  absl::Status Read(std::byte* host, const std::byte* device,
                    size_t bytes) const override;
  absl::Status Zero(std::byte* device, size_t bytes) const override;

 private:
  DirectGpu() = default;

  absl::Status CreateStreams();

  Driver driver_;
  std::shared_ptr<const internal::cuda::Context> context_;
  std::string name_;
  std::array<CUstream, kStreams> streams_ = {};
  CUstream urgent_stream_ = nullptr;
};

}  // namespace berth::bench

#endif  // BERTH_BENCH_GPU_GPU_H_
