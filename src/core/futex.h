// Futex wrappers, used because std::atomic::wait has no timeout.

#ifndef BERTH_CORE_FUTEX_H_
#define BERTH_CORE_FUTEX_H_

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstdint>

#include "core/clock.h"

namespace berth::internal {

// Sleeps, for at most `timeout`, if the 32 bits at `word` are still `value`.
inline void SleepWhile(const void* word, uint32_t value,
                       Clock::duration timeout) {
  const timespec relative = absl::ToTimespec(absl::FromChrono(timeout));
  syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, &relative, nullptr, 0);
}

inline void WakeSleepers(const void* word) {
  syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace berth::internal

#endif  // BERTH_CORE_FUTEX_H_
