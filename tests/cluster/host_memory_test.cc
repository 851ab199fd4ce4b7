// When a client's copies read and write the caller's memory.

#include <algorithm>
#include <array>
#include <csignal>
#include <random>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "cluster/rig.h"

namespace berth::test {
namespace {

// Larger than the copy window, so a copy to a frozen node is never fully sent.
constexpr size_t kOverTheWindow = 8 * kMiB;

// The parameter is the second device: the first again, another of its node, or
// one of another node.
class SharedHostBytesTest : public ClusterTest,
                            public testing::WithParamInterface<int> {
 protected:
  Cluster Start() {
    AddNode("cpu=2x32MiB");
    AddNode("cpu=32MiB");
    return Connect();
  }

  const Cluster cluster_ = Start();
  const Remote first_ = Allocate(cluster_, kOverTheWindow, {.devices = {0}});
  const Remote second_ =
      Allocate(cluster_, kOverTheWindow, {.devices = {GetParam()}});
};

TEST_P(SharedHostBytesTest, AnUploadSendsWhatAnEarlierDownloadBrings) {
  const Bytes bytes = Pattern(kOverTheWindow, 1);
  ASSERT_OK(Upload(cluster_, first_, bytes).Get());
  const HostBuf<uint8_t> host(kOverTheWindow);
  Future<void> down = cluster_.Copy(host, first_);
  Future<void> up = cluster_.Copy(second_, host);
  EXPECT_OK(down.Get());
  EXPECT_OK(up.Get());
  EXPECT_TRUE(SameBytes(Download(cluster_, second_), bytes));
}

// No copy is awaited until the end, so any reordering gives wrong bytes.
TEST_P(SharedHostBytesTest, OverlappingCopiesActInTheOrderOfTheCalls) {
  std::mt19937_64 random(GetParam());
  const std::array<Remote, 2> remote = {first_, second_};
  std::array<Bytes, 2> remote_model;
  for (int i = 0; i < 2; ++i) {
    remote_model[i] = Pattern(kOverTheWindow, i);
    ASSERT_OK(Upload(cluster_, remote[i], remote_model[i]).Get());
  }
  Bytes host_model = Pattern(kOverTheWindow, 2);
  const HostBuf<uint8_t> host{Bytes(host_model)};

  std::vector<Future<void>> copies;
  for (int step = 0; step < 60; ++step) {
    const size_t size = random() % (step % 4 == 0 ? kOverTheWindow : kMiB);
    const size_t here = random() % (kOverTheWindow - size);
    const size_t there = random() % (kOverTheWindow - size);
    const size_t i = random() % 2;
    const CopyOptions options = {random() % 4 == 0 ? Priority::kUrgent
                                                   : Priority::kNormal};
    const HostBuf<uint8_t> local = host.Slice(here, size);
    const Remote slice = remote[i].Slice(there, size);
    if (random() % 2 == 0) {
      std::copy_n(&host_model[here], size, &remote_model[i][there]);
      copies.push_back(cluster_.Copy(slice, local, options));
    } else {
      std::copy_n(&remote_model[i][there], size, &host_model[here]);
      copies.push_back(cluster_.Copy(local, slice, options));
    }
  }
  for (Future<void>& copy : copies) ASSERT_OK(copy.Get());
  EXPECT_TRUE(SameBytes(host, host_model));
  for (int i = 0; i < 2; ++i) {
    EXPECT_TRUE(SameBytes(Download(cluster_, remote[i]), remote_model[i]));
  }
}

std::string NameOfRoute(const testing::TestParamInfo<int>& device) {
  return std::array{"OneDevice", "TwoDevices", "TwoNodes"}[device.param];
}
INSTANTIATE_TEST_SUITE_P(All, SharedHostBytesTest, testing::Values(0, 1, 2),
                         NameOfRoute);

// Copies on `frozen_` stay unfinished until Thaw.
class UnfinishedCopyTest : public ClusterTest {
 protected:
  Cluster Start() {
    Serve("cpu=8MiB");
    AddNode("cpu=8MiB");
    return Connect();
  }
  void SetUp() override {
    ASSERT_OK(Upload(cluster_, frozen_, Bytes(kOverTheWindow, 1)).Get());
    servers_[0].Freeze();
  }
  void TearDown() override { Thaw(); }
  void Thaw() { servers_[0].Signal(SIGCONT); }
  // After a round trip to the other node, the client has sent all that it can.
  void LetTheClientSend() { ExpectServes(cluster_, {.devices = {1}}); }

  const Cluster cluster_ = Start();
  const Remote frozen_ = Allocate(cluster_, kOverTheWindow, {.devices = {0}});
  const Remote live_ = Allocate(cluster_, kKiB, {.devices = {1}});
  const HostBuf<uint8_t> host_{Bytes(kOverTheWindow, 2)};
  const HostBuf<uint8_t> tail_ = host_.Slice(kOverTheWindow - kKiB, kKiB);
};

TEST_F(UnfinishedCopyTest, AnUploadHoldsUpWritersOfItsSourceButNoReaders) {
  Future<void> upload = cluster_.Copy(frozen_, host_);
  EXPECT_OK(cluster_.Copy(live_, tail_).Get());
  EXPECT_OK(Upload(cluster_, live_, Bytes(kKiB, 3)).Get());
  Future<void> download = cluster_.Copy(tail_, live_);
  LetTheClientSend();
  EXPECT_FALSE(download.ready());
  Thaw();
  EXPECT_OK(upload.Get());
  EXPECT_OK(download.Get());
  EXPECT_TRUE(SameBytes(Download(cluster_, frozen_), Bytes(kOverTheWindow, 2)));
  EXPECT_TRUE(SameBytes(tail_, Bytes(kKiB, 3)));
}

TEST_F(UnfinishedCopyTest, ADownloadHoldsUpNoCopyOfTheBytesNextToIt) {
  const Future<void> stuck =
      cluster_.Copy(host_.Slice(kKiB, kKiB), frozen_.Slice(0, kKiB));
  EXPECT_OK(cluster_.Copy(live_, host_.Slice(0, kKiB)).Get());
  EXPECT_OK(cluster_.Copy(host_.Slice(2 * kKiB, kKiB), live_).Get());
  EXPECT_FALSE(stuck.ready());
}

TEST_F(UnfinishedCopyTest, ACopyKeepsItsTurnWhenTheOneBeforeItIsCancelled) {
  const Remote other = Allocate(cluster_, kKiB, {.devices = {1}});
  Future<void> first = cluster_.Copy(host_, frozen_);
  Future<void> second = cluster_.Copy(tail_, other);
  Future<void> third = cluster_.Copy(live_, tail_);
  second.Cancel();
  EXPECT_THAT(second.Get(), StatusIs(Code::kCancelled));
  LetTheClientSend();
  Thaw();
  EXPECT_OK(first.Get());
  EXPECT_OK(third.Get());
  EXPECT_TRUE(SameBytes(Download(cluster_, live_), Bytes(kKiB, 1)));
}

TEST_F(UnfinishedCopyTest, ALostNodeHoldsUpNoCopyOfTheSameHostBytes) {
  Future<void> lost = cluster_.Copy(host_, frozen_);
  Future<void> behind = cluster_.Copy(tail_, live_);
  servers_[0].Signal(SIGKILL);
  EXPECT_THAT(lost.Get(), StatusIs(Code::kDataLoss));
  EXPECT_OK(behind.Get());
  EXPECT_TRUE(SameBytes(tail_, Bytes(kKiB)));
}

TEST_F(UnfinishedCopyTest, ADownloadWritesNothingAfterItIsAnswered) {
  Future<void> cancelled =
      cluster_.Copy(host_.Slice(0, kMiB), frozen_.Slice(0, kMiB));
  LetTheClientSend();
  cancelled.Cancel();
  EXPECT_THAT(cancelled.Get(), StatusIs(Code::kCancelled));
  const absl::Time soon = absl::Now() + absl::Milliseconds(20);
  EXPECT_THAT(cluster_.Copy(host_, frozen_, {.deadline = soon}).Get(),
              StatusIs(Code::kDeadlineExceeded));
  Thaw();
  // The replies to the two abandoned downloads arrive before this one ends.
  EXPECT_TRUE(SameBytes(Download(cluster_, frozen_), Bytes(kOverTheWindow, 1)));
  EXPECT_TRUE(SameBytes(host_, Bytes(kOverTheWindow, 2)));
}

TEST_F(UnfinishedCopyTest, AnUploadReadsNothingAfterItIsAnswered) {
  Future<void> upload = cluster_.Copy(frozen_, host_);
  LetTheClientSend();
  upload.Cancel();
  EXPECT_THAT(upload.Get(), StatusIs(Code::kCancelled));
  std::ranges::fill(host_, 3);
  Thaw();
  const Bytes landed = Download(cluster_, frozen_);
  EXPECT_EQ(landed.front(), 2);
  EXPECT_EQ(std::ranges::count(landed, 3), 0);
}

}  // namespace
}  // namespace berth::test
