// Proves that ThreadSanitizer sees into an actor's handlers, so that its
// silence in the stress test means something.

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>

#include "berth/policy.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

#ifdef __SANITIZE_THREAD__
constexpr bool kUnderTsan = true;
#else
constexpr bool kUnderTsan = false;
#endif

// Makes one thread wait for another, with no happens-before edge between them.
class RelaxedFlag {
 public:
  void Set() { set_.store(true, std::memory_order_relaxed); }
  void Await() const {
    while (!set_.load(std::memory_order_relaxed)) std::this_thread::yield();
  }

 private:
  std::atomic<bool> set_ = false;
};

// Counts requests with no lock, in the placement actor's handler.
struct CountingPolicy final : Policy {
  void Observe(const PlacementRequest& /*request*/) override {
    ++count;
    counted.Set();
    may_return.Await();
  }
  double Score(const PlacementRequest& /*request*/,
               const Candidate& /*candidate*/) const override {
    return 0;
  }

  // Fills an 8-byte word. ThreadSanitizer remembers only a few accesses per
  // word, and polling a flag in the same word would evict the racing access.
  int64_t count = 0;
  RelaxedFlag counted;
  RelaxedFlag may_return;
};

class PlantedRaceTest : public ServiceTest {
 protected:
  void Start() { StartWith({.devices = "cpu=8MiB", .custom_policy = policy_}); }

  void TouchDuringTheHandler() {
    Start();
    Future<DeviceRef<int>> placed = service().Allocate<int>(1);
    policy_->counted.Await();
    ++policy_->count;
    policy_->may_return.Set();
    EXPECT_OK(placed.Get());
  }

  const std::shared_ptr<CountingPolicy> policy_ =
      std::make_shared<CountingPolicy>();
};

TEST_F(PlantedRaceTest, ARaceWithAHandlerIsReported) {
  if (!kUnderTsan) GTEST_SKIP() << "it needs ThreadSanitizer";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(TouchDuringTheHandler(),
               "ThreadSanitizer: data race.*TouchDuringTheHandler.*"
               "Observe.*PlacementActor");
}

TEST_F(PlantedRaceTest, AccessesOrderedByARequestAndItsReplyAreNotReported) {
  Start();
  policy_->may_return.Set();
  ++policy_->count;
  EXPECT_OK(service().Allocate<int>(1).Get());
  EXPECT_EQ(++policy_->count, 3);
}

}  // namespace
}  // namespace berth::test
