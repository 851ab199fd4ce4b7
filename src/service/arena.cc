#include "berth/arena.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "core/fork.h"
#include "core/size.h"
#include "core/spin.h"
#include "core/status_macros.h"
#include "service/access.h"
#include "service/process_exit.h"
#include "service/runtime.h"
#include "service/shelf.h"

namespace berth {
namespace {

using internal::Fence;
using internal::RangeAllocator;
using internal::View;

// Threads that share a stream are spread over this many shelves, so that they
// do not queue for one lock.
constexpr uint32_t kThreadGroups = 8;

// CU_STREAM_LEGACY: like null, a name for the default stream.
constexpr uintptr_t kLegacyStream = 1;
// CU_STREAM_PER_THREAD: one handle for a different stream on each thread.
constexpr uintptr_t kPerThreadStream = 2;

uint32_t ThisThreadsGroup() {
  static std::atomic<uint32_t> threads = 0;
  thread_local const uint32_t group = threads++ % kThreadGroups;
  return group;
}

absl::Status CheckStream(StreamView stream) {
  if (reinterpret_cast<uintptr_t>(stream.handle()) != kPerThreadStream) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "an arena cannot use the per-thread default stream");
}

void Nap() { std::this_thread::sleep_for(std::chrono::microseconds(100)); }

}  // namespace

class Arena::Shelves final : public internal::Hoard {
 public:
  Shelves(Device device, std::shared_ptr<internal::Station> station,
          size_t slab_bytes)
      : device_(std::move(device)),
        station_(std::move(station)),
        ordinal_(station_ ? station_->processor().properties().ordinal : -1),
        slab_bytes_(slab_bytes) {}

  absl::StatusOr<void*> Allocate(size_t bytes, StreamView stream,
                                 size_t alignment) {
    if (Rack* rack = Recent(stream); rack != nullptr) {
      const std::lock_guard lock(rack->mutex);
      void* const pointer = IsFor(*rack, stream)
                                ? rack->shelf.Allocate(bytes, alignment)
                                : nullptr;
      if (pointer != nullptr) return pointer;
    }
    return AllocateSlowly(bytes, stream, alignment);
  }

  absl::Status Free(void* pointer, StreamView stream) {
    if (Rack* rack = Recent(stream); rack != nullptr) {
      const std::lock_guard lock(rack->mutex);
      if (IsFor(*rack, stream) && rack->shelf.Free(pointer)) {
        return absl::OkStatus();
      }
    }
    return FreeSlowly(pointer, stream);
  }

  // Whether `shelves` may be used, and if not, why.
  static bool Usable(const Shelves* shelves) {
    return shelves != nullptr && !shelves->birth_.forked();
  }
  static absl::Status WhyNot(const Shelves* shelves) {
    return shelves == nullptr
               ? absl::FailedPreconditionError("this Arena was moved from")
               : internal::ForkedError();
  }

  absl::Status Forget(StreamView stream);
  void GiveBack() override;
  // Lets go of every slab.
  void Close();

  uint64_t Sum(uint64_t (internal::Shelf::*figure)() const) const {
    uint64_t sum = 0;
    for (Rack* rack : Racks()) {
      const std::lock_guard lock(rack->mutex);
      sum += (rack->shelf.*figure)();
    }
    return sum;
  }

 private:
  // A shelf, and whose it is. Racks last as long as the arena.
  struct Rack {
    internal::SpinLock mutex;
    // Unset once the stream is forgotten.
    std::optional<StreamView> stream;
    uint32_t group = 0;
    // Slabs of its may be waiting for the stream on their way to the device.
    bool gave_back = false;
    internal::Shelf shelf;
  };
  struct Memo {
    uint64_t arena = 0;
    Rack* rack = nullptr;
  };

  // Where this thread remembers the rack that it last used for a stream.
  Memo& MemoFor(StreamView stream) const {
    thread_local std::array<Memo, 16> memos;
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const uint64_t key = reinterpret_cast<uintptr_t>(stream.handle()) + serial_;
    return memos[(key * kGoldenRatio >> 32) % memos.size()];
  }
  Rack* Recent(StreamView stream) const {
    const Memo& memo = MemoFor(stream);
    return memo.arena == serial_ ? memo.rack : nullptr;
  }

  // Every device's default stream has the same handle.
  bool IsFor(const Rack& rack, StreamView stream) const {
    return rack.stream == stream &&
           (reinterpret_cast<uintptr_t>(stream.handle()) > kLegacyStream ||
            OnThisDevice(*rack.stream).ordinal() ==
                OnThisDevice(stream).ordinal());
  }

  absl::StatusOr<void*> AllocateSlowly(size_t bytes, StreamView stream,
                                       size_t alignment);
  absl::Status FreeSlowly(void* pointer, StreamView stream);
  bool AwaitOwnSlabs(StreamView stream);
  void Await(StreamView stream) const;
  Rack& RackFor(StreamView stream);
  std::vector<Rack*> Racks() const;
  // Otherwise the stream is only a label.
  bool CanFollow(StreamView stream) const {
    return station_ != nullptr &&
           internal::CanFollow(station_->processor(), stream);
  }
  // A default stream is this device's, whichever is the caller's current one.
  StreamView OnThisDevice(StreamView stream) const {
    if (stream.ordinal() >= 0) return stream;
    return {stream.handle(), stream.backend(), ordinal_};
  }
  // Keeps `slabs` in use until the work now on `stream` has finished.
  absl::Status KeepForStream(std::optional<StreamView> stream,
                             const std::vector<View>& slabs);

  static inline std::atomic<uint64_t> last_serial = 0;

  const uint64_t serial_ = ++last_serial;
  const internal::Birth birth_;
  const Device device_;
  // Null if the device is invalid, and then no slab is ever leased.
  const std::shared_ptr<internal::Station> station_;
  const int ordinal_;
  const size_t slab_bytes_;
  // Taken before any rack's.
  mutable std::shared_mutex racks_mutex_;
  std::vector<std::unique_ptr<Rack>> racks_;
};

absl::StatusOr<void*> Arena::Shelves::AllocateSlowly(size_t bytes,
                                                     StreamView stream,
                                                     size_t alignment) {
  BERTH_RETURN_IF_ERROR(CheckStream(stream));
  const auto carve = [&](Rack& rack) -> void* {
    const std::lock_guard lock(rack.mutex);
    if (!IsFor(rack, stream)) return nullptr;
    if (void* pointer = rack.shelf.Allocate(bytes, alignment)) return pointer;
    rack.shelf.Collect();
    return rack.shelf.Allocate(bytes, alignment);
  };
  Rack& own = RackFor(stream);
  if (void* pointer = carve(own)) return pointer;

  // No lock is held meanwhile, because the device may ask for slabs back.
  const auto lease = [&](size_t size) {
    const size_t whole = internal::RoundUp(size, RangeAllocator::kQuantum);
    return device_
        .Allocate<std::byte>(std::max(size, whole), {.alignment = alignment})
        .Get();
  };
  auto slab = lease(std::max(bytes, slab_bytes_));
  if (absl::IsResourceExhausted(slab.status())) {
    for (Rack* other : Racks()) {
      if (void* pointer = carve(*other)) return pointer;
    }
    if (bytes < slab_bytes_) slab = lease(bytes);
  }
  if (absl::IsResourceExhausted(slab.status()) && AwaitOwnSlabs(stream)) {
    slab = lease(bytes);
  }
  BERTH_RETURN_IF_ERROR(slab.status());
  const std::lock_guard lock(own.mutex);
  own.shelf.AddSlab(ViewOf(*slab));
  return own.shelf.Allocate(bytes, alignment);
}

absl::Status Arena::Shelves::FreeSlowly(void* pointer, StreamView stream) {
  BERTH_RETURN_IF_ERROR(CheckStream(stream));
  const std::shared_lock racks_lock(racks_mutex_);
  for (const std::unique_ptr<Rack>& rack : racks_) {
    const std::lock_guard lock(rack->mutex);
    if (!rack->shelf.Owns(pointer)) continue;
    std::unique_ptr<Fence> fence;
    if (!IsFor(*rack, stream) && CanFollow(stream)) {
      BERTH_ASSIGN_OR_RETURN(
          fence, station_->processor().Capture(OnThisDevice(stream)));
    }
    if (fence == nullptr) {
      rack->shelf.Free(pointer);
    } else {
      rack->shelf.FreeAfter(pointer, std::move(fence));
    }
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("%p is not a live allocation of this arena", pointer));
}

absl::Status Arena::Shelves::Forget(StreamView stream) {
  for (Rack* rack : Racks()) {
    const std::lock_guard lock(rack->mutex);
    if (!IsFor(*rack, stream)) continue;
    BERTH_RETURN_IF_ERROR(KeepForStream(stream, rack->shelf.slabs()));
    rack->stream.reset();
    rack->shelf.Collect();
    rack->shelf.TakeIdleSlabs();
  }
  return absl::OkStatus();
}

void Arena::Shelves::GiveBack() {
  for (Rack* rack : Racks()) {
    const std::lock_guard lock(rack->mutex);
    rack->shelf.Collect();
    std::vector<View> idle = rack->shelf.TakeIdleSlabs();
    if (KeepForStream(rack->stream, idle).ok()) {
      rack->gave_back = rack->gave_back || !idle.empty();
    } else {
      for (View& slab : idle) rack->shelf.AddSlab(std::move(slab));
    }
  }
}

// It waits outside the lock, which the device's worker may want.
void Arena::Shelves::Close() {
  const internal::Instant start = internal::Clock::now();
  for (Rack* rack : Racks()) {
    std::unique_lock lock(rack->mutex);
    while (rack->shelf.Collect() && !internal::ExitCannotWaitLonger(start)) {
      lock.unlock();
      Nap();
      lock.lock();
    }
    const std::optional<StreamView> stream = std::exchange(rack->stream, {});
    rack->shelf.FreeAll();
    const std::vector<View> slabs = rack->shelf.TakeIdleSlabs();
    lock.unlock();
    if (!KeepForStream(stream, slabs).ok()) Await(*stream);
  }
}

// A refusal must not come from slabs that this very stream could have reused.
// Returns whether there were any to wait for.
bool Arena::Shelves::AwaitOwnSlabs(StreamView stream) {
  bool any = false;
  for (Rack* rack : Racks()) {
    const std::lock_guard lock(rack->mutex);
    if (IsFor(*rack, stream) && std::exchange(rack->gave_back, false))
      any = true;
  }
  if (any && CanFollow(stream)) Await(stream);
  return any;
}

void Arena::Shelves::Await(StreamView stream) const {
  const auto fence = station_->processor().Capture(OnThisDevice(stream));
  const internal::Instant start = internal::Clock::now();
  while (fence.ok() && *fence && !(*fence)->Passed().value_or(true) &&
         !internal::ExitCannotWaitLonger(start)) {
    Nap();
  }
}

Arena::Shelves::Rack& Arena::Shelves::RackFor(StreamView stream) {
  const uint32_t group = ThisThreadsGroup();
  const std::lock_guard racks_lock(racks_mutex_);
  Rack* found = nullptr;
  for (const std::unique_ptr<Rack>& rack : racks_) {
    const std::lock_guard lock(rack->mutex);
    if (IsFor(*rack, stream) && rack->group == group) {
      found = rack.get();
      break;
    }
    if (!rack->stream && rack->shelf.empty()) found = rack.get();
  }
  if (found == nullptr)
    found = racks_.emplace_back(std::make_unique<Rack>()).get();
  const std::lock_guard lock(found->mutex);
  found->stream = stream;
  found->group = group;
  MemoFor(stream) = {serial_, found};
  return *found;
}

std::vector<Arena::Shelves::Rack*> Arena::Shelves::Racks() const {
  const std::shared_lock lock(racks_mutex_);
  std::vector<Rack*> racks;
  racks.reserve(racks_.size());
  for (const std::unique_ptr<Rack>& rack : racks_) racks.push_back(rack.get());
  return racks;
}

absl::Status Arena::Shelves::KeepForStream(std::optional<StreamView> stream,
                                           const std::vector<View>& slabs) {
  if (!stream || !CanFollow(*stream) || slabs.empty()) return absl::OkStatus();
  return station_->KeepFor(OnThisDevice(*stream), slabs);
}

Arena::Arena(const Device& device, ArenaOptions options) {
  const std::shared_ptr<internal::Station> station =
      internal::Access::StationOf(device).value_or(nullptr);
  shelves_ = internal::LeakInChild(
      std::make_shared<Shelves>(device, station, options.slab_bytes));
  if (station != nullptr) station->AddHoard(shelves_);
}

Arena& Arena::operator=(Arena&& other) noexcept {
  Arena replaced(std::move(other));
  shelves_.swap(replaced.shelves_);
  return *this;
}

Arena::~Arena() {
  if (Shelves::Usable(shelves_.get())) shelves_->Close();
}

absl::StatusOr<void*> Arena::Allocate(size_t bytes, StreamView stream,
                                      size_t alignment) {
  if (!Shelves::Usable(shelves_.get())) return Shelves::WhyNot(shelves_.get());
  if (!std::has_single_bit(alignment)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the alignment is %d, and must be a power of two", alignment));
  }
  if (bytes == 0) return nullptr;
  return shelves_->Allocate(bytes, stream, alignment);
}

absl::Status Arena::Free(void* pointer, StreamView stream) {
  if (!Shelves::Usable(shelves_.get())) return Shelves::WhyNot(shelves_.get());
  return pointer == nullptr ? absl::OkStatus()
                            : shelves_->Free(pointer, stream);
}

absl::Status Arena::Forget(StreamView stream) {
  if (!Shelves::Usable(shelves_.get())) return Shelves::WhyNot(shelves_.get());
  return shelves_->Forget(stream);
}

void Arena::Trim() {
  if (Shelves::Usable(shelves_.get())) shelves_->GiveBack();
}

uint64_t Arena::allocated_bytes() const {
  return Shelves::Usable(shelves_.get())
             ? shelves_->Sum(&internal::Shelf::allocated_bytes)
             : 0;
}

uint64_t Arena::leased_bytes() const {
  return Shelves::Usable(shelves_.get())
             ? shelves_->Sum(&internal::Shelf::leased_bytes)
             : 0;
}

}  // namespace berth
