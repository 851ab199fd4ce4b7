#include "core/admission_limiter.h"

#include <array>
#include <atomic>
#include <vector>

#include "support/service_test.h"

namespace berth::internal {
namespace {

// Returns how many requests from 8 threads are admitted if no permit is
// released.
size_t CountAdmitted(AdmissionLimiter& limiter, uint64_t bytes) {
  constexpr int kThreads = 8;
  std::vector<std::vector<AdmissionLimiter::Permit>> kept(kThreads);
  test::OnThreads(kThreads, [&](int thread) {
    for (int i = 0; i < 50'000; ++i) {
      if (AdmissionLimiter::Permit permit = limiter.Enter(bytes))
        kept[thread].push_back(std::move(permit));
    }
  });
  size_t admitted = 0;
  for (const auto& permits : kept) admitted += permits.size();
  return admitted;
}

TEST(AdmissionLimiterTest, AdmitsUpToItsLimitUntilClosed) {
  AdmissionLimiter limiter(2);
  AdmissionLimiter::Permit first = limiter.Enter();
  const AdmissionLimiter::Permit second = limiter.Enter();
  EXPECT_LT(first.ticket(), second.ticket());
  EXPECT_FALSE(limiter.Enter());
  EXPECT_EQ(limiter.depth(), 2);
  first = {};
  EXPECT_TRUE(limiter.Enter());
  limiter.Close();
  EXPECT_FALSE(limiter.Enter());
  EXPECT_EQ(limiter.depth(), 1);
}

TEST(AdmissionLimiterTest, ConcurrentRefusalsNeverLetExtraRequestsIn) {
  AdmissionLimiter by_count(/*limit=*/10);
  EXPECT_EQ(CountAdmitted(by_count, 0), 10);
  AdmissionLimiter by_bytes(AdmissionLimiter::kNoLimit, /*byte_limit=*/100);
  EXPECT_EQ(CountAdmitted(by_bytes, 30), 3);
  EXPECT_EQ(by_bytes.bytes(), 0);
}

TEST(AdmissionLimiterTest, RefusesNoneWhileItIsNotFull) {
  AdmissionLimiter limiter(/*limit=*/2, /*byte_limit=*/20);
  std::atomic<int> refused = 0;
  test::OnThreads(2, [&](int /*thread*/) {
    for (int i = 0; i < 200'000; ++i) refused += limiter.Enter(10) ? 0 : 1;
  });
  EXPECT_EQ(refused, 0);
}

TEST(AdmissionLimiterTest, TinyRequestsAreExemptFromTheByteLimit) {
  AdmissionLimiter limiter(4, 4 * 64 * 10);
  const AdmissionLimiter::Permit all = limiter.Enter(limiter.byte_limit());
  EXPECT_FALSE(limiter.Enter(11));
  const std::array tiny = {limiter.Enter(10), limiter.Enter(10),
                           limiter.Enter(10)};
  EXPECT_TRUE(tiny.back());
  EXPECT_FALSE(limiter.Enter(10));
  EXPECT_EQ(limiter.bytes(), limiter.byte_limit());
}

TEST(AdmissionLimiterTest,
     AnOversizedRequestEntersAloneAndItsReleaseMakesRoom) {
  AdmissionLimiter limiter(/*limit=*/1, /*byte_limit=*/10);
  for (int i = 0; i < 3; ++i) {
    const AdmissionLimiter::Permit oversized = limiter.Enter(11);
    EXPECT_TRUE(oversized);
    EXPECT_FALSE(limiter.Enter());
  }
  limiter.Close();
  EXPECT_FALSE(limiter.Enter());
}

}  // namespace
}  // namespace berth::internal
