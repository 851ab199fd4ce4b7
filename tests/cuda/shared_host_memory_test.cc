// Copies on different GPUs that use the same host memory.

#include <latch>

#include "absl/time/clock.h"
#include "cuda/fake_test.h"

namespace berth::test {
namespace {

enum class Host : uint8_t {
  kPinned,
  kOwned,
  kBorrowedTwice,
  kPinnedByCaller,
  kPinnedAndBorrowed,
  kOwnedAndBorrowed,
};

// The int parameter is how many earlier copies GPU 0 has made to the memory,
// since Berth binds a buffer to a device after a few.
class SharedHostMemoryTest
    : public FakeTest,
      public testing::WithParamInterface<std::tuple<Host, int>> {
 protected:
  static constexpr size_t kBytes = 4096;
  static constexpr size_t kHalf = kBytes / 2;
  static constexpr absl::Duration kMoment = absl::Milliseconds(10);

  void SetUp() override {
    Start({.devices = "cuda:0=16MiB,cuda:1=16MiB"});
    on0_ = DevicePattern(kBytes, 1, 0);
    on1_ = DevicePattern(kBytes, 2, 1);
    const auto [kind, earlier_copies] = GetParam();
    if (kind == Host::kPinned || kind == Host::kPinnedAndBorrowed) {
      host0_ = Pinned(kBytes);
    } else if (kind == Host::kBorrowedTwice) {
      host0_ = HostBuf<uint8_t>::Borrow(callers_);
    } else if (kind == Host::kPinnedByCaller) {
      host0_ = Must(service().Pin(std::span(callers_)));
    } else {
      host0_ = HostBuf<uint8_t>(kBytes);
    }
    host1_ = kind == Host::kPinned || kind == Host::kOwned
                 ? host0_
                 : HostBuf<uint8_t>::Borrow(host0_);
    for (int i = 0; i < earlier_copies; ++i)
      ASSERT_OK(service().Copy(host0_, on0_).Get());
    FillPattern(host0_, 3);
  }
  void TearDown() override {
    on0_ = on1_ = {};
    host0_ = host1_ = {};
    FakeTest::TearDown();
  }

  Bytes callers_ = Bytes(kBytes);
  DeviceRef<uint8_t> on0_;
  DeviceRef<uint8_t> on1_;
  // The same memory, as each GPU's copies name it.
  HostBuf<uint8_t> host0_;
  HostBuf<uint8_t> host1_;
};

TEST_P(SharedHostMemoryTest, AnUploadWaitsForADownloadAndTheOtherWayRound) {
  const DeviceRef<uint8_t> later = DevicePattern(kBytes, 4, 0);
  fake_cuda::PausedGpu paused0(0);
  fake_cuda::PausedGpu paused1(1);
  std::vector<Future<void>> copies;
  copies.push_back(service().Copy(host0_, on0_));
  copies.push_back(service().Copy(on1_, host1_));
  copies.push_back(service().Copy(host0_, later));
  Flush(1);
  paused0.Resume();
  EXPECT_FALSE(copies.back().WaitFor(kMoment));
  paused1.Resume();
  EXPECT_OK(GetAll(copies));
  EXPECT_TRUE(HasPattern(on1_, 1));
  EXPECT_TRUE(SameBytes(host0_, Pattern(kBytes, 4)));
}

TEST_P(SharedHostMemoryTest, SharedSourcesAndDisjointSlicesDoNotWait) {
  fake_cuda::PausedGpu paused(0);
  std::vector<Future<void>> stuck;
  stuck.push_back(service().Copy(on0_.Slice(0, 8), host0_.Slice(0, 8)));
  stuck.push_back(service().Copy(host0_.Slice(8, 8), on0_.Slice(8, 8)));
  EXPECT_OK(service().Copy(on1_.Slice(0, 8), host1_.Slice(0, 8)).Get());
  EXPECT_OK(
      service().Copy(host1_.Slice(kHalf, kHalf), on1_.Slice(0, kHalf)).Get());
  paused.Resume();
  EXPECT_OK(GetAll(stuck));
}

TEST_P(SharedHostMemoryTest,
       ACopyThatWaitsForAnotherGpuCanBeCancelledOrTimeOut) {
  fake_cuda::PausedGpu paused(0);
  Future<void> download = service().Copy(host0_, on0_);
  Future<void> cancelled = service().Copy(on1_, host1_);
  cancelled.Cancel();
  EXPECT_THAT(cancelled.Get(), StatusIs(Code::kCancelled));
  EXPECT_THAT(
      service().Copy(on1_, host1_, {.deadline = absl::Now() + kMoment}).Get(),
      StatusIs(Code::kDeadlineExceeded));
  paused.Resume();
  EXPECT_OK(download.Get());
  EXPECT_TRUE(HasPattern(on1_, 2));
}

TEST_P(SharedHostMemoryTest, TheOtherGpusFaultFailsOnlyItsOwnCopy) {
  const fake_cuda::PausedGpu paused(0);
  // A fill queued first keeps the upload from reading the host memory early, so
  // the download has to wait for GPU 0.
  Future<void> ahead = service().Fill(on0_, 0);
  Future<void> upload = service().Copy(on0_, host0_);
  Future<void> download = service().Copy(host1_, on1_);
  Flush(0);
  fake_cuda::RaiseStickyError(0);
  EXPECT_THAT(ahead.Get(), StatusIs(Code::kDataLoss));
  EXPECT_THAT(upload.Get(), StatusIs(Code::kDataLoss));
  EXPECT_OK(download.Get());
  EXPECT_TRUE(SameBytes(host0_, Pattern(kBytes, 2)));
}

TEST_P(SharedHostMemoryTest,
       AGpuDoesNotWaitForTheStreamOfADependentCopyOnAnother) {
  const Stream stream = Must(Stream::Create(device(1)));
  std::latch go_on(1);
  ASSERT_OK(stream.Call([&] { go_on.wait(); }));
  fake_cuda::PausedGpu paused(0);
  Future<void> download = service().Copy(host0_, on0_);
  Future<void> upload = service().Copy(on1_, host1_, {.after = stream});
  paused.Resume();
  Future<void> idle = device(0).Synchronize();
  EXPECT_TRUE(idle.WaitFor(absl::Seconds(30)));
  go_on.count_down();
  EXPECT_OK(idle.Get());
  EXPECT_OK(download.Get());
  EXPECT_OK(upload.Get());
  EXPECT_TRUE(HasPattern(on1_, 1));
}

INSTANTIATE_TEST_SUITE_P(
    Kinds, SharedHostMemoryTest,
    testing::Combine(testing::Values(Host::kPinned, Host::kOwned,
                                     Host::kBorrowedTwice,
                                     Host::kPinnedByCaller,
                                     Host::kPinnedAndBorrowed,
                                     Host::kOwnedAndBorrowed),
                     testing::Values(0, 8)));

using SharedPinnedMemoryTest = FakeTest;

TEST_F(SharedPinnedMemoryTest, ALaunchWaitsForAnotherGpusDownload) {
  Start({.devices = "cuda:0=16MiB,cuda:1=16MiB"});
  const DeviceRef<uint8_t> source = DevicePattern(4096, 1);
  const PinnedBuf<uint8_t> host = Pinned(4096);
  fake_cuda::PausedGpu paused(0);
  Future<void> download = service().Copy(host, source);
  Bytes seen;
  const auto read = [&](const Stream&) {
    seen.assign(host.begin(), host.end());
  };
  Future<void> cancelled = device(1).Submit(read, {host}, {});
  cancelled.Cancel();
  EXPECT_THAT(cancelled.Get(), StatusIs(Code::kCancelled));
  Future<void> launch = device(1).Submit(read, {host}, {});
  Flush(1);
  paused.Resume();
  EXPECT_OK(launch.Get());
  EXPECT_OK(download.Get());
  EXPECT_TRUE(SameBytes(seen, Pattern(4096, 1)));
}

TEST_F(SharedPinnedMemoryTest,
       ABlockedGpuDelaysNoCopyOfOtherSlicesOfASharedBuffer) {
  Start({.devices = "cuda:0=16MiB,cuda:1=16MiB"});
  const DeviceRef<uint8_t> on0 = OnDevice(64, 0);
  const DeviceRef<uint8_t> on1 = OnDevice(64, 1);
  const PinnedBuf<uint8_t> host = Pinned(128);
  ASSERT_OK(service().Copy(on0, host.Slice(0, 64)).Get());
  ASSERT_OK(service().Copy(host.Slice(64, 64), on1).Get());
  fake_cuda::HeldCalls held("cuMemcpyHtoDAsync");
  Future<void> blocked = service().Copy(on0, host.Slice(0, 64));
  held.WaitForArrivals(1);
  EXPECT_OK(service().Copy(host.Slice(64, 64), on1).Get());
  held.Release();
  EXPECT_OK(blocked.Get());
}

TEST_F(SharedPinnedMemoryTest,
       UploadingASharedSourceDoesNotWaitForABlockedGpu) {
  Start({.devices = "cuda:0=16MiB,cuda:1=16MiB"});
  const DeviceRef<uint8_t> on0 = OnDevice(64, 0);
  const DeviceRef<uint8_t> on1 = OnDevice(64, 1);
  const PinnedBuf<uint8_t> weights = Pinned(64);
  ASSERT_OK(service().Copy(on0, weights).Get());
  fake_cuda::HeldCalls held("cuMemsetD8Async");
  Future<void> blocked = service().Fill(on0, 0);
  held.WaitForArrivals(1);
  Future<void> upload = service().Copy(on1, weights);
  EXPECT_TRUE(upload.WaitFor(absl::Seconds(30)));
  held.Release();
  EXPECT_OK(upload.Get());
  EXPECT_OK(blocked.Get());
}

TEST_F(SharedPinnedMemoryTest,
       AnotherGpusFullQueueRefusesNoCopyThatWaitsForIt) {
  Start({.devices = "cuda:0=16MiB,cuda:1=16MiB", .max_queued_requests = 1});
  const DeviceRef<uint8_t> on0 = DevicePattern(64, 1, 0);
  const DeviceRef<uint8_t> on1 = OnDevice(64, 1);
  const PinnedBuf<uint8_t> host = Pinned(64);
  fake_cuda::PausedGpu paused(0);
  Future<void> download = service().Copy(host, on0);
  Future<void> upload = service().Copy(on1, host);
  paused.Resume();
  EXPECT_OK(download.Get());
  EXPECT_OK(upload.Get());
  EXPECT_TRUE(HasPattern(on1, 1));
}

TEST_F(SharedPinnedMemoryTest, ADownloadThatTimedOutCanBeRetriedOnAnotherGpu) {
  Start({.devices = "cuda:0=16MiB,cuda:1=16MiB"});
  const DeviceRef<uint8_t> on0 = DevicePattern(64, 1, 0);
  const DeviceRef<uint8_t> replica = DevicePattern(64, 2, 1);
  // After a few copies the memory is bound to GPU 0.
  for (const int earlier_copies : {0, 8}) {
    Bytes bytes(64);
    const auto host = HostBuf<uint8_t>::Borrow(bytes);
    for (int i = 0; i < earlier_copies; ++i)
      ASSERT_OK(service().Copy(host, on0).Get());
    fake_cuda::PausedGpu paused(0);
    const absl::Time soon = absl::Now() + absl::Milliseconds(50);
    EXPECT_THAT(service().Copy(host, on0, {.deadline = soon}).Get(),
                StatusIs(Code::kDeadlineExceeded));
    Future<void> retry = service().Copy(host, replica);
    EXPECT_TRUE(retry.WaitFor(absl::Seconds(30)));
    paused.Resume();
    EXPECT_OK(retry.Get());
    ASSERT_OK(device(0).Synchronize().Get());
    EXPECT_TRUE(SameBytes(bytes, Pattern(64, 2)));
  }
}

}  // namespace
}  // namespace berth::test
