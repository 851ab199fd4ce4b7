#ifndef BERTH_CORE_SPIN_H_
#define BERTH_CORE_SPIN_H_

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

}  // namespace berth::internal

#endif  // BERTH_CORE_SPIN_H_
