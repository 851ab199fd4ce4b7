#include <algorithm>
#include <array>
#include <memory>
#include <random>
#include <sstream>
#include <utility>
#include <vector>

#include "cluster/rig.h"

namespace berth::test {
namespace {

template <typename To, typename From>
concept Copies = requires(const Cluster& cluster, To to, From from) {
  cluster.Copy(to, from);
};
static_assert(Copies<RemoteRef<float>, HostBuf<const float>>);
static_assert(Copies<PinnedBuf<float>, RemoteRef<const float>>);
static_assert(Copies<RemoteRef<float>, RemoteRef<const float>>);
static_assert(!Copies<RemoteRef<float>, HostBuf<int>>);
static_assert(!Copies<RemoteRef<const float>, RemoteRef<const float>>);
static_assert(!Copies<HostBuf<const float>, RemoteRef<float>>);
static_assert(!Copies<RemoteRef<float>, DeviceRef<float>>);

class CopyTest : public ClusterTest {
 protected:
  Cluster Start() {
    AddNode("cpu=2x128MiB");
    AddNode("cpu=128MiB");
    return Connect();
  }

  const Cluster cluster_ = Start();
};

// No copy is awaited until the end, so any reordering gives wrong bytes.
TEST_F(CopyTest, ActsInTheOrderOfTheCallsOnEveryRoute) {
  constexpr size_t kBytes = 6 * kMiB + 5;
  std::mt19937_64 random(7);
  std::array<Remote, 3> buffers;
  std::array<Bytes, 3> model;
  for (int i = 0; i < 3; ++i) {
    buffers[i] = Allocate(cluster_, kBytes, {.devices = {i}});
    model[i].resize(kBytes);
  }
  std::vector<Future<void>> copies;
  std::vector<std::pair<HostBuf<uint8_t>, Bytes>> downloads;
  for (int step = 0; step < 80; ++step) {
    const size_t size = random() % (step % 4 == 0 ? kBytes : 2 * kMiB);
    const size_t at = random() % (kBytes - size);
    const size_t a = random() % 3;
    const size_t b = (a + 1 + random() % 2) % 3;
    const CopyOptions options = {random() % 4 == 0 ? Priority::kUrgent
                                                   : Priority::kNormal};
    const Remote slice = buffers[a].Slice(at, size);
    uint8_t* const modelled = model[a].data() + at;
    if (const auto kind = random() % 3; kind == 0) {
      Bytes bytes = Pattern(size, step);
      std::ranges::copy(bytes, modelled);
      copies.push_back(
          cluster_.Copy(slice, HostBuf(std::move(bytes)), options));
    } else if (kind == 1) {
      downloads.emplace_back(HostBuf<uint8_t>(size),
                             Bytes(modelled, modelled + size));
      copies.push_back(cluster_.Copy(downloads.back().first, slice, options));
    } else {
      std::copy_n(modelled, size, model[b].data());
      copies.push_back(
          cluster_.Copy(buffers[b].Slice(0, size), slice, options));
    }
  }
  for (Future<void>& copy : copies) ASSERT_OK(copy.Get());
  for (const auto& [got, wanted] : downloads) {
    EXPECT_TRUE(SameBytes(got, wanted));
  }
  for (int i = 0; i < 3; ++i) {
    EXPECT_TRUE(SameBytes(Download(cluster_, buffers[i]), model[i]));
  }
}

TEST_F(CopyTest, HandlesCountElements) {
  ASSERT_OK_AND_ASSIGN(const RemoteRef<int32_t> numbers,
                       cluster_.Allocate<int32_t>(4, {.devices = {2}}).Get());
  ASSERT_OK(
      cluster_.Copy(numbers.Slice(1, 2), HostBuf(std::vector{7, 8})).Get());
  const HostBuf<int32_t> back(4);
  ASSERT_OK(cluster_.Copy(back, RemoteRef<const int32_t>(numbers)).Get());
  EXPECT_THAT(back, ElementsAre(0, 7, 8, 0));
  EXPECT_EQ(numbers.As<int64_t>().size(), 2);
  EXPECT_FALSE(numbers.Slice(1, 2).As<int64_t>().ok());
  EXPECT_EQ((std::ostringstream() << numbers).str(),
            "RemoteRef(4 x 4 B, device 2)");
}

TEST_F(CopyTest, RefusesInvalidCopies) {
  const Remote buffer = Allocate(cluster_, 100);
  EXPECT_THAT(Upload(cluster_, buffer, Bytes(99)).Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("99")));
  EXPECT_THAT(Upload(cluster_, buffer.Slice(90, 20), Bytes(20)).Get(),
              StatusIs(Code::kOutOfRange));
  EXPECT_THAT(cluster_.Copy(buffer.Slice(0, 50), buffer.Slice(25, 50)).Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("overlap")));
  EXPECT_OK(cluster_.Copy(buffer.Slice(0, 50), buffer.Slice(50, 50)).Get());
  EXPECT_THAT(Upload(cluster_, Remote(), {}).Get(),
              StatusIs(Code::kInvalidArgument));
  EXPECT_THAT(Upload(Connect(), buffer, Bytes(100)).Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("another cluster")));
  EXPECT_THAT(
      cluster_.Copy(buffer, HostBuf<uint8_t>(100), {.after = StreamView()})
          .Get(),
      StatusIs(Code::kUnimplemented));
  EXPECT_OK(Upload(cluster_, Allocate(cluster_, 0), {}).Get());
}

TEST_F(CopyTest, MayWaitForRoomInAFullQueue) {
  const Cluster narrow = Connect({.max_queued_requests = 1});
  const Remote buffer = Allocate(narrow, kMiB);
  const HostBuf<uint8_t> zeros(kMiB);
  std::vector<Future<void>> copies(8);
  for (Future<void>& copy : copies) {
    copy = narrow.Copy(buffer, zeros, {.wait_for_room = kLongTimeout});
  }
  for (Future<void>& copy : copies) EXPECT_OK(copy.Get());
}

TEST_F(CopyTest, LetsGoOfBorrowedMemoryBeforeItAnswers) {
  const Remote buffer = Allocate(cluster_, 3 * kMiB);
  auto owner = std::make_shared<Bytes>(3 * kMiB);
  Future<void> copy =
      cluster_.Copy(HostBuf<uint8_t>::Borrow(*owner, owner), buffer);
  EXPECT_OK(copy.Get());
  EXPECT_EQ(owner.use_count(), 1);
}

// The bulk copies are far more than could finish before the test ends.
TEST_F(CopyTest, BulkHoldsUpNoOtherRequestAndCanBeStopped) {
  const Remote large = Allocate(cluster_, 64 * kMiB, {.devices = {0}});
  const HostBuf<uint8_t> zeros(large.size());
  std::vector<Future<void>> bulk(4096);
  for (Future<void>& copy : bulk) copy = cluster_.Copy(large, zeros);

  EXPECT_EQ(NodesUp(cluster_), 2);
  ExpectServes(cluster_, {.devices = {0}});
  EXPECT_THAT(
      cluster_.Copy(large, zeros, {.deadline = absl::UnixEpoch()}).Get(),
      StatusIs(Code::kDeadlineExceeded));
  EXPECT_FALSE(bulk.back().ready());

  for (const Future<void>& copy : bulk) copy.Cancel();
  EXPECT_THAT(bulk.back().Get(), StatusIs(Code::kCancelled));
  ASSERT_OK(Upload(cluster_, large.Slice(0, 3), {1, 2, 3}).Get());
  EXPECT_THAT(Download(cluster_, large.Slice(0, 3)), ElementsAre(1, 2, 3));
}

using NodeMemoryTest = ClusterTest;

TEST_F(NodeMemoryTest, PiecesGoThroughOtherMemoryWhileThePinnedPoolIsFull) {
  constexpr size_t kPool = 16 * kMiB;
  AddNode("cpu=8MiB", {.service = {.max_pinned_bytes = kPool}});
  const auto all = nodes_[0].service().AllocatePinned<char>(kPool).Get();
  ASSERT_OK(all);
  const Cluster cluster = Connect();
  const Remote buffer = Allocate(cluster, 5 * kMiB);
  EXPECT_OK(Upload(cluster, buffer, Pattern(buffer.size(), 1)).Get());
  EXPECT_TRUE(SameBytes(Download(cluster, buffer), Pattern(buffer.size(), 1)));
}

TEST_F(NodeMemoryTest, GpuMemoryIsZeroedAndTakesCopiesOnEveryRoute) {
#ifdef BERTH_FAKE_CUDA_DIR
  Serve("cuda:0=8MiB,cuda:1=8MiB", {},
        {"LD_LIBRARY_PATH=" BERTH_FAKE_CUDA_DIR});
  AddNode("cpu=8MiB");
  const Cluster cluster = Connect();
  const Bytes bytes = Pattern(5 * kMiB + 3, 1);
  // The second round gets the memory that the first wrote.
  for (int round = 0; round < 2; ++round) {
    std::array<Remote, 3> on;
    for (int i = 0; i < 3; ++i) {
      on[i] = Allocate(cluster, bytes.size(), {.devices = {i}});
      EXPECT_TRUE(SameBytes(Download(cluster, on[i]), Bytes(bytes.size())));
    }
    Upload(cluster, on[0], bytes).Detach();
    cluster.Copy(on[1], on[0]).Detach();
    cluster.Copy(on[2], on[1]).Detach();
    EXPECT_TRUE(SameBytes(Download(cluster, on[2]), bytes));
  }
#else
  GTEST_SKIP() << "this build has no fake driver";
#endif
}

}  // namespace
}  // namespace berth::test
