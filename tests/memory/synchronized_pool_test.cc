// A thread that is busy with one device's pool does not block placement.

#include <algorithm>
#include <latch>
#include <thread>

#include "service/access.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

using internal::SynchronizedPool;

using SynchronizedPoolTest = ServiceTest;

TEST_F(SynchronizedPoolTest, PlacementAndHealthDoNotWaitForAPoolsLock) {
  StartWith({.devices = "cpu=2x16MiB"});
  const DeviceRef<uint8_t> most = OnDevice(12 * kMiB, 0);
  SynchronizedPool& pool = Must(internal::Access::HandleOf(device(0)))->pool;
  std::latch locked(1);
  std::latch done(1);
  const std::jthread holder([&] {
    SynchronizedPool::LeaseRecord unlisted;
    pool.NoteUse(unlisted, [&] {
      locked.count_down();
      done.wait();
      return true;
    });
  });
  locked.wait();
  auto placed = service().Allocate<uint8_t>(kMiB);
  const bool answered = placed.WaitFor(absl::Seconds(30));
  if (answered) {
    EXPECT_EQ(device(0).Health().load.free_bytes, 4 * kMiB);
  }
  done.count_down();
  EXPECT_TRUE(answered);
  EXPECT_EQ(Must(std::move(placed)).device(), 1);
}

TEST_F(SynchronizedPoolTest, ASnapshotListsEachLastingBufferOnceAmidChanges) {
  StartWith({.devices = "cpu=16MiB"});
  std::vector<PinnedBuf<uint8_t>> lasting;
  std::vector<PinnedBuf<uint8_t>> passing;
  for (int i = 0; i < 1000; ++i) {
    lasting.push_back(Pinned(1));
    passing.push_back(Pinned(2));
  }
  const std::jthread churn([&](const std::stop_token& stop) {
    for (size_t i = 0; !stop.stop_requested(); i += 7)
      passing[i % passing.size()] = Pinned(2);
  });
  for (int round = 0; round < 20; ++round) {
    EXPECT_EQ(std::ranges::count(Must(service().HostSnapshot()), 1,
                                 &LiveBuffer::bytes),
              lasting.size());
  }
}

}  // namespace
}  // namespace berth::test
