#ifndef BERTH_ALLOCATORS_STREAM_TABLE_H_
#define BERTH_ALLOCATORS_STREAM_TABLE_H_

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

namespace berth::internal {

// A hash table from (stream, thread group) to a caller-owned entry, with
// lock-free lookups. Even an erased entry must live as long as the table,
// because a concurrent Find may still be reading the entry.
class StreamTable {
 public:
  struct Key {
    uintptr_t handle = 0;
    // Distinguishes the devices' default streams, which share one handle.
    int32_t ordinal = 0;
    uint32_t group = 0;
  };

  class Entry {
   public:
    // False for every key while the entry is not in a table.
    bool Has(Key key) const {
      return handle_.load(std::memory_order_relaxed) == key.handle &&
             ordinal_and_group_.load(std::memory_order_relaxed) ==
                 OrdinalAndGroup(key);
    }

   private:
    friend class StreamTable;

    std::atomic<uintptr_t> handle_ = 0;
    std::atomic<uint64_t> ordinal_and_group_ = kNoKey;
    std::atomic<Entry*> next_ = nullptr;
  };

  StreamTable() { Grow(); }

  // Thread-safe. During an Insert or an Erase it may miss an entry, or return
  // an entry that is being erased.
  Entry* Find(Key key) const {
    Entry* entry = BucketOf(key.handle, OrdinalAndGroup(key))
                       .load(std::memory_order_acquire);
    while (entry != nullptr && !entry->Has(key)) {
      entry = entry->next_.load(std::memory_order_acquire);
    }
    return entry;
  }

  // The caller serialises Insert and Erase. `key` must be absent.
  void Insert(Key key, Entry& entry);
  // `entry` must be present.
  void Erase(Entry& entry);

 private:
  using Link = std::atomic<Entry*>;

  static constexpr uint64_t kNoKey = ~uint64_t{0};

  static uint64_t OrdinalAndGroup(Key key) {
    return uint64_t{static_cast<uint32_t>(key.ordinal)} << 32 | key.group;
  }
  Link& BucketOf(uintptr_t handle, uint64_t ordinal_and_group) const {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    uint64_t hash = (handle + ordinal_and_group) * kGoldenRatio;
    // With one multiplication, handles at some strides fill only a few buckets.
    hash = std::rotl(hash, 32) * kGoldenRatio;
    // Load the mask before the array, so that the mask never exceeds the array.
    const size_t mask = mask_.load(std::memory_order_acquire);
    return buckets_.load(std::memory_order_acquire)[hash >> 32 & mask];
  }
  void AddToBucket(Entry& entry);
  void Grow();

  std::atomic<size_t> mask_ = 0;
  std::atomic<Link*> buckets_ = nullptr;
  size_t size_ = 0;
  // Bucket arrays. The last is current; a Find may still be reading an old one.
  std::deque<std::vector<Link>> arrays_;
};

}  // namespace berth::internal

#endif  // BERTH_ALLOCATORS_STREAM_TABLE_H_
