// A Block's reference counts, before, while and after they are split into
// per-thread shards.

#include "core/block.h"

#include <atomic>
#include <barrier>
#include <vector>

#include "support/service_test.h"

namespace berth::internal {
namespace {

struct BlockEvents {
  std::atomic<bool> unused = false;
  std::atomic<int> releases = 0;
};

class WatchedBlock final : public Block {
 public:
  static View Make(BlockEvents& events) {
    static std::byte byte;
    return {new WatchedBlock(events), &byte, 1};
  }

 private:
  explicit WatchedBlock(BlockEvents& events)
      : Block({.kind = Kind::kPageable}), events_(events) {}

  void OnUseChanged() override { events_.unused = !in_use(); }
  void OnReleased() override {
    ++events_.releases;
    delete this;
  }

  BlockEvents& events_;
};

void SliceOften(const View& view) {
  for (int i = 0; i < 300; ++i) ASSERT_TRUE(view.Slice(0, 1, 1).ok());
}

TEST(BlockTest, SlicesAndHoldsOfABusyBlockOutliveItsFirstHandle) {
  BlockEvents events;
  View whole = WatchedBlock::Make(events);
  Hold early(whole.block());
  SliceOften(whole);
  View slice = whole.Slice(0, 1, 1);
  View copy = slice;
  Hold late(whole.block());
  early = {};
  whole = {};
  slice = {};
  EXPECT_FALSE(events.unused);
  copy = {};
  EXPECT_TRUE(events.unused);
  EXPECT_EQ(events.releases, 0);
  late = {};
  EXPECT_EQ(events.releases, 1);
}

TEST(BlockTest, IsReleasedOnceWhenThreadsSliceItWhileItsFirstHandleGoes) {
  constexpr int kThreads = 3;
  for (int round = 0; round < 200; ++round) {
    BlockEvents events;
    View whole = WatchedBlock::Make(events);
    SliceOften(whole);
    std::vector<View> slices(kThreads, whole.Slice(0, 1, 1));
    std::barrier start(kThreads);
    test::OnThreads(kThreads, [&](int thread) {
      start.arrive_and_wait();
      View own = std::move(slices[thread]);
      for (int i = 0; i < 200; ++i) {
        const Hold hold(own.block());
        own = own.Slice(0, 1, 1);
        if (thread == 0 && i == round) whole = {};
        ASSERT_FALSE(events.unused);
      }
    });
    ASSERT_TRUE(events.unused);
    ASSERT_EQ(events.releases, 1);
  }
}

}  // namespace
}  // namespace berth::internal
