// Builds and launches the kernels of kernels.cl.

#ifndef BERTH_BACKEND_OPENCL_KERNELS_H_
#define BERTH_BACKEND_OPENCL_KERNELS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "backend/opencl/api.h"
#include "backend/opencl/context.h"

namespace berth::internal::opencl {

// One work-group's copy, laid out as in kernels.cl.
struct Tile {
  static constexpr uint64_t kMaxBytes = 32768;

  uint64_t to;
  uint64_t from;
  uint64_t bytes;
};

// The kernels for one device. Thread-safe.
class Kernels {
 public:
  // Blocks while the driver compiles.
  static absl::StatusOr<std::unique_ptr<Kernels>> Build(
      const Context& context, const DeviceFacts& device);

  explicit Kernels(const Context& context) : context_(context) {}

  // `tiles` must be in memory from Context::AllocateHost, and stay unchanged
  // until the kernel ends. `allocations` are those that the tiles point into.
  absl::StatusOr<OwnedEvent> EnqueueCopy(cl_command_queue queue,
                                         std::span<const Tile> tiles,
                                         std::span<void* const> allocations);
  absl::StatusOr<OwnedEvent> EnqueueUniform(cl_command_queue queue,
                                            const backend::UniformFill& fill);

 private:
  struct Kernel {
    OwnedKernel handle;
    size_t group_size = 1;
  };

  static absl::StatusOr<Kernel> CreateKernel(cl_program program,
                                             const char* name,
                                             const DeviceFacts& device);
  static absl::StatusOr<OwnedEvent> Launch(cl_command_queue queue,
                                           const Kernel& kernel, size_t groups);

  const Context& context_;
  // A cl_kernel holds its arguments, so one thread at a time may launch it.
  std::mutex mutex_;
  Kernel copy_;
  Kernel uniform_;
};

}  // namespace berth::internal::opencl

#endif  // BERTH_BACKEND_OPENCL_KERNELS_H_
