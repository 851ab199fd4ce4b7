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
#include "allocators/arena_access.h"
#include "allocators/slab_cache.h"
#include "allocators/stream_table.h"
#include "core/copy_check.h"
#include "core/errors.h"
#include "core/fork.h"
#include "core/leak.h"
#include "core/log.h"
#include "core/size.h"
#include "core/spin.h"
#include "core/status_macros.h"
#include "service/access.h"
#include "service/await_fence.h"
#include "service/process_exit.h"
#include "service/runtime.h"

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

class Arena::State final : public internal::Reclaimable {
 public:
  State(Device device, std::shared_ptr<internal::DeviceHandle> handle,
        ArenaOptions options)
      : device_(std::move(device)),
        handle_(std::move(handle)),
        ordinal_(handle_ ? handle_->info.processor->properties().ordinal : -1),
        slab_bytes_(options.slab_bytes),
        tenant_(std::move(options.tenant)) {}

  absl::StatusOr<void*> Allocate(size_t bytes, const StreamView& stream,
                                 size_t alignment) {
    const Key key = KeyOf(stream, ThisThreadsGroup());
    if (StreamCache* cache = FindForThisThread(key); cache != nullptr) {
      const std::lock_guard lock(cache->mutex);
      if (cache->Has(key)) [[likely]] {
        if (cache->may_capture)
          BERTH_RETURN_IF_ERROR(CheckNotCapturing(stream));
        if (void* pointer = cache->slab_cache.Allocate(bytes, alignment))
            [[likely]] {
          return pointer;
        }
      }
    }
    return AllocateSlowly(bytes, stream, alignment);
  }

  absl::Status Free(void* pointer, const StreamView& stream) {
    const Key key = KeyOf(stream, ThisThreadsGroup());
    if (StreamCache* cache = FindForThisThread(key); cache != nullptr) {
      const std::lock_guard lock(cache->mutex);
      if (cache->Has(key)) [[likely]] {
        if (cache->may_capture)
          BERTH_RETURN_IF_ERROR(CheckNotCapturing(stream));
        if (cache->slab_cache.Free(pointer)) [[likely]]
          return absl::OkStatus();
      }
    }
    return FreeSlowly(pointer, stream);
  }

  // Whether `state` may be used, and if not, why.
  static bool Usable(const State* state) {
    return state != nullptr && !state->fork_.forked();
  }
  [[gnu::cold]] static absl::Status WhyNot(const State* state) {
    return state == nullptr
               ? absl::FailedPreconditionError("this Arena was moved from")
               : internal::ForkedError();
  }

  // As in ArenaAccess.
  absl::Status FreeAfter(void* pointer, StreamView queue,
                         std::unique_ptr<Fence> fence);
  void AwaitEarlierFrees();

  absl::Status Forget(StreamView stream);
  void ReleaseUnused() override;
  // Lets go of every slab.
  void Close();

  uint64_t Sum(uint64_t (internal::SlabCache::*figure)() const) const {
    uint64_t sum = 0;
    for (StreamCache* cache : Caches()) {
      const std::lock_guard lock(cache->mutex);
      sum += (cache->slab_cache.*figure)();
    }
    return sum;
  }

 private:
  using Key = StreamTable::Key;

  // A shelf, and whose it is. Racks last as long as the arena. The key changes
  // only under both this mutex and caches_mutex_.
  struct alignas(64) StreamCache : StreamTable::Entry {
    internal::SpinLock mutex;
    // MayCapture of the stream, which is too slow to work out for each call.
    bool may_capture = false;
    internal::SlabCache slab_cache;
    // Unset once the stream is forgotten.
    std::optional<StreamView> stream;
    // Slabs of its may be waiting for the stream on their way to the device.
    bool gave_back = false;
  };
  using StreamCaches = absl::InlinedVector<StreamCache*, kThreadGroups>;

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
  bool IsFor(const StreamCache& cache, StreamView stream) const {
    return cache.stream && IdOf(*cache.stream) == IdOf(stream);
  }
  // Only a hint, unless caches_mutex_ is held.
  StreamCache* Find(Key key) const {
    return static_cast<StreamCache*>(table_.Find(key));
  }
  // The same, but quicker for a thread that keeps to one stream.
  StreamCache* FindForThisThread(Key key) {
    std::atomic<StreamCache*>& last = last_used_[key.group].cache;
    StreamCache* cache = last.load(std::memory_order_acquire);
    if (cache != nullptr && cache->Has(key)) [[likely]]
      return cache;
    cache = Find(key);
    last.store(cache, std::memory_order_release);
    return cache;
  }

  [[gnu::cold]] absl::StatusOr<void*> AllocateSlowly(size_t bytes,
                                                     const StreamView& stream,
                                                     size_t alignment);
  absl::Status FreeSlowly(void* pointer, const StreamView& stream);
  bool AwaitOwnSlabs(StreamView stream);
  // False if the stream's work may still be running.
  bool Await(StreamView stream) const;
  // This thread's rack for `stream`, which is made if there is none.
  std::pair<StreamCache&, std::unique_lock<internal::SpinLock>> LockCacheFor(
      StreamView stream);
  std::vector<StreamCache*> Caches() const;
  // Those of all groups of threads.
  StreamCaches CachesOf(StreamView stream) const;
  // The only rack in which `pointer` can be live, or null.
  StreamCache* CacheAt(const void* pointer) const;

  // For these the rack's mutex is held.
  void AddSlab(StreamCache& cache, View slab);
  // Completes the frees whose fences have passed, and returns whether others
  // are left that are worth waiting for.
  bool Collect(StreamCache& cache) const;
  // Fails the device if one of those fences can no longer be queried.
  void ReportError(const StreamCache& cache) const;
  std::vector<View> TakeIdleSlabs(StreamCache& cache);
  // For a rack whose stream is forgotten. Once it has no slab, it is spare.
  void DropIdleSlabs(StreamCache& cache);

  // Otherwise the stream is only a label.
  bool CanFollow(StreamView stream) const {
    return handle_ != nullptr &&
           internal::CanFollow(*handle_->info.processor, stream);
  }
  // The legacy default stream cannot capture a graph.
  bool MayCapture(StreamView stream) const {
    return reinterpret_cast<uintptr_t>(stream.handle()) > kLegacyStream &&
           CanFollow(stream);
  }
  // A failed device replays no graph, and its memory can still be freed.
  [[gnu::noinline]] absl::Status CheckNotCapturing(
      const StreamView& stream) const {
    absl::Status status = handle_->CallDriver(
        [&] { return handle_->info.processor->CheckNotCapturing(stream); });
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
    std::atomic<StreamCache*> cache = nullptr;
  };

  std::array<LastUsed, kThreadGroups> last_used_;
  const internal::ForkDetector fork_;
  const Device device_;
  // Null if the device is invalid, and then no slab is ever leased.
  const std::shared_ptr<internal::DeviceHandle> handle_;
  const int ordinal_;
  const size_t slab_bytes_;
  const std::string tenant_;
  StreamTable table_;
  // Guards changes to the table, and what follows. Taken after a rack's.
  mutable std::shared_mutex caches_mutex_;
  // A deque never moves them.
  mutable std::deque<StreamCache> caches_;
  // Those with neither a stream nor a slab.
  std::vector<StreamCache*> spare_caches_;
  // By the address at which the slab ends.
  absl::btree_map<uint64_t, StreamCache*> slab_owners_;
};

absl::StatusOr<void*> Arena::State::AllocateSlowly(size_t bytes,
                                                   const StreamView& stream,
                                                   size_t alignment) {
  BERTH_RETURN_IF_ERROR(CheckStream(stream));
  if (MayCapture(stream)) BERTH_RETURN_IF_ERROR(CheckNotCapturing(stream));
  if (const auto [own, lock] = LockCacheFor(stream); !own.slab_cache.empty()) {
    if (void* pointer = own.slab_cache.Allocate(bytes, alignment))
      return pointer;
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
    for (StreamCache* cache : CachesOf(stream)) {
      const std::lock_guard lock(cache->mutex);
      if (!IsFor(*cache, stream)) continue;
      if (void* pointer = cache->slab_cache.Allocate(bytes, alignment))
        return pointer;
    }
    // A full device asks for idle slabs back, but a full quota does not.
    if (!tenant_.empty()) ReleaseUnused();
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
            Sum(&internal::SlabCache::allocated_bytes),
            Sum(&internal::SlabCache::leased_bytes), slab_bytes_));
  }
  BERTH_RETURN_IF_ERROR(slab.status());
  const uint64_t room =
      handle_->ReadLoad(/*count_dropped_as_free=*/false).load.free_bytes;
  const auto [own, lock] = LockCacheFor(stream);
  own.slab_cache.UseCache(room / kSpareSlabsForCache >= slab_bytes_);
  AddSlab(own, ViewOf(*slab));
  return own.slab_cache.Allocate(bytes, alignment);
}

absl::Status Arena::State::FreeSlowly(void* pointer, const StreamView& stream) {
  BERTH_RETURN_IF_ERROR(CheckStream(stream));
  StreamCache* const cache = CacheAt(pointer);
  if (cache == nullptr) return NotLive(pointer);
  const std::lock_guard lock(cache->mutex);
  if (!cache->slab_cache.Owns(pointer)) return NotLive(pointer);
  std::unique_ptr<Fence> fence;
  if (!IsFor(*cache, stream) && CanFollow(stream)) {
    BERTH_ASSIGN_OR_RETURN(
        fence, handle_->info.processor->Capture(OnThisDevice(stream)));
  } else if (MayCapture(stream)) {
    BERTH_RETURN_IF_ERROR(CheckNotCapturing(stream));
  }
  if (fence == nullptr) {
    cache->slab_cache.Free(pointer);
  } else {
    cache->slab_cache.FreeAfter(pointer, IdOf(stream), std::move(fence));
  }
  if (!cache->stream && cache->slab_cache.allocated_bytes() == 0)
    DropIdleSlabs(*cache);
  return absl::OkStatus();
}

absl::Status Arena::State::FreeAfter(void* pointer, StreamView queue,
                                     std::unique_ptr<Fence> fence) {
  StreamCache* const cache = CacheAt(pointer);
  if (cache == nullptr) return NotLive(pointer);
  const std::lock_guard lock(cache->mutex);
  if (!cache->slab_cache.Owns(pointer)) return NotLive(pointer);
  if (fence == nullptr) {
    cache->slab_cache.Free(pointer);
  } else {
    cache->slab_cache.FreeAfter(pointer, IdOf(queue), std::move(fence));
  }
  // Otherwise there would be an event for each free until the slabs are full.
  Collect(*cache);
  return absl::OkStatus();
}

void Arena::State::AwaitEarlierFrees() {
  std::vector<std::pair<StreamCache*, uint64_t>> counts;
  for (StreamCache* cache : Caches()) {
    const std::lock_guard lock(cache->mutex);
    counts.emplace_back(cache, cache->slab_cache.pending().added());
  }
  for (const auto& [cache, count] : counts) {
    std::unique_lock lock(cache->mutex);
    while (Collect(*cache) &&
           cache->slab_cache.pending().HasAnyOfFirst(count)) {
      lock.unlock();
      Nap();
      lock.lock();
    }
  }
}

absl::Status Arena::State::Forget(StreamView stream) {
  for (StreamCache* cache : CachesOf(stream)) {
    const std::lock_guard lock(cache->mutex);
    if (!IsFor(*cache, stream)) continue;
    BERTH_RETURN_IF_ERROR(KeepForStream(stream, cache->slab_cache.slabs()));
    cache->stream.reset();
    cache->gave_back = false;
    {
      const std::lock_guard caches_lock(caches_mutex_);
      table_.Erase(*cache);
    }
    DropIdleSlabs(*cache);
  }
  return absl::OkStatus();
}

void Arena::State::ReleaseUnused() {
  for (StreamCache* cache : Caches()) {
    const std::lock_guard lock(cache->mutex);
    if (cache->slab_cache.empty()) continue;
    if (!cache->stream) {
      DropIdleSlabs(*cache);
      continue;
    }
    std::vector<View> idle = TakeIdleSlabs(*cache);
    if (KeepForStream(cache->stream, idle).ok()) {
      cache->gave_back = cache->gave_back || !idle.empty();
    } else {
      for (View& slab : idle) AddSlab(*cache, std::move(slab));
    }
  }
}

// It waits outside the lock, which the device's worker may want.
void Arena::State::Close() {
  const internal::Instant start = internal::Clock::now();
  for (StreamCache* cache : Caches()) {
    std::unique_lock lock(cache->mutex);
    while (Collect(*cache) && !internal::ExitWaitTimedOut(start)) {
      lock.unlock();
      Nap();
      lock.lock();
    }
    const std::optional<StreamView> stream = std::exchange(cache->stream, {});
    cache->slab_cache.FreeAll();
    std::vector<View> slabs = TakeIdleSlabs(*cache);
    // These have frees that are still pending.
    if (!cache->slab_cache.empty())
      internal::LeakOnPurpose(cache->slab_cache.slabs());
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
bool Arena::State::AwaitOwnSlabs(StreamView stream) {
  bool any = false;
  for (StreamCache* cache : CachesOf(stream)) {
    const std::lock_guard lock(cache->mutex);
    if (IsFor(*cache, stream) && std::exchange(cache->gave_back, false))
      any = true;
  }
  if (any && CanFollow(stream)) Await(stream);
  return any;
}

bool Arena::State::Await(StreamView stream) const {
  const auto fence = handle_->info.processor->Capture(OnThisDevice(stream));
  if (!fence.ok()) return absl::IsDataLoss(fence.status());
  return *fence == nullptr || internal::AwaitFence(**fence);
}

std::pair<Arena::State::StreamCache&, std::unique_lock<internal::SpinLock>>
Arena::State::LockCacheFor(StreamView stream) {
  const Key key = KeyOf(stream, ThisThreadsGroup());
  while (true) {
    std::unique_lock caches_lock(caches_mutex_);
    StreamCache* cache = Find(key);
    const bool is_new = cache == nullptr;
    if (is_new && spare_caches_.empty()) {
      cache = &caches_.emplace_back();
    } else if (is_new) {
      cache = spare_caches_.back();
      spare_caches_.pop_back();
    }
    // The rack's mutex comes first, and the table may change meanwhile.
    caches_lock.unlock();
    std::unique_lock lock(cache->mutex);
    if (is_new) {
      caches_lock.lock();
      if (Find(key) == nullptr) {
        table_.Insert(key, *cache);
      } else {
        spare_caches_.push_back(cache);
      }
    }
    if (!cache->Has(key)) continue;
    cache->stream = stream;
    cache->may_capture = MayCapture(stream);
    return {*cache, std::move(lock)};
  }
}

std::vector<Arena::State::StreamCache*> Arena::State::Caches() const {
  const std::shared_lock lock(caches_mutex_);
  std::vector<StreamCache*> caches;
  caches.reserve(caches_.size());
  for (StreamCache& cache : caches_) caches.push_back(&cache);
  return caches;
}

Arena::State::StreamCaches Arena::State::CachesOf(StreamView stream) const {
  const std::shared_lock lock(caches_mutex_);
  StreamCaches caches;
  for (uint32_t group = 0; group < kThreadGroups; ++group) {
    if (StreamCache* cache = Find(KeyOf(stream, group)))
      caches.push_back(cache);
  }
  return caches;
}

Arena::State::StreamCache* Arena::State::CacheAt(const void* pointer) const {
  const std::shared_lock lock(caches_mutex_);
  const auto slab = slab_owners_.upper_bound(internal::AddressOf(pointer));
  return slab != slab_owners_.end() ? slab->second : nullptr;
}

void Arena::State::AddSlab(StreamCache& cache, View slab) {
  const std::lock_guard lock(caches_mutex_);
  slab_owners_[SlabEnd(slab)] = &cache;
  cache.slab_cache.AddSlab(std::move(slab));
}

bool Arena::State::Collect(StreamCache& cache) const {
  const bool any_left = cache.slab_cache.Collect();
  ReportError(cache);
  return any_left && cache.slab_cache.pending().error().ok();
}

void Arena::State::ReportError(const StreamCache& cache) const {
  const absl::Status& error = cache.slab_cache.pending().error();
  if (error.ok() || handle_->health.failed()) return;
  handle_->inbox.Send(internal::message::Failed{handle_->info.index, error});
}

std::vector<View> Arena::State::TakeIdleSlabs(StreamCache& cache) {
  Collect(cache);
  std::vector<View> idle = cache.slab_cache.TakeIdleSlabs();
  for (const View& slab : idle) {
    const std::lock_guard lock(caches_mutex_);
    slab_owners_.erase(SlabEnd(slab));
  }
  return idle;
}

void Arena::State::DropIdleSlabs(StreamCache& cache) {
  TakeIdleSlabs(cache);
  if (!cache.slab_cache.empty()) return;
  const std::lock_guard lock(caches_mutex_);
  spare_caches_.push_back(&cache);
}

absl::Status Arena::State::KeepForStream(std::optional<StreamView> stream,
                                         const std::vector<View>& slabs) {
  if (!stream || !CanFollow(*stream) || slabs.empty()) return absl::OkStatus();
  return handle_->RecordUse(OnThisDevice(*stream), slabs);
}

Arena::Arena(const Device& device, ArenaOptions options) {
  const std::shared_ptr<internal::DeviceHandle> handle =
      internal::Access::HandleOf(device).value_or(nullptr);
  state_ = internal::LeakInChild(
      std::make_shared<State>(device, handle, std::move(options)));
  if (handle != nullptr) handle->reclaimables.Add(state_);
}

Arena& Arena::operator=(Arena&& other) noexcept {
  Arena replaced(std::move(other));
  state_.swap(replaced.state_);
  return *this;
}

Arena::~Arena() {
  if (State::Usable(state_.get())) state_->Close();
}

absl::StatusOr<void*> Arena::Allocate(size_t bytes, StreamView stream,
                                      size_t alignment) {
  if (!State::Usable(state_.get())) return State::WhyNot(state_.get());
  // Not std::has_single_bit, which is a library call without -mpopcnt.
  if (alignment == 0 || (alignment & (alignment - 1)) != 0) {
    return BadAlignment(alignment);
  }
  if (bytes == 0) return nullptr;
  return state_->Allocate(bytes, stream, alignment);
}

absl::Status Arena::Free(void* pointer, StreamView stream) {
  if (!State::Usable(state_.get())) return State::WhyNot(state_.get());
  return pointer == nullptr ? absl::OkStatus() : state_->Free(pointer, stream);
}

absl::Status Arena::Forget(StreamView stream) {
  if (!State::Usable(state_.get())) return State::WhyNot(state_.get());
  return state_->Forget(stream);
}

void Arena::Trim() {
  if (State::Usable(state_.get())) state_->ReleaseUnused();
}

uint64_t Arena::allocated_bytes() const {
  return State::Usable(state_.get())
             ? state_->Sum(&internal::SlabCache::allocated_bytes)
             : 0;
}

uint64_t Arena::leased_bytes() const {
  return State::Usable(state_.get())
             ? state_->Sum(&internal::SlabCache::leased_bytes)
             : 0;
}

absl::Status internal::ArenaAccess::FreeAfter(Arena& arena, void* pointer,
                                              StreamView queue,
                                              std::unique_ptr<Fence> fence) {
  Arena::State* const state = arena.state_.get();
  if (!Arena::State::Usable(state)) return Arena::State::WhyNot(state);
  return state->FreeAfter(pointer, queue, std::move(fence));
}

void internal::ArenaAccess::AwaitEarlierFrees(Arena& arena) {
  if (Arena::State::Usable(arena.state_.get()))
    arena.state_->AwaitEarlierFrees();
}

}  // namespace berth
