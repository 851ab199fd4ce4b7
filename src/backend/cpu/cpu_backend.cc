// The cpu back end: devices in host memory, with threads as copy engines.

#include <sys/mman.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "backend/backend.h"
#include "backend/cpu/cpu_memory.h"
#include "backend/cpu/cpu_stream.h"
#include "backend/dtypes.h"
#include "backend/joint_fence.h"
#include "core/host_limits.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "core/weak_list.h"
#include "core/worker_pool.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace berth::internal::cpu {
namespace {

// A `cpu` device's default size: half of the memory that the process may use.
uint64_t DefaultDeviceBytes() {
  return RoundDown(ReadMemoryLimit().bytes / 2, kMiB);
}

std::map<DType, Support> HostDTypes() {
#if defined(__x86_64__)
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool float16 = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 &&
                       (edx >> 23 & 1) != 0;  // AVX512-FP16
  return DTypesWith(float16, __builtin_cpu_supports("avx512bf16") != 0);
#elif defined(__aarch64__)
  return DTypesWith((getauxval(AT_HWCAP) & HWCAP_FPHP) != 0,
                    (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0);
#else
  return DTypesWith(false, false);
#endif
}

// Copies with memcpy, on a thread of its own.
class CpuQueue final : public CopyQueue {
 public:
  absl::Status Submit(const Batch& batch) override {
    // Batches up to this size run inline: waking a thread would take as long.
    constexpr uint64_t kInlineBytes = 512 * kKiB;
    uint64_t bytes = 0;
    for (const Piece& piece : batch.pieces) bytes += piece.bytes;
    const bool idle = finished_.load() == submitted_++;
    if (idle && bytes <= kInlineBytes) {
      Run(batch.direction, batch.pieces);
      ++finished_;
      return absl::OkStatus();
    }
    thread_.Post(
        [this, direction = batch.direction,
         pieces = std::vector(batch.pieces.begin(), batch.pieces.end())] {
          Run(direction, pieces);
          ++finished_;
        });
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> Retire() override {
    const size_t finished = finished_.load();
    return finished - std::exchange(retired_, finished);
  }

 private:
  static void Run(Direction direction, std::span<const Piece> pieces) {
    for (const Piece& piece : pieces) {
      if (direction == Direction::kZero) {
        std::memset(piece.to, 0, piece.bytes);
      } else {
        std::memcpy(piece.to, piece.from, piece.bytes);
      }
    }
  }

  size_t submitted_ = 0;
  size_t retired_ = 0;
  std::atomic<size_t> finished_ = 0;
  WorkerPool thread_{"berth-cpu-copy", 1};
};

class CpuFence final : public Fence {
 public:
  explicit CpuFence(StreamMark mark) : mark_(std::move(mark)) {}
  absl::StatusOr<bool> Passed() override { return mark_.reached(); }
  Position position() const override {
    return {mark_.progress.get(), mark_.count};
  }

 private:
  const StreamMark mark_;
};

// Stores the range but does not pin it, because the cpu back end uses no DMA.
class PinnedRange final : public Region {
 public:
  explicit PinnedRange(std::span<const std::byte> range)
      : Region(const_cast<std::byte*>(range.data()), range.size()) {}
};

class CpuProcessor final : public Processor {
 public:
  const DeviceProperties& properties() const override { return properties_; }

  std::shared_ptr<MemorySource> device_memory() override { return memory_; }
  // Returns pageable memory: the cpu back end uses no DMA, so it pins nothing.
  std::shared_ptr<MemorySource> pinned_memory() override { return memory_; }

  absl::StatusOr<std::unique_ptr<CopyQueue>> CreateQueue(
      QueueOptions /*options*/) override {
    return std::make_unique<CpuQueue>();
  }

  absl::StatusOr<std::shared_ptr<backend::Stream>> CreateStream(
      bool /*high_priority*/) override {
    auto stream = std::make_shared<CpuStream>(default_stream_);
    streams_.Add(stream);
    return stream;
  }
  absl::StatusOr<std::shared_ptr<backend::Stream>> WrapStream(
      StreamView stream) override {
    return default_stream_->Resolve(stream.handle()).shared_from_this();
  }
  absl::StatusOr<std::shared_ptr<backend::Event>> CreateEvent(
      bool /*timing*/) override {
    return std::make_shared<CpuEvent>(default_stream_);
  }
  absl::StatusOr<std::unique_ptr<Fence>> Capture(After after) override {
    BERTH_ASSIGN_OR_RETURN(StreamMark mark, default_stream_->MarkOf(after));
    if (mark.reached()) return nullptr;
    return std::make_unique<CpuFence>(std::move(mark));
  }
  absl::StatusOr<std::unique_ptr<Fence>> CaptureAll() override {
    std::vector<std::weak_ptr<CpuStream>> streams = streams_.All();
    streams.emplace_back(default_stream_);
    JointFence all;
    for (const std::weak_ptr<CpuStream>& weak : streams) {
      const std::shared_ptr<CpuStream> stream = weak.lock();
      if (stream == nullptr) continue;
      BERTH_ASSIGN_OR_RETURN(StreamMark end, stream->End());
      if (!end.reached()) all.Add(std::make_shared<CpuFence>(std::move(end)));
    }
    return all.Copy();
  }
  absl::Status CheckNotCapturing(StreamView stream) override {
    return default_stream_->Resolve(stream.handle()).End().status();
  }

  absl::StatusOr<std::unique_ptr<Region>> Pin(std::span<const std::byte> range,
                                              bool /*read_only*/) override {
    BERTH_RETURN_IF_ERROR(CheckRange(range.data(), range.size()));
    return std::make_unique<PinnedRange>(range);
  }

  absl::Status CheckRange(const void* data, uint64_t bytes) override {
    const auto start = reinterpret_cast<uintptr_t>(data);
    const uintptr_t page = RoundDown(start, HostPageBytes());
    // msync with MS_ASYNC has no effect, but fails on unmapped addresses.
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
                       .shareable_memory = HasMemoryFiles(),
                       .streams = true,
                       .host_addressable = true,
                       .graphs = true,
                       .uniform_fill = true,
                       .pinning = true,
                       .read_only_pinning = true,
                       .peer_access = true,
                       .registrable_pooled = true,
                       .registrable_shareable = HasMemoryFiles(),
                       .registrable_dedicated = true,
                       .dtypes = HostDTypes()},
  };
  const std::shared_ptr<MemorySource> memory_ = MakeMemorySource();
  const std::shared_ptr<CpuStream> default_stream_ =
      std::make_shared<CpuStream>(nullptr);
  WeakList<CpuStream> streams_;
};

class CpuBackend final : public Backend {
 public:
  backend::Identity identity() const override {
    return {.name = "cpu",
            .torch_device_type = "cpu",
            .nixl_memory_type = "DRAM",
            .rank = 0};
  }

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
