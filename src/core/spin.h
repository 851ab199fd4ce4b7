#ifndef BERTH_CORE_SPIN_H_
#define BERTH_CORE_SPIN_H_

#include <atomic>
#include <cstdint>
#include <thread>

namespace berth::internal {

// The pause in a busy wait. It offers the core up now and then, because the
// thread being waited for may be waiting for this very core.
class Spinner {
 public:
  void Pause() {
    if (++pauses_ % kPausesPerYield == 0) {
      std::this_thread::yield();
      return;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

 private:
  static constexpr uint32_t kPausesPerYield = 8;

  uint32_t pauses_ = 0;
};

// For a lock that is nearly always free and is held for nanoseconds. It costs
// one atomic operation where std::mutex costs two.
class SpinLock {
 public:
  void lock() {
    for (Spinner spinner; held_.exchange(true, std::memory_order_acquire);) {
      while (held_.load(std::memory_order_relaxed)) spinner.Pause();
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_SPIN_H_
