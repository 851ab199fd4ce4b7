// Statistics that are cheap to update, and that any thread may read.

#ifndef BERTH_CORE_COUNTERS_H_
#define BERTH_CORE_COUNTERS_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "core/clock.h"

namespace berth::internal {

// A counter with a single writer, so Add needs no atomic read-modify-write.
class Counter {
 public:
  void Add(uint64_t amount) {
    value_.store(value() + amount, std::memory_order_relaxed);
  }
  uint64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_ = 0;
};

// A histogram with power-of-two buckets and a single writer.
class Histogram {
 public:
  // Bucket `i` ends at `unit` times 2^i, and the last has no end.
  static constexpr size_t kMostBuckets = 26;

  // `unit` is a power of two.
  Histogram(uint64_t unit, size_t buckets)
      : shift_(std::countr_zero(unit)), buckets_(buckets) {}

  void Add(uint64_t value) {
    const size_t bucket =
        value == 0 ? 0 : std::bit_width((value - 1) >> shift_);
    counts_[std::min(bucket, buckets_ - 1)].Add(1);
    sum_.Add(value);
  }

  size_t buckets() const { return buckets_; }
  uint64_t end_of(size_t bucket) const {
    return uint64_t{1} << (shift_ + bucket);
  }
  uint64_t count_in(size_t bucket) const { return counts_[bucket].value(); }
  uint64_t sum() const { return sum_.value(); }

 private:
  const int shift_;
  const size_t buckets_;
  std::array<Counter, kMostBuckets> counts_;
  Counter sum_;
};

// A histogram of durations in nanoseconds, with buckets from 1 us to 17 s.
class Latencies : public Histogram {
 public:
  Latencies() : Histogram(1024, kMostBuckets) {}

  // Counts 0 if `end` is before `start`, as when an actor uses a cached time.
  void Add(Instant start, Instant end) {
    const std::chrono::nanoseconds time = end - start;
    Histogram::Add(end > start ? time.count() : 0);
  }
};

}  // namespace berth::internal

#endif  // BERTH_CORE_COUNTERS_H_
