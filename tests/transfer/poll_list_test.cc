#include "transfer/poll_list.h"

#include <gtest/gtest.h>

#include <set>

namespace berth::internal {
namespace {

constexpr int kStreamA = 0;
constexpr int kStreamB = 1;

TEST(PollListTest, ReachesEveryItemPastOneThatNeverEnds) {
  PollList<int> list;
  for (int i = 0; i < 100; ++i) list.Add(i, {&kStreamA, 1});
  std::set<int> ended;
  for (int poll = 0; poll < 10; ++poll) {
    list.Poll({}, [&](int item) {
      return item % 2 == 1 && ended.insert(item).second;
    });
  }
  EXPECT_EQ(ended.size(), 50);
  EXPECT_TRUE(list.Poll({}, [](int) { return true; }));
  EXPECT_TRUE(list.empty());
}

TEST(PollListTest, OnePollSeesAStreamEndDespiteABacklogOnAnother) {
  PollList<int> list;
  for (int i = 0; i < 30'000; ++i) list.Add(i, {&kStreamA, 1});
  list.Add(-1, {&kStreamB, 1});
  int questions = 0;
  EXPECT_TRUE(list.Poll({}, [&](int item) {
    ++questions;
    return item == -1;
  }));
  EXPECT_LT(questions, 200);
  EXPECT_FALSE(list.is_mid_round());
}

TEST(PollListTest, OnePollSeesAnEarlierFenceThatWasAddedLast) {
  PollList<int> list;
  for (int i = 0; i < 30'000; ++i) list.Add(i, {&kStreamA, 2});
  list.Add(-1, {&kStreamA, 1});
  int questions = 0;
  bool seen = false;
  list.PollAll([&](int item) {
    ++questions;
    seen |= item == -1;
    return item == -1;
  });
  EXPECT_TRUE(seen);
  EXPECT_LT(questions, 200);
}

TEST(PollListTest, ARoundReachesEveryItemOfNoKnownStream) {
  PollList<int> list;
  for (int i = 0; i < 100; ++i) list.Add(i, {});
  std::multiset<int> asked;
  do {
    list.Poll({}, [&](int item) { return *asked.insert(item) % 2 == 0; });
  } while (list.is_mid_round());
  EXPECT_EQ(asked.size(), 100);
  EXPECT_EQ(std::set(asked.begin(), asked.end()).size(), 100);
  list.PollAll([](int item) { return item % 2 == 1; });
  EXPECT_TRUE(list.empty());
}

}  // namespace
}  // namespace berth::internal
