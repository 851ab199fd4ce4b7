// The cpu back end: real bytes and real queues, in host memory.

#include <sys/mman.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/strings/str_format.h"
#include "backend/backend.h"
#include "backend/cpu/cpu_memory.h"
#include "backend/cpu/cpu_queue.h"
#include "core/host_limits.h"
#include "core/size.h"

namespace berth::internal::cpu {
namespace {

// What a plain `cpu` device gets. The rest is left for the application.
uint64_t DefaultDeviceBytes() {
  return RoundDown(ReadMemoryLimit().bytes / 2, kMiB);
}

class CpuProcessor final : public Processor {
 public:
  const DeviceProperties& properties() const override { return properties_; }

  std::shared_ptr<MemorySource> device_memory() override { return memory_; }
  // There is no DMA to pin for, so these are ordinary pages.
  std::shared_ptr<MemorySource> pinned_memory() override { return memory_; }

  absl::StatusOr<std::unique_ptr<CopyQueue>> CreateQueue(
      QueueOptions /*options*/) override {
    return std::make_unique<CpuQueue>();
  }

  absl::StatusOr<std::unique_ptr<Fence>> Capture(After after) override {
    if (after.kind() == After::Kind::kNothing) return nullptr;
    return absl::UnimplementedError(
        "the cpu back end cannot follow a CUDA stream or event");
  }

  absl::Status CheckRange(const void* data, uint64_t bytes) override {
    const auto start = reinterpret_cast<uintptr_t>(data);
    const uintptr_t page = RoundDown(start, HostPageBytes());
    // This does nothing, but fails on addresses that are not mapped.
    if (msync(reinterpret_cast<void*>(page), start - page + bytes, MS_ASYNC) ==
        0) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(
        absl::StrFormat("%d bytes at %p are not all host memory", bytes, data));
  }

 private:
  const DeviceProperties properties_ = {
      .backend = "cpu",
      .name = "host memory",
      .multiprocessors = UsableCores(),
      .physical_bytes = PhysicalMemoryBytes(),
      .capabilities = {.virtual_memory = true,
                       .pinned_virtual_memory = true,
                       .host_addressable = true},
  };
  const std::shared_ptr<MemorySource> memory_ = MakeMemorySource();
};

class CpuBackend final : public Backend {
 public:
  absl::StatusOr<std::vector<uint64_t>> Enumerate() override {
    return std::vector<uint64_t>{DefaultDeviceBytes()};
  }

  bool overcommits() const override { return true; }

  absl::StatusOr<std::vector<std::shared_ptr<Processor>>> Open(
      std::span<const int> ordinals, const OpenOptions& /*options*/) override {
    return std::vector<std::shared_ptr<Processor>>(
        ordinals.size(), std::make_shared<CpuProcessor>());
  }
};

}  // namespace

std::unique_ptr<Backend> MakeBackend() {
  return std::make_unique<CpuBackend>();
}

}  // namespace berth::internal::cpu
