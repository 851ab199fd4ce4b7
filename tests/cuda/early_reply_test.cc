// Whether work may still use memory after a deadline or fault ends its request.

#include <latch>
#include <memory>

#include "absl/time/clock.h"
#include "berth/metrics.h"
#include "cuda/fake_test.h"

namespace berth::test {
namespace {

class EarlyReplyTest : public FakeTest {
 protected:
  // Long enough for a copy to reach the driver on a busy machine.
  static constexpr absl::Duration kWait = absl::Milliseconds(500);

  // Starts a copy with a deadline, and waits until the driver has received it.
  template <typename To, typename From>
  Future<void> BeginCopy(const To& to, const From& from) {
    const uint64_t before = fake_cuda::Submissions();
    Future<void> copy =
        service().Copy(to, from, {.deadline = absl::Now() + kWait});
    fake_cuda::WaitForSubmissions(before + 1);
    return copy;
  }
};

TEST_F(EarlyReplyTest, ATimedOutCopysStatusSaysWhetherItIsStillRunning) {
  Start({.devices = "cuda:0=16MiB"});
  const DeviceRef<uint8_t> buffer = DevicePattern(64, 1);
  const PinnedBuf<uint8_t> host = Pinned(64);
  fake_cuda::PausedGpu paused(0);
  Future<void> running = BeginCopy(host, buffer);
  // Only the actor knows that a copy never started. On a busy machine the
  // supervisor may answer first.
  EXPECT_TRUE(Eventually([&] {
    const absl::Status dropped =
        service().Copy(buffer, host, {.deadline = absl::Now() + kWait}).Get();
    EXPECT_THAT(dropped, StatusIs(Code::kDeadlineExceeded));
    return ReasonOf(dropped) == Reason::kNone;
  }));

  const absl::Status status = running.Get();
  EXPECT_THAT(status,
              StatusIs(Code::kDeadlineExceeded, HasSubstr("still be running")));
  EXPECT_EQ(ReasonOf(status), Reason::kStillRunning);
  Future<void> ended = device().Synchronize();
  Flush();
  EXPECT_FALSE(ended.ready());
  paused.Resume();
  EXPECT_OK(ended.Get());
  EXPECT_TRUE(SameBytes(host, Pattern(64, 1)));
}

TEST_F(EarlyReplyTest, MemoryWithNoOwnerIsNotTouchedAfterTheReply) {
  Start({.devices = "cuda:0=16MiB"});
  const DeviceRef<uint8_t> buffer = OnDevice(64);
  const DeviceRef<uint8_t> theirs = OnDevice(64);
  Bytes callers(64);
  const PinnedBuf<uint8_t> pinned = Must(service().Pin(std::span(callers)));
  const PinnedBuf<uint8_t> host = Pinned(64);
  fake_cuda::PausedGpu paused(0);
  std::vector<Future<void>> copies;
  copies.push_back(BeginCopy(device().Wrap(theirs.data(), 64), host));
  copies.push_back(BeginCopy(pinned, buffer));
  // Owned memory allows an early reply. This deadline is the last, so the other
  // two have passed once it has.
  const auto owner = std::make_shared<DeviceRef<uint8_t>>(OnDevice(64));
  EXPECT_EQ(
      ReasonOf(
          BeginCopy(device().Wrap(owner->data(), 64, owner), buffer).Get()),
      Reason::kStillRunning);
  for (const Future<void>& copy : copies) EXPECT_FALSE(copy.ready());
  paused.Resume();
  for (Future<void>& copy : copies) {
    const absl::Status status = copy.Get();
    EXPECT_THAT(status, StatusIs(Code::kDeadlineExceeded));
    EXPECT_EQ(ReasonOf(status), Reason::kNone);
  }
}

TEST_F(EarlyReplyTest, DeadlinesFireWhileDestroyingAnEventWouldBlock) {
  Start({.devices = "cuda:0=16MiB"});
  const DeviceRef<uint8_t> buffer = OnDevice(64);
  const PinnedBuf<uint8_t> host = Pinned(64);
  const Stream stream = Must(Stream::Create(device()));
  std::latch go_on(1);
  ASSERT_OK(stream.Call([&] { go_on.wait(); }));
  Future<void> after_stream = service().Copy(
      buffer, host, {.deadline = absl::Now() + kLongWait, .after = stream});
  go_on.count_down();
  ASSERT_OK(after_stream.Get());
  Flush();

  // Only the supervisor's deadline list still refers to that copy.
  const fake_cuda::HeldCalls destroys("cuEventDestroy");
  const fake_cuda::HeldCalls uploads("cuMemcpyHtoDAsync");
  for (int i = 0; i < 2; ++i) {
    Future<void> copy =
        service().Copy(buffer, host, {.deadline = absl::Now() + kWait});
    ASSERT_TRUE(copy.WaitFor(absl::Seconds(30)));
    EXPECT_THAT(copy.Get(), StatusIs(Code::kDeadlineExceeded));
  }
}

TEST_F(EarlyReplyTest, AMigrationsWaitEndsWhileItsDestinationIsBlocked) {
  Start({.devices = "cuda:0=16MiB,cuda:1=16MiB", .stall_timeout = kLongWait});
  const DeviceRef<uint8_t> source = OnDevice(64, 0);
  const DeviceRef<uint8_t> other = OnDevice(64, 1);
  fake_cuda::HeldCalls held("cuMemcpyHtoDAsync");
  Future<void> blocked = service().Copy(other, Pinned(64));
  held.WaitForArrivals(1);
  auto migration = service().Migrate(source, {.wait = kWait});
  Future<void> later_write = service().Fill(source, 0);
  ASSERT_TRUE(migration.WaitFor(absl::Seconds(30)));
  EXPECT_THAT(migration.Get(), StatusIs(Code::kDeadlineExceeded));
  EXPECT_OK(later_write.Get());
  held.Release();
  EXPECT_OK(blocked.Get());
  EXPECT_TRUE(Eventually([&] { return DeviceStats(1).buffers.current == 1; }));
}

TEST_F(EarlyReplyTest, AWaitThatEndsInADevicesQueueIsCountedAndNamesHolders) {
  Start({.devices = "cuda:0=16MiB", .stall_timeout = kLongWait});
  const auto kept =
      Must(service().Allocate<char>(kMiB, {.tenant = "ads", .label = "model"}));
  DeviceRef<uint8_t> dropped = OnDevice(12 * kMiB);
  fake_cuda::PausedGpu paused(0);
  Future<void> fill = service().Fill(dropped, 0);
  dropped = {};
  Flush();

  const AllocateOptions options = {.wait = absl::Milliseconds(100),
                                   .tenant = "ads"};
  const auto timed_out =
      StatusIs(Code::kDeadlineExceeded, HasSubstr("1 MiB in \"model\""));
  // On a busy machine the supervisor may answer first, and it names no holders.
  EXPECT_TRUE(Eventually([&] {
    return testing::Value(service().Allocate<char>(8 * kMiB, options).Get(),
                          timed_out);
  }));
  const std::vector<size_t> halves = {4 * kMiB, 4 * kMiB};
  EXPECT_TRUE(Eventually([&] {
    return testing::Value(
        service()
            .AllocateGroup<char>(halves, Spread::kOneDevice, options)
            .Get(),
        timed_out);
  }));
  using testing::ContainsRegex;
  EXPECT_THAT(PrometheusMetrics(service()),
              testing::AllOf(
                  ContainsRegex("tenant_waits_total.tenant=.ads.. [2-9]"),
                  ContainsRegex("tenant_refusals_total.tenant=.ads.. [2-9]")));
  paused.Resume();
  EXPECT_OK(fill.Get());
}

// The parameter is whether the GPU faults while the function given to Submit
// runs, rather than after it returns.
class RunningFunctionTest : public FakeTest,
                            public testing::WithParamInterface<bool> {};

TEST_P(RunningFunctionTest, ARunningHostFunctionKeepsItsBuffersAfterAFault) {
  Start({.devices = "cuda:0=16MiB,cuda:1=16MiB", .max_pinned_bytes = 4 * kMiB});
  std::latch began(1);
  std::latch go_on(1);
  const bool during = GetParam();
  const uint64_t records = fake_cuda::Calls("cuEventRecord");
  Future<void> launch = device().Submit(
      [&](const Stream& stream) {
        EXPECT_OK(stream.Call([&] {
          began.count_down();
          go_on.wait();
        }));
        began.wait();
        if (during) fake_cuda::RaiseStickyError(0);
      },
      {}, {Pinned(4 * kMiB)});
  if (!during) {
    EXPECT_TRUE(Eventually(
        [&] { return fake_cuda::Calls("cuEventRecord") > records; }));
    fake_cuda::RaiseStickyError(0);
  }
  EXPECT_TRUE(Eventually(
      [&] { return device().Health().load.health == Health::kFailed; }));
  EXPECT_FALSE(launch.WaitFor(absl::Milliseconds(30)));
  EXPECT_FALSE(service().AllocatePinned<uint8_t>(1).Get().ok());
  go_on.count_down();
  EXPECT_THAT(launch.Get(), StatusIs(Code::kDataLoss));
  EXPECT_OK(service().AllocatePinned<uint8_t>(1).Get());
}

INSTANTIATE_TEST_SUITE_P(During, RunningFunctionTest, testing::Bool());

}  // namespace
}  // namespace berth::test
