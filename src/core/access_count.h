#ifndef BERTH_CORE_ACCESS_COUNT_H_
#define BERTH_CORE_ACCESS_COUNT_H_

#include <atomic>
#include <cstdint>

namespace berth::internal {

// Counts the threads that are using some memory. Close refuses new accesses, so
// that the memory's owner can tell when freeing is safe. Thread-safe.
class AccessCount {
 public:
  // False after Close. Otherwise the caller must call End when it is done.
  bool TryBegin() {
    if ((count_.fetch_add(1) & kClosed) == 0) return true;
    End();
    return false;
  }
  void End() { count_.fetch_sub(1); }

  // Refuses new accesses, and returns whether all have ended. Idempotent.
  bool Close() { return (count_.fetch_or(kClosed) & ~kClosed) == 0; }

 private:
  static constexpr uint32_t kClosed = uint32_t{1} << 31;

  std::atomic<uint32_t> count_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_ACCESS_COUNT_H_
