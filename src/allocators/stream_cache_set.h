#ifndef BERTH_ALLOCATORS_STREAM_CACHE_SET_H_
#define BERTH_ALLOCATORS_STREAM_CACHE_SET_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/inlined_vector.h"
#include "allocators/slab_cache.h"
#include "allocators/stream_table.h"
#include "berth/stream_view.h"
#include "core/spin.h"

namespace berth::internal {

// An arena's slabs for one stream and one group of threads. The key changes
// only under both `mutex` and the StreamCacheSet's lock.
struct alignas(64) StreamCache : StreamTable::Entry {
  SpinLock mutex;
  // Whether the stream can capture a graph. Stored for the fast path.
  bool may_capture ABSL_GUARDED_BY(mutex) = false;
  SlabCache slab_cache ABSL_GUARDED_BY(mutex);
  // Unset once the cache is detached from its stream. The cache then serves no
  // more allocations, and is recycled when its last slab is released.
  std::optional<StreamView> stream ABSL_GUARDED_BY(mutex);
  // A fence after a detached stream's last work, set if the device could not be
  // asked to wait for that work. No slab is released until the fence completes.
  std::shared_ptr<Fence> last_work ABSL_GUARDED_BY(mutex);
  // Whether slabs were given back to the device, to free after `stream`'s work.
  bool returned_slabs ABSL_GUARDED_BY(mutex) = false;
};

// Owns an arena's StreamCaches, and finds them by stream or by address.
// Thread-safe. A cache lives as long as the set but may be recycled for another
// stream, so lock a cache that a lookup returns, and then recheck its key.
class StreamCacheSet {
 public:
  using Key = StreamTable::Key;

  // Threads that share a stream are spread over this many caches, so that they
  // do not contend for one lock.
  static constexpr uint32_t kThreadGroups = 8;

  // The cache for `key`, or null. Lock-free, so may miss while the set changes.
  StreamCache* Find(Key key) {
    std::atomic<StreamCache*>& last = last_used_[key.group].cache;
    StreamCache* cache = last.load(std::memory_order_acquire);
    if (cache != nullptr && cache->Has(key)) [[likely]]
      return cache;
    cache = FindInTable(key);
    last.store(cache, std::memory_order_release);
    return cache;
  }
  // Locks the cache for `key`, which is created if there is none.
  std::pair<StreamCache&, std::unique_lock<SpinLock>> Lock(Key key);
  std::vector<StreamCache*> All() const;
  // The caches of the stream in `key`, for every group of threads.
  absl::InlinedVector<StreamCache*, kThreadGroups> OfStream(Key key) const;
  // The only cache in which `pointer` can be live, or null.
  StreamCache* OfAddress(const void* pointer) const;

  void AddSlab(StreamCache& cache, View slab)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache.mutex);
  std::vector<View> TakeIdleSlabs(StreamCache& cache)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache.mutex);
  // Removes `cache` from the table, so that lookups by stream miss it.
  void RemoveKey(StreamCache& cache) ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache.mutex);
  // Lets another stream use a cache that has neither a key nor a slab.
  void Recycle(StreamCache& cache) ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache.mutex);

 private:
  struct alignas(64) LastUsed {
    std::atomic<StreamCache*> cache = nullptr;
  };

  StreamCache* FindInTable(Key key) const {
    return static_cast<StreamCache*>(table_.Find(key));
  }

  // Each thread group's last cache. Saves a hash lookup if the stream repeats.
  std::array<LastUsed, kThreadGroups> last_used_;
  StreamTable table_;
  // Guards changes to `table_`, and the members below. Taken after a cache's
  // mutex, never before.
  mutable std::shared_mutex mutex_;
  // A deque never moves its elements.
  mutable std::deque<StreamCache> caches_;
  std::vector<StreamCache*> recycled_;
  // The cache that owns each slab, keyed by the address at which the slab ends.
  absl::btree_map<uint64_t, StreamCache*> slab_owners_;
};

}  // namespace berth::internal

#endif  // BERTH_ALLOCATORS_STREAM_CACHE_SET_H_
