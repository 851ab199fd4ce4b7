#ifndef BERTH_CORE_SEQ_LOCK_H_
#define BERTH_CORE_SEQ_LOCK_H_

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/spin.h"

namespace berth::internal {

// A value that one thread at a time writes, and that any thread reads without
// taking a lock or writing to its cache line. `T` is a struct of 64-bit words.
template <typename T>
class SeqLock {
 public:
  // If `kOrder` is seq_cst and the writer next reads a flag that a reader sets
  // before Load, at least one of them sees the other's write.
  template <std::memory_order kOrder>
  void Store(const T& value) {
    const uint64_t version = version_.load(std::memory_order_relaxed);
    version_.store(version + 1, std::memory_order_relaxed);
    // Read a word at a time. A wider load of words that were just written would
    // wait until those stores had reached the cache.
#pragma GCC unroll 16
    for (size_t i = 0; i < kWords; ++i) {
      uint64_t word;
      std::memcpy(&word,
                  reinterpret_cast<const char*>(&value) + i * sizeof(word),
                  sizeof(word));
      words_[i].store(word, std::memory_order_release);
    }
    version_.store(version + 2, kOrder);
  }

  T Load() const {
    for (Spinner spinner;; spinner.Pause()) {
      const uint64_t version = version_.load();
      Words words;
#pragma GCC unroll 16
      for (size_t i = 0; i < kWords; ++i)
        words[i] = words_[i].load(std::memory_order_acquire);
      if (version % 2 == 0 && version == version_.load())
        return std::bit_cast<T>(words);
    }
  }

 private:
  static constexpr size_t kWords = sizeof(T) / sizeof(uint64_t);
  using Words = std::array<uint64_t, kWords>;

  // Odd while a Store is under way.
  std::atomic<uint64_t> version_ = 0;
  std::array<std::atomic<uint64_t>, kWords> words_ = {};
};

}  // namespace berth::internal

#endif  // BERTH_CORE_SEQ_LOCK_H_
