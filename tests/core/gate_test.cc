#include "core/gate.h"

#include <array>
#include <atomic>
#include <vector>

#include "support/service_test.h"

namespace berth::internal {
namespace {

// How many of a flood from several threads get in, where none leaves.
size_t AdmittedOfAFlood(Gate& gate, uint64_t bytes) {
  constexpr int kThreads = 8;
  std::vector<std::vector<Gate::Pass>> kept(kThreads);
  test::OnThreads(kThreads, [&](int thread) {
    for (int i = 0; i < 50'000; ++i) {
      if (Gate::Pass pass = gate.Enter(bytes))
        kept[thread].push_back(std::move(pass));
    }
  });
  size_t admitted = 0;
  for (const auto& passes : kept) admitted += passes.size();
  return admitted;
}

TEST(GateTest, RefusalsMakeNoRoomForOthers) {
  Gate by_count(/*limit=*/10);
  EXPECT_EQ(AdmittedOfAFlood(by_count, 0), 10);
  Gate by_bytes(Gate::kNoLimit, /*byte_limit=*/100);
  EXPECT_EQ(AdmittedOfAFlood(by_bytes, 30), 3);
  EXPECT_EQ(by_bytes.bytes(), 0);
}

TEST(GateTest, RefusesNoneWhileItIsNotFull) {
  Gate gate(/*limit=*/2, /*byte_limit=*/20);
  std::atomic<int> refused = 0;
  test::OnThreads(2, [&](int /*thread*/) {
    for (int i = 0; i < 200'000; ++i) refused += gate.Enter(10) ? 0 : 1;
  });
  EXPECT_EQ(refused, 0);
}

TEST(GateTest, TinyRequestsCountOnlyByNumber) {
  Gate gate(4, 4 * 64 * 10);
  const Gate::Pass all = gate.Enter(gate.byte_limit());
  EXPECT_FALSE(gate.Enter(11));
  const std::array tiny = {gate.Enter(10), gate.Enter(10), gate.Enter(10)};
  EXPECT_TRUE(tiny.back());
  EXPECT_FALSE(gate.Enter(10));
  EXPECT_EQ(gate.bytes(), gate.byte_limit());
}

TEST(GateTest, WhatHasLeftIsRoomAgain) {
  Gate gate(/*limit=*/1, /*byte_limit=*/10);
  for (int i = 0; i < 3; ++i) {
    const Gate::Pass oversized = gate.Enter(11);
    EXPECT_TRUE(oversized);
    EXPECT_FALSE(gate.Enter());
  }
  gate.Close();
  EXPECT_FALSE(gate.Enter());
}

}  // namespace
}  // namespace berth::internal
