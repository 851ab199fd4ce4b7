#include "scratchpad.h"

#include <berth/backend.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace scratchpad {
namespace {

namespace backend = berth::backend;

constexpr uint64_t kCardBytes = uint64_t{32} << 30;
constexpr uint64_t kGranule = uint64_t{64} << 10;

// Memory from mmap, where a real back end would call its driver. It serves both
// as a plain allocation and as a range of pages.
class Mapping final : public backend::PageRange {
 public:
  static absl::StatusOr<std::unique_ptr<Mapping>> Create(uint64_t page_bytes,
                                                         size_t pages,
                                                         uint64_t alignment) {
    const uint64_t bytes = page_bytes * pages;
    size_t space = bytes + alignment;
    void* start = mmap(nullptr, space, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
      return absl::ResourceExhaustedError("cannot map " +
                                          std::to_string(bytes) + " bytes");
    const std::span whole(static_cast<std::byte*>(start), space);
    std::align(alignment, bytes, start, space);
    return std::make_unique<Mapping>(
        whole, std::span(static_cast<std::byte*>(start), bytes), page_bytes);
  }

  Mapping(std::span<std::byte> whole, std::span<std::byte> aligned,
          uint64_t page_bytes)
      : PageRange(aligned.data(), aligned.size()),
        whole_(whole),
        page_bytes_(page_bytes) {}
  ~Mapping() override { munmap(whole_.data(), whole_.size()); }

  // The kernel supplies pages as they are touched.
  absl::Status Map(size_t /*first*/, size_t /*count*/) override {
    return absl::OkStatus();
  }
  void Unmap(size_t first, size_t count) override {
    madvise(data() + first * page_bytes_, count * page_bytes_, MADV_DONTNEED);
  }

 private:
  const std::span<std::byte> whole_;
  const uint64_t page_bytes_;
};

class CardMemory final : public backend::MemorySource {
 public:
  uint64_t granule() const override { return kGranule; }
  bool has_virtual_memory() const override { return true; }

  absl::StatusOr<std::unique_ptr<backend::PageRange>> Reserve(
      uint64_t page_bytes, size_t pages) override {
    return Mapping::Create(page_bytes, pages,
                           std::max(page_bytes, kBaseAlignment));
  }
  absl::StatusOr<std::unique_ptr<backend::Region>> AllocateSlab(
      uint64_t bytes) override {
    return Mapping::Create(bytes, 1, kGranule);
  }
};

// Stands in for a DMA engine. Submit must not wait, so a thread does the work.
class CardQueue final : public backend::CopyQueue {
 public:
  absl::Status Submit(const backend::Batch& batch) override {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(
        {batch.direction, {batch.pieces.begin(), batch.pieces.end()}});
    submitted_.notify_one();
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> Retire() override { return finished_.exchange(0); }

 private:
  struct Work {
    backend::Direction direction;
    std::vector<backend::Piece> pieces;
  };

  void Run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (submitted_.wait(lock, stop, [this] { return !waiting_.empty(); })) {
      const Work work = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      for (const backend::Piece& piece : work.pieces) {
        if (work.direction == backend::Direction::kZero) {
          std::memset(piece.to, 0, piece.bytes);
        } else {
          std::memcpy(piece.to, piece.from, piece.bytes);
        }
      }
      ++finished_;
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any submitted_;
  std::deque<Work> waiting_;
  std::atomic<size_t> finished_ = 0;
  std::jthread engine_{[this](const std::stop_token& stop) { Run(stop); }};
};

// A card has no streams, pinning, sharing or peer links, and says so by leaving
// those capabilities false. Berth copies between cards through the host.
class Card final : public backend::Processor {
 public:
  explicit Card(int ordinal)
      : properties_{.backend = "scratchpad",
                    .ordinal = ordinal,
                    .name = "Scratchpad card",
                    .multiprocessors = 1,
                    .physical_bytes = kCardBytes,
                    .capabilities = {.virtual_memory = true,
                                     .pinned_virtual_memory = true,
                                     .dtypes = {{berth::DType::kFloat32,
                                                 berth::Support::kNative}}}} {}

  const berth::DeviceProperties& properties() const override {
    return properties_;
  }
  std::shared_ptr<backend::MemorySource> device_memory() override {
    return memory_;
  }
  std::shared_ptr<backend::MemorySource> pinned_memory() override {
    return memory_;
  }
  absl::StatusOr<std::unique_ptr<backend::CopyQueue>> CreateQueue(
      backend::QueueOptions /*options*/) override {
    return std::make_unique<CardQueue>();
  }

 private:
  const berth::DeviceProperties properties_;
  const std::shared_ptr<CardMemory> memory_ = std::make_shared<CardMemory>();
};

class CardBackend final : public backend::Backend {
 public:
  backend::Identity identity() const override { return {.name = "scratchpad"}; }

  absl::StatusOr<std::vector<uint64_t>> Enumerate() override {
    return std::vector{kCardBytes, kCardBytes};
  }

  absl::StatusOr<std::vector<std::shared_ptr<backend::Processor>>> Open(
      std::span<const int> ordinals,
      const backend::OpenOptions& /*options*/) override {
    std::vector<std::shared_ptr<backend::Processor>> cards;
    for (const int ordinal : ordinals)
      cards.push_back(std::make_shared<Card>(ordinal));
    return cards;
  }
};

}  // namespace

absl::Status Register() {
  return backend::Register(std::make_unique<CardBackend>());
}

}  // namespace scratchpad
