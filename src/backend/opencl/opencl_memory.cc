#include "backend/opencl/opencl_memory.h"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/extent.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal::opencl {
namespace {

constexpr uint64_t kGranuleBytes = 64 * kKiB;
// What MemorySource promises. OpenCL lets a caller ask for at most 128.
constexpr uint64_t kSlabAlignment = 256;

// One allocation from the driver, whose deleter frees it.
using DriverMemory = std::shared_ptr<void>;
using Allocate = std::function<absl::StatusOr<DriverMemory>(uint64_t bytes)>;

class Slab final : public Region {
 public:
  Slab(DriverMemory memory, uint64_t bytes)
      : Region(reinterpret_cast<std::byte*>(
                   RoundUp(AddressOf(memory.get()), kSlabAlignment)),
               bytes),
        memory_(std::move(memory)) {}

 private:
  const DriverMemory memory_;
};

class SlabSource final : public MemorySource {
 public:
  SlabSource(uint64_t max_allocation_bytes, Allocate allocate)
      : max_allocation_bytes_(max_allocation_bytes),
        allocate_(std::move(allocate)) {}

  uint64_t granule() const override { return kGranuleBytes; }
  uint64_t max_slab_bytes() const override {
    return RoundDown(SaturatingSub(max_allocation_bytes_, kSlabAlignment),
                     kGranuleBytes);
  }

  // Pads only if it must: a GPU would round the padding up to a whole page.
  absl::StatusOr<std::unique_ptr<Region>> AllocateSlab(
      uint64_t bytes) override {
    if (bytes > max_slab_bytes()) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "the driver allows at most %d bytes in one allocation",
          max_slab_bytes()));
    }
    BERTH_ASSIGN_OR_RETURN(DriverMemory memory, allocate_(bytes));
    if (AddressOf(memory.get()) % kSlabAlignment != 0) {
      memory = nullptr;
      BERTH_ASSIGN_OR_RETURN(memory, allocate_(bytes + kSlabAlignment));
    }
    return std::make_unique<Slab>(std::move(memory), bytes);
  }

 private:
  const uint64_t max_allocation_bytes_;
  const Allocate allocate_;
};

absl::StatusOr<DriverMemory> OwnAllocation(Context& context,
                                           absl::StatusOr<void*> data) {
  BERTH_RETURN_IF_ERROR(data.status());
  return DriverMemory(*data, [&context](void* start) { context.Free(start); });
}

absl::StatusOr<DriverMemory> MapNewBuffer(OpenClDevice& device,
                                          uint64_t bytes) {
  cl_int result = CL_SUCCESS;
  OwnedBuffer buffer(Cl().clCreateBuffer(
      device.context().handle(), CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR,
      bytes, nullptr, &result));
  BERTH_RETURN_IF_ERROR(CheckAllocation(result, "clCreateBuffer"));
  cl_command_queue queue = device.idle_queue();
  void* const data = Cl().clEnqueueMapBuffer(
      queue, buffer.get(), /*blocking_map=*/CL_TRUE, CL_MAP_READ | CL_MAP_WRITE,
      0, bytes, 0, nullptr, nullptr, &result);
  BERTH_RETURN_IF_ERROR(CheckAllocation(result, "clEnqueueMapBuffer"));
  return DriverMemory(data, [queue, buffer = std::move(buffer)](void* start) {
    Cl().clEnqueueUnmapMemObject(queue, buffer.get(), start, 0, nullptr,
                                 nullptr);
    Cl().clFinish(queue);
  });
}

}  // namespace

std::shared_ptr<MemorySource> MakeDeviceMemory(OpenClDevice& device) {
  Context& context = device.context();
  return std::make_shared<SlabSource>(
      context.has_usm() ? device.facts().max_allocation_bytes
                        : context.max_allocation_bytes(),
      [&device, &context](uint64_t bytes) {
        return OwnAllocation(context,
                             context.AllocateDevice(device.facts(), bytes));
      });
}

std::shared_ptr<MemorySource> MakeContextHostMemory(OpenClDevice& device) {
  Context& context = device.context();
  return std::make_shared<SlabSource>(
      context.max_allocation_bytes(), [&context](uint64_t bytes) {
        return OwnAllocation(context, context.AllocateHost(bytes));
      });
}

std::shared_ptr<MemorySource> MakeMappedHostMemory(OpenClDevice& device) {
  return std::make_shared<SlabSource>(
      device.context().max_allocation_bytes(),
      [&device](uint64_t bytes) { return MapNewBuffer(device, bytes); });
}

}  // namespace berth::internal::opencl
