#ifndef BERTH_CORE_COUNT_SHARDS_H_
#define BERTH_CORE_COUNT_SHARDS_H_

#include <array>
#include <atomic>
#include <cstdint>

namespace berth::internal {

// Per-thread shards of a Block's two reference counts, each on its own cache
// line, as in Linux's percpu_ref. A reference may be added on one thread and
// dropped on another, so only the sum is meaningful, and zero cannot be
// detected until the shards are closed. Thread-safe.
class CountShards {
 public:
  enum Count : uint8_t { kUsers, kHolds };

  // Returns false, and counts nothing, once this thread's shard is closed.
  bool TryAdd(Count count, int64_t change) {
    std::atomic<int64_t>& own = shards_[ThisThreadsShard()].counts[count];
    return own.fetch_add(change, std::memory_order_acq_rel) < kClosed / 2;
  }

  // Closes every shard of that count, and returns their sum.
  int64_t Close(Count count) {
    int64_t sum = 0;
    for (Shard& shard : shards_) sum += shard.counts[count].exchange(kClosed);
    return sum;
  }

 private:
  static constexpr uint32_t kShards = 16;
  static constexpr int64_t kClosed = int64_t{1} << 62;

  struct alignas(64) Shard {
    std::array<std::atomic<int64_t>, 2> counts = {};
  };

  static uint32_t ThisThreadsShard() {
    static constinit std::atomic<uint32_t> threads = 0;
    thread_local constinit uint32_t shard = kShards;
    if (shard == kShards) [[unlikely]]
      shard = threads++ % kShards;
    return shard;
  }

  std::array<Shard, kShards> shards_;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_COUNT_SHARDS_H_
