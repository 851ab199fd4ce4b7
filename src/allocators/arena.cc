#include "berth/arena.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "allocators/arena_access.h"
#include "allocators/stream_cache_set.h"
#include "backend/stream_observer.h"
#include "core/errors.h"
#include "core/fork.h"
#include "core/leak.h"
#include "core/log.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "service/access.h"
#include "service/await_fence.h"
#include "service/process_exit.h"

namespace berth {
namespace {

using internal::Fence;
using internal::RangeAllocator;
using internal::SlabCache;
using internal::SpinLockHolder;
using internal::StreamCache;
using internal::StreamCacheSet;
using internal::View;

// A stream caches freed blocks only if, after its last new slab, the device had
// room for this many more. Otherwise tight packing matters more than speed.
constexpr uint64_t kSpareSlabsForCache = 4;

// CU_STREAM_LEGACY: like null, a name for the default stream.
constexpr uintptr_t kLegacyStream = 1;

uint32_t GroupOfThisThread() {
  constexpr uint32_t kGroups = StreamCacheSet::kThreadGroups;
  static constinit std::atomic<uint32_t> threads = 0;
  // A constant initialiser needs no guard variable.
  thread_local uint32_t group = kGroups;
  if (group == kGroups) [[unlikely]] {
    group = threads++ % kGroups;
  }
  return group;
}

absl::Status CheckStream(StreamView stream) {
  if (reinterpret_cast<uintptr_t>(stream.handle()) !=
      internal::kPerThreadStream) {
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

void LeakSlabs(const StreamCache& cache, absl::string_view why)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache.mutex) {
  internal::Log(LogLevel::kWarning,
                absl::StrFormat("an arena's slabs stay allocated, because a "
                                "stream may still use them: %s",
                                why));
  internal::LeakOnPurpose(cache.slab_cache.slabs());
}

}  // namespace

// Allocates slabs from the device, and reuses their memory in stream order.
class Arena::State final : public internal::Reclaimable,
                           public internal::StreamObserver {
 public:
  State(Device device, std::shared_ptr<internal::DeviceHandle> handle,
        ArenaOptions options)
      : device_(std::move(device)),
        handle_(std::move(handle)),
        ordinal_(handle_ ? handle_->info.processor->properties().ordinal : -1),
        slab_bytes_(options.slab_bytes),
        tenant_(std::move(options.tenant)) {}

  static bool Usable(const State* state) {
    return state != nullptr && !state->fork_.forked();
  }
  [[gnu::cold]] static absl::Status WhyUnusable(const State* state) {
    return state == nullptr
               ? absl::FailedPreconditionError("this Arena was moved from")
               : internal::ForkedError();
  }

  absl::StatusOr<void*> Allocate(size_t bytes, const StreamView& stream,
                                 size_t alignment) {
    const Key key = KeyOf(stream, GroupOfThisThread());
    if (StreamCache* cache = caches_.Find(key); cache != nullptr) {
      const SpinLockHolder lock(cache->mutex);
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
    const Key key = KeyOf(stream, GroupOfThisThread());
    if (StreamCache* cache = caches_.Find(key); cache != nullptr) {
      const SpinLockHolder lock(cache->mutex);
      if (cache->Has(key)) [[likely]] {
        if (cache->may_capture)
          BERTH_RETURN_IF_ERROR(CheckNotCapturing(stream));
        if (cache->slab_cache.Free(pointer)) [[likely]]
          return absl::OkStatus();
      }
    }
    return FreeSlowly(pointer, stream);
  }

  absl::Status Forget(StreamView stream);
  void BeforeStreamIsDestroyed(void* handle) override;
  void ReleaseUnused() override;
  // Releases every slab, once no stream can be using it.
  void Close();

  // Adds up one of SlabCache's byte counts over all the caches.
  uint64_t Sum(uint64_t (SlabCache::*count)() const) const {
    uint64_t sum = 0;
    for (StreamCache* cache : caches_.All()) {
      const SpinLockHolder lock(cache->mutex);
      sum += (cache->slab_cache.*count)();
    }
    return sum;
  }

 private:
  friend struct internal::ArenaAccess;
  using Key = StreamCacheSet::Key;

  // Every device's default stream has the same handle, so a default stream's
  // key also includes the device's ordinal.
  Key KeyOf(const StreamView& stream, uint32_t group = 0) const {
    const auto handle = reinterpret_cast<uintptr_t>(stream.handle());
    return {handle, handle > kLegacyStream ? 0 : OnThisDevice(stream).ordinal(),
            group};
  }
  internal::PendingFrees::StreamId IdOf(StreamView stream) const {
    const Key key = KeyOf(stream);
    return {key.handle, key.ordinal};
  }
  bool IsFor(const StreamCache& cache, StreamView stream) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache.mutex) {
    return cache.stream && IdOf(*cache.stream) == IdOf(stream);
  }

  [[gnu::cold]] absl::StatusOr<void*> AllocateSlowly(size_t bytes,
                                                     const StreamView& stream,
                                                     size_t alignment);
  absl::Status FreeSlowly(void* pointer, const StreamView& stream);
  // If `stream`'s idle slabs were returned to the device, waits for `stream`,
  // so that the device can reuse them. Returns false if none were returned.
  bool AwaitReturnedSlabs(StreamView stream);
  // Locks this thread's cache for `stream`, which is created if there is none.
  std::pair<StreamCache&, std::unique_lock<internal::SpinLock>> LockCacheFor(
      StreamView stream);

  // Completes the frees whose fences have passed. Returns whether any frees are
  // left and their fences can still be queried.
  bool Collect(StreamCache& cache) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache.mutex);
  // Marks the device as failed if a pending free's fence cannot be queried.
  void ReportError(const StreamCache& cache) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache.mutex);
  std::vector<View> TakeIdleSlabs(StreamCache& cache)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache.mutex);
  // Frees the idle slabs of a cache with no stream, and recycles it if empty.
  void DropIdleSlabs(StreamCache& cache)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache.mutex);
  // Keeps the cache's slabs from being reused until the work now on its stream
  // has finished. Does not block.
  absl::Status FenceSlabs(StreamCache& cache)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache.mutex);
  // Separates the cache from its stream. Call FenceSlabs or LeakSlabs first.
  void Detach(StreamCache& cache) ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache.mutex);
  void DetachOrLeak(StreamCache& cache)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache.mutex);

  // False if `stream` is another back end's: it is then only a key for a cache.
  bool CanWaitFor(StreamView stream) const {
    return handle_ != nullptr &&
           internal::CanWaitFor(*handle_->info.processor, stream);
  }
  // The legacy default stream cannot capture a graph.
  bool MayCapture(StreamView stream) const {
    return reinterpret_cast<uintptr_t>(stream.handle()) > kLegacyStream &&
           CanWaitFor(stream);
  }
  // Returns OK on a failed device, where no graph runs and frees must succeed.
  [[gnu::noinline]] absl::Status CheckNotCapturing(
      const StreamView& stream) const {
    absl::Status status = handle_->CallDriver(
        [&] { return handle_->info.processor->CheckNotCapturing(stream); });
    return absl::IsDataLoss(status) ? absl::OkStatus() : status;
  }
  // If `stream` names no device, uses the arena's device, not the current one.
  StreamView OnThisDevice(StreamView stream) const {
    if (stream.ordinal() >= 0) return stream;
    return {stream.handle(), stream.backend(), ordinal_};
  }
  // A fence after the work now on `stream`, or null if the stream is idle.
  absl::StatusOr<std::unique_ptr<Fence>> RecordFence(StreamView stream) const {
    return internal::CallBackend(
        [&] { return handle_->info.processor->Capture(OnThisDevice(stream)); });
  }
  // Has the device hold `slabs` until the work now on `stream` has finished.
  absl::Status RecordUse(StreamView stream, const std::vector<View>& slabs) {
    if (!CanWaitFor(stream) || slabs.empty()) return absl::OkStatus();
    return handle_->RecordUse(OnThisDevice(stream), slabs);
  }

  const internal::ForkDetector fork_;
  const Device device_;
  // Null if the device is invalid, and then no slab is ever allocated.
  const std::shared_ptr<internal::DeviceHandle> handle_;
  const int ordinal_;
  const size_t slab_bytes_;
  const std::string tenant_;
  StreamCacheSet caches_;
};

absl::StatusOr<void*> Arena::State::AllocateSlowly(size_t bytes,
                                                   const StreamView& stream,
                                                   size_t alignment) {
  BERTH_RETURN_IF_ERROR(CheckStream(stream));
  if (MayCapture(stream)) BERTH_RETURN_IF_ERROR(CheckNotCapturing(stream));
  {
    const auto [own, lock] = LockCacheFor(stream);
    own.mutex.AssumeHeld();
    if (!own.slab_cache.empty()) {
      if (void* pointer = own.slab_cache.Allocate(bytes, alignment))
        return pointer;
      ReportError(own);
    }
  }

  // Allocate with no lock held, as the device may call ReleaseUnused meanwhile.
  const auto lease = [&](size_t size) {
    const size_t whole = internal::RoundUp(size, RangeAllocator::kQuantum);
    return device_
        .Allocate<std::byte>(std::max(size, whole),
                             {.alignment = alignment, .tenant = tenant_})
        .Get();
  };
  auto slab = lease(std::max(bytes, slab_bytes_));
  if (absl::IsResourceExhausted(slab.status())) {
    for (StreamCache* cache : caches_.OfStream(KeyOf(stream))) {
      const SpinLockHolder lock(cache->mutex);
      if (!IsFor(*cache, stream)) continue;
      if (void* pointer = cache->slab_cache.Allocate(bytes, alignment))
        return pointer;
    }
    // A full device reclaims idle slabs by itself, but a full quota does not.
    if (!tenant_.empty()) ReleaseUnused();
    if (bytes < slab_bytes_ || !tenant_.empty()) slab = lease(bytes);
  }
  if (absl::IsResourceExhausted(slab.status()) && AwaitReturnedSlabs(stream)) {
    slab = lease(bytes);
  }
  if (absl::IsResourceExhausted(slab.status())) {
    return internal::Annotate(
        slab.status(),
        absl::StrFormat(
            "the arena uses %d of the %d bytes in its slabs, and keeps slabs "
            "of %d (slab_bytes) apart for each stream and group of threads",
            Sum(&SlabCache::allocated_bytes), Sum(&SlabCache::leased_bytes),
            slab_bytes_));
  }
  BERTH_RETURN_IF_ERROR(slab.status());
  const uint64_t room =
      handle_->ReadLoad(/*count_dropped_as_free=*/false).load.free_bytes;
  const auto [own, lock] = LockCacheFor(stream);
  own.mutex.AssumeHeld();
  own.slab_cache.UseCache(room / kSpareSlabsForCache >= slab_bytes_);
  caches_.AddSlab(own, ViewOf(*slab));
  return own.slab_cache.Allocate(bytes, alignment);
}

absl::Status Arena::State::FreeSlowly(void* pointer, const StreamView& stream) {
  BERTH_RETURN_IF_ERROR(CheckStream(stream));
  StreamCache* const cache = caches_.OfAddress(pointer);
  if (cache == nullptr) return NotLive(pointer);
  const SpinLockHolder lock(cache->mutex);
  if (!cache->slab_cache.Owns(pointer)) return NotLive(pointer);
  std::unique_ptr<Fence> fence;
  if (!IsFor(*cache, stream) && CanWaitFor(stream)) {
    BERTH_ASSIGN_OR_RETURN(fence, RecordFence(stream));
  } else if (MayCapture(stream)) {
    BERTH_RETURN_IF_ERROR(CheckNotCapturing(stream));
  }
  cache->slab_cache.FreeAfter(pointer, IdOf(stream), std::move(fence));
  if (!cache->stream && cache->slab_cache.allocated_bytes() == 0)
    DropIdleSlabs(*cache);
  return absl::OkStatus();
}

absl::Status Arena::State::Forget(StreamView stream) {
  for (StreamCache* cache : caches_.OfStream(KeyOf(stream))) {
    const SpinLockHolder lock(cache->mutex);
    if (!IsFor(*cache, stream)) continue;
    BERTH_RETURN_IF_ERROR(FenceSlabs(*cache));
    Detach(*cache);
  }
  return absl::OkStatus();
}

void Arena::State::BeforeStreamIsDestroyed(void* handle) {
  if (fork_.forked()) return;
  const StreamView stream(handle, "");
  for (StreamCache* cache : caches_.OfStream(KeyOf(stream))) {
    const SpinLockHolder lock(cache->mutex);
    if (IsFor(*cache, stream)) DetachOrLeak(*cache);
  }
}

void Arena::State::ReleaseUnused() {
  bool recorded_use = false;
  for (StreamCache* cache : caches_.All()) {
    const SpinLockHolder lock(cache->mutex);
    if (cache->slab_cache.empty()) continue;
    if (!cache->stream) {
      DropIdleSlabs(*cache);
      continue;
    }
    std::vector<View> idle = TakeIdleSlabs(*cache);
    if (RecordUse(*cache->stream, idle).ok()) {
      cache->returned_slabs = cache->returned_slabs || !idle.empty();
      recorded_use = recorded_use || !idle.empty();
    } else {
      for (View& slab : idle) caches_.AddSlab(*cache, std::move(slab));
    }
  }
  // The caller may be about to refuse an allocation that needs those slabs.
  if (recorded_use) handle_->info.processor->AwaitIdleFence();
}

// Unlocks each cache while waiting, since ReleaseUnused may need the lock.
void Arena::State::Close() {
  const internal::Instant start = internal::Clock::now();
  for (StreamCache* cache : caches_.All()) {
    std::unique_lock lock(cache->mutex);
    cache->mutex.AssumeHeld();
    while (Collect(*cache) && !internal::ExitWaitTimedOut(start)) {
      lock.unlock();
      internal::SleepBetweenPolls();
      lock.lock();
    }
    if (cache->stream) DetachOrLeak(*cache);
    if (const std::shared_ptr<Fence> last_work = cache->last_work) {
      lock.unlock();
      internal::AwaitFence(*last_work);
      lock.lock();
    }
    cache->slab_cache.FreeAll();
    const std::vector<View> dropped_after_unlocking = TakeIdleSlabs(*cache);
    if (!cache->slab_cache.empty())
      LeakSlabs(*cache, "its work is not known to have finished");
    lock.unlock();
  }
}

bool Arena::State::AwaitReturnedSlabs(StreamView stream) {
  bool any = false;
  for (StreamCache* cache : caches_.OfStream(KeyOf(stream))) {
    const SpinLockHolder lock(cache->mutex);
    if (IsFor(*cache, stream) && std::exchange(cache->returned_slabs, false))
      any = true;
  }
  if (any && CanWaitFor(stream)) {
    const auto fence = RecordFence(stream);
    if (fence.ok() && *fence != nullptr) internal::AwaitFence(**fence);
  }
  return any;
}

std::pair<StreamCache&, std::unique_lock<internal::SpinLock>>
Arena::State::LockCacheFor(StreamView stream) {
  auto locked = caches_.Lock(KeyOf(stream, GroupOfThisThread()));
  locked.first.mutex.AssumeHeld();
  locked.first.stream = stream;
  locked.first.may_capture = MayCapture(stream);
  return locked;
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
  if (cache.last_work != nullptr &&
      !internal::HasStopped(internal::HasPassed(*cache.last_work))) {
    return {};
  }
  cache.last_work = nullptr;
  return caches_.TakeIdleSlabs(cache);
}

void Arena::State::DropIdleSlabs(StreamCache& cache) {
  TakeIdleSlabs(cache);
  if (cache.slab_cache.empty()) caches_.Recycle(cache);
}

absl::Status Arena::State::FenceSlabs(StreamCache& cache) {
  if (RecordUse(*cache.stream, cache.slab_cache.slabs()).ok())
    return absl::OkStatus();
  // RecordUse fails after shutdown, or if the device's queue is full. The cache
  // then stores a fence itself, unless the device has failed and runs no work.
  auto fence = RecordFence(*cache.stream);
  if (absl::IsDataLoss(fence.status())) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(cache.last_work, std::move(fence));
  return absl::OkStatus();
}

void Arena::State::Detach(StreamCache& cache) {
  cache.stream.reset();
  cache.returned_slabs = false;
  caches_.RemoveKey(cache);
  DropIdleSlabs(cache);
}

void Arena::State::DetachOrLeak(StreamCache& cache) {
  const absl::Status fenced = FenceSlabs(cache);
  if (!fenced.ok()) LeakSlabs(cache, fenced.message());
  Detach(cache);
}

Arena::Arena(const Device& device, ArenaOptions options) {
  const std::shared_ptr<internal::DeviceHandle> handle =
      internal::Access::HandleOf(device).value_or(nullptr);
  state_ = internal::LeakInChild(
      std::make_shared<State>(device, handle, std::move(options)));
  if (handle == nullptr) return;
  handle->reclaimables.Add(state_);
  internal::WeakList<internal::StreamObserver>::Get().Add(state_);
}

Arena& Arena::operator=(Arena&& other) noexcept {
  Arena replaced(std::move(other));
  state_.swap(replaced.state_);
  return *this;
}

Arena::~Arena() {
  if (State::Usable(state_.get())) state_->Close();
}

absl::StatusOr<void*> Arena::AllocateOn(size_t bytes, const StreamView& stream,
                                        size_t alignment) {
  if (!State::Usable(state_.get())) return State::WhyUnusable(state_.get());
  // Tests for a power of two. std::has_single_bit is slow without -mpopcnt.
  if (alignment == 0 || (alignment & (alignment - 1)) != 0) {
    return BadAlignment(alignment);
  }
  if (bytes == 0) return nullptr;
  return state_->Allocate(bytes, stream, alignment);
}

absl::Status Arena::FreeOn(void* pointer, const StreamView& stream) {
  if (!State::Usable(state_.get())) return State::WhyUnusable(state_.get());
  return pointer == nullptr ? absl::OkStatus() : state_->Free(pointer, stream);
}

absl::Status Arena::Forget(StreamView stream) {
  if (!State::Usable(state_.get())) return State::WhyUnusable(state_.get());
  return state_->Forget(stream);
}

void Arena::Trim() {
  if (State::Usable(state_.get())) state_->ReleaseUnused();
}

uint64_t Arena::allocated_bytes() const {
  return State::Usable(state_.get()) ? state_->Sum(&SlabCache::allocated_bytes)
                                     : 0;
}

uint64_t Arena::leased_bytes() const {
  return State::Usable(state_.get()) ? state_->Sum(&SlabCache::leased_bytes)
                                     : 0;
}

namespace internal {

const Device& ArenaAccess::DeviceOf(const Arena& arena) {
  return arena.state_->device_;
}

absl::Status ArenaAccess::FreeAfter(Arena& arena, void* pointer,
                                    StreamView queue,
                                    std::unique_ptr<Fence> fence) {
  Arena::State* const state = arena.state_.get();
  if (!Arena::State::Usable(state)) return Arena::State::WhyUnusable(state);
  StreamCache* const cache = state->caches_.OfAddress(pointer);
  if (cache == nullptr) return NotLive(pointer);
  const SpinLockHolder lock(cache->mutex);
  if (!cache->slab_cache.Owns(pointer)) return NotLive(pointer);
  cache->slab_cache.FreeAfter(pointer, state->IdOf(queue), std::move(fence));
  // Finish earlier frees now, or their events pile up until the slabs are full.
  state->Collect(*cache);
  return absl::OkStatus();
}

void ArenaAccess::AwaitEarlierFrees(Arena& arena) {
  Arena::State* const state = arena.state_.get();
  if (!Arena::State::Usable(state)) return;
  std::vector<std::pair<StreamCache*, uint64_t>> counts;
  for (StreamCache* cache : state->caches_.All()) {
    const SpinLockHolder lock(cache->mutex);
    counts.emplace_back(cache, cache->slab_cache.pending().added());
  }
  for (const auto& [cache, count] : counts) {
    std::unique_lock lock(cache->mutex);
    cache->mutex.AssumeHeld();
    while (state->Collect(*cache) &&
           cache->slab_cache.pending().HasAnyOfFirst(count)) {
      lock.unlock();
      SleepBetweenPolls();
      lock.lock();
    }
  }
}

}  // namespace internal
}  // namespace berth
