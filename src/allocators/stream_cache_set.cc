#include "allocators/stream_cache_set.h"

#include "core/copy_check.h"

namespace berth::internal {

std::pair<StreamCache&, std::unique_lock<SpinLock>> StreamCacheSet::Lock(
    Key key) {
  while (true) {
    std::unique_lock set_lock(mutex_);
    StreamCache* cache = FindInTable(key);
    const bool is_new = cache == nullptr;
    if (is_new && recycled_.empty()) {
      cache = &caches_.emplace_back();
    } else if (is_new) {
      cache = recycled_.back();
      recycled_.pop_back();
    }
    // Lock order puts the cache's mutex first, so unlock and recheck the table.
    set_lock.unlock();
    std::unique_lock lock(cache->mutex);
    if (is_new) {
      set_lock.lock();
      if (FindInTable(key) == nullptr) {
        table_.Insert(key, *cache);
      } else {
        recycled_.push_back(cache);
      }
    }
    if (cache->Has(key)) return {*cache, std::move(lock)};
  }
}

std::vector<StreamCache*> StreamCacheSet::All() const {
  const std::shared_lock lock(mutex_);
  std::vector<StreamCache*> caches;
  caches.reserve(caches_.size());
  for (StreamCache& cache : caches_) caches.push_back(&cache);
  return caches;
}

absl::InlinedVector<StreamCache*, StreamCacheSet::kThreadGroups>
StreamCacheSet::OfStream(Key key) const {
  const std::shared_lock lock(mutex_);
  absl::InlinedVector<StreamCache*, kThreadGroups> caches;
  for (key.group = 0; key.group < kThreadGroups; ++key.group) {
    if (StreamCache* cache = FindInTable(key)) caches.push_back(cache);
  }
  return caches;
}

StreamCache* StreamCacheSet::OfAddress(const void* pointer) const {
  const std::shared_lock lock(mutex_);
  const auto slab = slab_owners_.upper_bound(AddressOf(pointer));
  return slab != slab_owners_.end() ? slab->second : nullptr;
}

void StreamCacheSet::AddSlab(StreamCache& cache, View slab) {
  const std::lock_guard lock(mutex_);
  slab_owners_[AddressOf(slab.data()) + slab.bytes()] = &cache;
  cache.slab_cache.AddSlab(std::move(slab));
}

std::vector<View> StreamCacheSet::TakeIdleSlabs(StreamCache& cache) {
  std::vector<View> idle = cache.slab_cache.TakeIdleSlabs();
  for (const View& slab : idle) {
    const std::lock_guard lock(mutex_);
    slab_owners_.erase(AddressOf(slab.data()) + slab.bytes());
  }
  return idle;
}

void StreamCacheSet::RemoveKey(StreamCache& cache) {
  const std::lock_guard lock(mutex_);
  table_.Erase(cache);
}

void StreamCacheSet::Recycle(StreamCache& cache) {
  const std::lock_guard lock(mutex_);
  recycled_.push_back(&cache);
}

}  // namespace berth::internal
