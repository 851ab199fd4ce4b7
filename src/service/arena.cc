#include "berth/arena.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "core/copy_check.h"
#include "core/errors.h"
#include "core/fork.h"
#include "core/leak.h"
#include "core/log.h"
#include "core/size.h"
#include "core/spin.h"
#include "core/status_macros.h"
#include "service/access.h"
#include "service/arena_access.h"
#include "service/await_fence.h"
#include "service/process_exit.h"
#include "service/runtime.h"
#include "service/shelf.h"
#include "service/stream_table.h"

namespace berth {
namespace {

using internal::Fence;
using internal::Nap;
using internal::RangeAllocator;
using internal::StreamTable;
using internal::View;

// Threads that share a stream are spread over this many shelves, so that they
// do not queue for one lock.
constexpr uint32_t kThreadGroups = 8;

// A shelf caches freed blocks only if its last lease left room on the device
// for this many more slabs. With less, tight packing matters more than speed.
constexpr uint64_t kSpareSlabsForCache = 4;

// CU_STREAM_LEGACY: like null, a name for the default stream.
constexpr uintptr_t kLegacyStream = 1;
// CU_STREAM_PER_THREAD: one handle for a different stream on each thread.
constexpr uintptr_t kPerThreadStream = 2;

uint32_t ThisThreadsGroup() {
  static std::atomic<uint32_t> threads = 0;
  // A constant initialiser needs no guard.
  thread_local uint32_t group = kThreadGroups;
  if (group == kThreadGroups) [[unlikely]] {
    group = threads++ % kThreadGroups;
  }
  return group;
}

absl::Status CheckStream(StreamView stream) {
  if (reinterpret_cast<uintptr_t>(stream.handle()) != kPerThreadStream) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "an arena cannot use the per-thread default stream");
}

[[gnu::cold]] absl::Status BadAlignment(size_t alignment) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "the alignment is %d, and must be a power of two", alignment));
}

[[gnu::cold]] absl::Status NotLive(const void* pointer) {
  return absl::InvalidArgumentError(
      absl::StrFormat("%p is not a live allocation of this arena", pointer));
}

uint64_t SlabEnd(const View& slab) {
  return internal::AddressOf(slab.data()) + slab.bytes();
}

}  // namespace

class Arena::Shelves final : public internal::Hoard {
 public:
  Shelves(Device device, std::shared_ptr<internal::Station> station,
          ArenaOptions options)
      : device_(std::move(device)),
        station_(std::move(station)),
        ordinal_(station_ ? station_->processor().properties().ordinal : -1),
        slab_bytes_(options.slab_bytes),
        tenant_(std::move(options.tenant)) {}

  absl::StatusOr<void*> Allocate(size_t bytes, const StreamView& stream,
                                 size_t alignment) {
    const Key key = KeyOf(stream, ThisThreadsGroup());
    if (Rack* rack = FindForThisThread(key); rack != nullptr) {
      const std::lock_guard lock(rack->mutex);
      if (rack->Has(key)) [[likely]] {
        if (rack->may_capture) BERTH_RETURN_IF_ERROR(CheckNotCapturing(stream));
        if (void* pointer = rack->shelf.Allocate(bytes, alignment)) [[likely]] {
          return pointer;
        }
      }
    }
    return AllocateSlowly(bytes, stream, alignment);
  }

  absl::Status Free(void* pointer, const StreamView& stream) {
    const Key key = KeyOf(stream, ThisThreadsGroup());
    if (Rack* rack = FindForThisThread(key); rack != nullptr) {
      const std::lock_guard lock(rack->mutex);
      if (rack->Has(key)) [[likely]] {
        if (rack->may_capture) BERTH_RETURN_IF_ERROR(CheckNotCapturing(stream));
        if (rack->shelf.Free(pointer)) [[likely]]
          return absl::OkStatus();
      }
    }
    return FreeSlowly(pointer, stream);
  }

  // Whether `shelves` may be used, and if not, why.
  static bool Usable(const Shelves* shelves) {
    return shelves != nullptr && !shelves->birth_.forked();
  }
  [[gnu::cold]] static absl::Status WhyNot(const Shelves* shelves) {
    return shelves == nullptr
               ? absl::FailedPreconditionError("this Arena was moved from")
               : internal::ForkedError();
  }

  // As in ArenaAccess.
  absl::Status FreeAfter(void* pointer, StreamView queue,
                         std::unique_ptr<Fence> fence);
  void AwaitEarlierFrees();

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
  using Key = StreamTable::Key;

  // A shelf, and whose it is. Racks last as long as the arena. The key changes
  // only under both this mutex and racks_mutex_.
  struct alignas(64) Rack : StreamTable::Entry {
    internal::SpinLock mutex;
    // MayCapture of the stream, which is too slow to work out for each call.
    bool may_capture = false;
    internal::Shelf shelf;
    // Unset once the stream is forgotten.
    std::optional<StreamView> stream;
    // Slabs of its may be waiting for the stream on their way to the device.
    bool gave_back = false;
  };
  using StreamRacks = absl::InlinedVector<Rack*, kThreadGroups>;

  // Every device's default stream has the same handle.
  Key KeyOf(const StreamView& stream, uint32_t group = 0) const {
    const auto handle = reinterpret_cast<uintptr_t>(stream.handle());
    return {handle, handle > kLegacyStream ? 0 : OnThisDevice(stream).ordinal(),
            group};
  }
  internal::PendingFrees::StreamId IdOf(StreamView stream) const {
    const Key key = KeyOf(stream);
    return {key.handle, key.ordinal};
  }
  bool IsFor(const Rack& rack, StreamView stream) const {
    return rack.stream && IdOf(*rack.stream) == IdOf(stream);
  }
  // Only a hint, unless racks_mutex_ is held.
  Rack* Find(Key key) const { return static_cast<Rack*>(table_.Find(key)); }
  // The same, but quicker for a thread that keeps to one stream.
  Rack* FindForThisThread(Key key) {
    std::atomic<Rack*>& last = last_used_[key.group].rack;
    Rack* rack = last.load(std::memory_order_acquire);
    if (rack != nullptr && rack->Has(key)) [[likely]]
      return rack;
    rack = Find(key);
    last.store(rack, std::memory_order_release);
    return rack;
  }

  [[gnu::cold]] absl::StatusOr<void*> AllocateSlowly(size_t bytes,
                                                     const StreamView& stream,
                                                     size_t alignment);
  absl::Status FreeSlowly(void* pointer, const StreamView& stream);
  bool AwaitOwnSlabs(StreamView stream);
  // False if the stream's work may still be running.
  bool Await(StreamView stream) const;
  // This thread's rack for `stream`, which is made if there is none.
  std::pair<Rack&, std::unique_lock<internal::SpinLock>> LockRackFor(
      StreamView stream);
  std::vector<Rack*> Racks() const;
  // Those of all groups of threads.
  StreamRacks RacksOf(StreamView stream) const;
  // The only rack in which `pointer` can be live, or null.
  Rack* RackAt(const void* pointer) const;

  // For these the rack's mutex is held.
  void AddSlab(Rack& rack, View slab);
  // Completes the frees whose fences have passed, and returns whether others
  // are left that are worth waiting for.
  bool Collect(Rack& rack) const;
  // Fails the device if one of those fences can no longer be queried.
  void ReportError(const Rack& rack) const;
  std::vector<View> TakeIdleSlabs(Rack& rack);
  // For a rack whose stream is forgotten. Once it has no slab, it is spare.
  void DropIdleSlabs(Rack& rack);

  // Otherwise the stream is only a label.
  bool CanFollow(StreamView stream) const {
    return station_ != nullptr &&
           internal::CanFollow(station_->processor(), stream);
  }
  // The legacy default stream cannot capture a graph.
  bool MayCapture(StreamView stream) const {
    return reinterpret_cast<uintptr_t>(stream.handle()) > kLegacyStream &&
           CanFollow(stream);
  }
  // A failed device replays no graph, and its memory can still be freed.
  [[gnu::noinline]] absl::Status CheckNotCapturing(
      const StreamView& stream) const {
    absl::Status status = station_->Ask(
        [&] { return station_->processor().CheckNotCapturing(stream); });
    return absl::IsDataLoss(status) ? absl::OkStatus() : status;
  }
  // A default stream is this device's, whichever is the caller's current one.
  StreamView OnThisDevice(StreamView stream) const {
    if (stream.ordinal() >= 0) return stream;
    return {stream.handle(), stream.backend(), ordinal_};
  }
  // Keeps `slabs` in use until the work now on `stream` has finished.
  absl::Status KeepForStream(std::optional<StreamView> stream,
                             const std::vector<View>& slabs);

  struct alignas(64) LastUsed {
    std::atomic<Rack*> rack = nullptr;
  };

  std::array<LastUsed, kThreadGroups> last_used_;
  const internal::Birth birth_;
  const Device device_;
  // Null if the device is invalid, and then no slab is ever leased.
  const std::shared_ptr<internal::Station> station_;
  const int ordinal_;
  const size_t slab_bytes_;
  const std::string tenant_;
  StreamTable table_;
  // Guards changes to the table, and what follows. Taken after a rack's.
  mutable std::shared_mutex racks_mutex_;
  // A deque never moves them.
  mutable std::deque<Rack> racks_;
  // Those with neither a stream nor a slab.
  std::vector<Rack*> spare_racks_;
  // By the address at which the slab ends.
  absl::btree_map<uint64_t, Rack*> slab_owners_;
};

absl::StatusOr<void*> Arena::Shelves::AllocateSlowly(size_t bytes,
                                                     const StreamView& stream,
                                                     size_t alignment) {
  BERTH_RETURN_IF_ERROR(CheckStream(stream));
  if (MayCapture(stream)) BERTH_RETURN_IF_ERROR(CheckNotCapturing(stream));
  if (const auto [own, lock] = LockRackFor(stream); !own.shelf.empty()) {
    if (void* pointer = own.shelf.Allocate(bytes, alignment)) return pointer;
    ReportError(own);
  }

  // No lock is held meanwhile, because the device may ask for slabs back.
  const auto lease = [&](size_t size) {
    const size_t whole = internal::RoundUp(size, RangeAllocator::kQuantum);
    return device_
        .Allocate<std::byte>(std::max(size, whole),
                             {.alignment = alignment, .tenant = tenant_})
        .Get();
  };
  auto slab = lease(std::max(bytes, slab_bytes_));
  if (absl::IsResourceExhausted(slab.status())) {
    for (Rack* rack : RacksOf(stream)) {
      const std::lock_guard lock(rack->mutex);
      if (!IsFor(*rack, stream)) continue;
      if (void* pointer = rack->shelf.Allocate(bytes, alignment))
        return pointer;
    }
    // A full device asks for idle slabs back, but a full quota does not.
    if (!tenant_.empty()) GiveBack();
    if (bytes < slab_bytes_ || !tenant_.empty()) slab = lease(bytes);
  }
  if (absl::IsResourceExhausted(slab.status()) && AwaitOwnSlabs(stream)) {
    slab = lease(bytes);
  }
  if (absl::IsResourceExhausted(slab.status())) {
    return internal::Annotate(
        slab.status(),
        absl::StrFormat(
            "the arena uses %d of the %d bytes in its slabs, and keeps slabs "
            "of %d (slab_bytes) apart for each stream and group of threads",
            Sum(&internal::Shelf::allocated_bytes),
            Sum(&internal::Shelf::leased_bytes), slab_bytes_));
  }
  BERTH_RETURN_IF_ERROR(slab.status());
  const uint64_t room =
      station_->Measure(/*for_placement=*/false).load.free_bytes;
  const auto [own, lock] = LockRackFor(stream);
  own.shelf.UseCache(room / kSpareSlabsForCache >= slab_bytes_);
  AddSlab(own, ViewOf(*slab));
  return own.shelf.Allocate(bytes, alignment);
}

absl::Status Arena::Shelves::FreeSlowly(void* pointer,
                                        const StreamView& stream) {
  BERTH_RETURN_IF_ERROR(CheckStream(stream));
  Rack* const rack = RackAt(pointer);
  if (rack == nullptr) return NotLive(pointer);
  const std::lock_guard lock(rack->mutex);
  if (!rack->shelf.Owns(pointer)) return NotLive(pointer);
  std::unique_ptr<Fence> fence;
  if (!IsFor(*rack, stream) && CanFollow(stream)) {
    BERTH_ASSIGN_OR_RETURN(fence,
                           station_->processor().Capture(OnThisDevice(stream)));
  } else if (MayCapture(stream)) {
    BERTH_RETURN_IF_ERROR(CheckNotCapturing(stream));
  }
  if (fence == nullptr) {
    rack->shelf.Free(pointer);
  } else {
    rack->shelf.FreeAfter(pointer, IdOf(stream), std::move(fence));
  }
  if (!rack->stream && rack->shelf.allocated_bytes() == 0) DropIdleSlabs(*rack);
  return absl::OkStatus();
}

absl::Status Arena::Shelves::FreeAfter(void* pointer, StreamView queue,
                                       std::unique_ptr<Fence> fence) {
  Rack* const rack = RackAt(pointer);
  if (rack == nullptr) return NotLive(pointer);
  const std::lock_guard lock(rack->mutex);
  if (!rack->shelf.Owns(pointer)) return NotLive(pointer);
  if (fence == nullptr) {
    rack->shelf.Free(pointer);
  } else {
    rack->shelf.FreeAfter(pointer, IdOf(queue), std::move(fence));
  }
  // Otherwise there would be an event for each free until the slabs are full.
  Collect(*rack);
  return absl::OkStatus();
}

void Arena::Shelves::AwaitEarlierFrees() {
  std::vector<std::pair<Rack*, uint64_t>> counts;
  for (Rack* rack : Racks()) {
    const std::lock_guard lock(rack->mutex);
    counts.emplace_back(rack, rack->shelf.pending().added());
  }
  for (const auto& [rack, count] : counts) {
    std::unique_lock lock(rack->mutex);
    while (Collect(*rack) && rack->shelf.pending().HasAnyOfFirst(count)) {
      lock.unlock();
      Nap();
      lock.lock();
    }
  }
}

absl::Status Arena::Shelves::Forget(StreamView stream) {
  for (Rack* rack : RacksOf(stream)) {
    const std::lock_guard lock(rack->mutex);
    if (!IsFor(*rack, stream)) continue;
    BERTH_RETURN_IF_ERROR(KeepForStream(stream, rack->shelf.slabs()));
    rack->stream.reset();
    rack->gave_back = false;
    {
      const std::lock_guard racks_lock(racks_mutex_);
      table_.Erase(*rack);
    }
    DropIdleSlabs(*rack);
  }
  return absl::OkStatus();
}

void Arena::Shelves::GiveBack() {
  for (Rack* rack : Racks()) {
    const std::lock_guard lock(rack->mutex);
    if (rack->shelf.empty()) continue;
    if (!rack->stream) {
      DropIdleSlabs(*rack);
      continue;
    }
    std::vector<View> idle = TakeIdleSlabs(*rack);
    if (KeepForStream(rack->stream, idle).ok()) {
      rack->gave_back = rack->gave_back || !idle.empty();
    } else {
      for (View& slab : idle) AddSlab(*rack, std::move(slab));
    }
  }
}

// It waits outside the lock, which the device's worker may want.
void Arena::Shelves::Close() {
  const internal::Instant start = internal::Clock::now();
  for (Rack* rack : Racks()) {
    std::unique_lock lock(rack->mutex);
    while (Collect(*rack) && !internal::ExitCannotWaitLonger(start)) {
      lock.unlock();
      Nap();
      lock.lock();
    }
    const std::optional<StreamView> stream = std::exchange(rack->stream, {});
    rack->shelf.FreeAll();
    std::vector<View> slabs = TakeIdleSlabs(*rack);
    // These have frees that are still pending.
    if (!rack->shelf.empty()) internal::LeakOnPurpose(rack->shelf.slabs());
    lock.unlock();
    const absl::Status kept = KeepForStream(stream, slabs);
    if (kept.ok() || Await(*stream)) continue;
    internal::Log(
        LogLevel::kWarning,
        absl::StrFormat("a destroyed arena's slabs stay allocated, because "
                        "their stream may still use them: %s",
                        kept.message()));
    internal::LeakOnPurpose(std::move(slabs));
  }
}

// A refusal must not come from slabs that this very stream could have reused.
// Returns whether there were any to wait for.
bool Arena::Shelves::AwaitOwnSlabs(StreamView stream) {
  bool any = false;
  for (Rack* rack : RacksOf(stream)) {
    const std::lock_guard lock(rack->mutex);
    if (IsFor(*rack, stream) && std::exchange(rack->gave_back, false))
      any = true;
  }
  if (any && CanFollow(stream)) Await(stream);
  return any;
}

bool Arena::Shelves::Await(StreamView stream) const {
  const auto fence = station_->processor().Capture(OnThisDevice(stream));
  if (!fence.ok()) return absl::IsDataLoss(fence.status());
  return *fence == nullptr || internal::AwaitFence(**fence);
}

std::pair<Arena::Shelves::Rack&, std::unique_lock<internal::SpinLock>>
Arena::Shelves::LockRackFor(StreamView stream) {
  const Key key = KeyOf(stream, ThisThreadsGroup());
  while (true) {
    std::unique_lock racks_lock(racks_mutex_);
    Rack* rack = Find(key);
    const bool is_new = rack == nullptr;
    if (is_new && spare_racks_.empty()) {
      rack = &racks_.emplace_back();
    } else if (is_new) {
      rack = spare_racks_.back();
      spare_racks_.pop_back();
    }
    // The rack's mutex comes first, and the table may change meanwhile.
    racks_lock.unlock();
    std::unique_lock lock(rack->mutex);
    if (is_new) {
      racks_lock.lock();
      if (Find(key) == nullptr) {
        table_.Insert(key, *rack);
      } else {
        spare_racks_.push_back(rack);
      }
    }
    if (!rack->Has(key)) continue;
    rack->stream = stream;
    rack->may_capture = MayCapture(stream);
    return {*rack, std::move(lock)};
  }
}

std::vector<Arena::Shelves::Rack*> Arena::Shelves::Racks() const {
  const std::shared_lock lock(racks_mutex_);
  std::vector<Rack*> racks;
  racks.reserve(racks_.size());
  for (Rack& rack : racks_) racks.push_back(&rack);
  return racks;
}

Arena::Shelves::StreamRacks Arena::Shelves::RacksOf(StreamView stream) const {
  const std::shared_lock lock(racks_mutex_);
  StreamRacks racks;
  for (uint32_t group = 0; group < kThreadGroups; ++group) {
    if (Rack* rack = Find(KeyOf(stream, group))) racks.push_back(rack);
  }
  return racks;
}

Arena::Shelves::Rack* Arena::Shelves::RackAt(const void* pointer) const {
  const std::shared_lock lock(racks_mutex_);
  const auto slab = slab_owners_.upper_bound(internal::AddressOf(pointer));
  return slab != slab_owners_.end() ? slab->second : nullptr;
}

void Arena::Shelves::AddSlab(Rack& rack, View slab) {
  const std::lock_guard lock(racks_mutex_);
  slab_owners_[SlabEnd(slab)] = &rack;
  rack.shelf.AddSlab(std::move(slab));
}

bool Arena::Shelves::Collect(Rack& rack) const {
  const bool any_left = rack.shelf.Collect();
  ReportError(rack);
  return any_left && rack.shelf.pending().error().ok();
}

void Arena::Shelves::ReportError(const Rack& rack) const {
  const absl::Status& error = rack.shelf.pending().error();
  if (error.ok() || station_->pool.failed()) return;
  station_->copy_address.Send(
      internal::message::Failed{station_->device(), error});
}

std::vector<View> Arena::Shelves::TakeIdleSlabs(Rack& rack) {
  Collect(rack);
  std::vector<View> idle = rack.shelf.TakeIdleSlabs();
  for (const View& slab : idle) {
    const std::lock_guard lock(racks_mutex_);
    slab_owners_.erase(SlabEnd(slab));
  }
  return idle;
}

void Arena::Shelves::DropIdleSlabs(Rack& rack) {
  TakeIdleSlabs(rack);
  if (!rack.shelf.empty()) return;
  const std::lock_guard lock(racks_mutex_);
  spare_racks_.push_back(&rack);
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
      std::make_shared<Shelves>(device, station, std::move(options)));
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
  // Not std::has_single_bit, which is a library call without -mpopcnt.
  if (alignment == 0 || (alignment & (alignment - 1)) != 0) {
    return BadAlignment(alignment);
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

absl::Status internal::ArenaAccess::FreeAfter(Arena& arena, void* pointer,
                                              StreamView queue,
                                              std::unique_ptr<Fence> fence) {
  Arena::Shelves* const shelves = arena.shelves_.get();
  if (!Arena::Shelves::Usable(shelves)) return Arena::Shelves::WhyNot(shelves);
  return shelves->FreeAfter(pointer, queue, std::move(fence));
}

void internal::ArenaAccess::AwaitEarlierFrees(Arena& arena) {
  if (Arena::Shelves::Usable(arena.shelves_.get()))
    arena.shelves_->AwaitEarlierFrees();
}

}  // namespace berth
