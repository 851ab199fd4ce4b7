#ifndef BERTH_CORE_SPIN_H_
#define BERTH_CORE_SPIN_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "absl/base/thread_annotations.h"

namespace berth::internal {

// The pause in a busy-wait loop. It yields now and then, because the awaited
// thread may need this same core to run.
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
class ABSL_LOCKABLE SpinLock {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    while (held_.exchange(true, std::memory_order_acquire)) Wait();
  }
  void unlock() ABSL_UNLOCK_FUNCTION() {
    held_.store(false, std::memory_order_release);
  }
  // Tells clang's analysis that a std::unique_lock, which it cannot see, holds
  // this lock. Checks nothing at run time.
  void AssumeHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() {}

 private:
  // Spins, and then sleeps in case the holder is blocked or has lower priority.
  [[gnu::cold]] void Wait() const {
    constexpr int kPausesBeforeSleeping = 512;
    Spinner spinner;
    for (int pauses = 0; held_.load(std::memory_order_relaxed);) {
      if (pauses == kPausesBeforeSleeping) {
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      } else {
        ++pauses;
        spinner.Pause();
      }
    }
  }

  std::atomic<bool> held_ = false;
};

// Like std::lock_guard, but visible to clang's thread-safety analysis.
class ABSL_SCOPED_LOCKABLE SpinLockHolder {
 public:
  explicit SpinLockHolder(SpinLock& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : mutex_(mutex) {
    mutex_.lock();
  }
  SpinLockHolder(const SpinLockHolder&) = delete;
  ~SpinLockHolder() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  SpinLock& mutex_;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_SPIN_H_
