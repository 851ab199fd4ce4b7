#ifndef BERTH_TESTS_SUPPORT_FORK_H_
#define BERTH_TESTS_SUPPORT_FORK_H_

#include <gtest/gtest.h>

// Skips, under AddressSanitizer, a test that forks while other threads
// allocate.
#ifdef __SANITIZE_ADDRESS__
#define SKIP_UNLESS_FORK_IS_SAFE() \
  GTEST_SKIP() << "ASan's allocator can stay locked in a forked child"
#else
#define SKIP_UNLESS_FORK_IS_SAFE() static_cast<void>(0)
#endif

#endif  // BERTH_TESTS_SUPPORT_FORK_H_
