// Failed, stalled and overloaded devices.

#include <pthread.h>

#include <array>
#include <future>
#include <latch>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "berth/graph.h"
#include "berth/log.h"
#include "berth/metrics.h"
#include "cuda/fake_test.h"
#include "service/access.h"
#include "service/allocate.h"
#include "support/no_new_threads.h"

namespace berth::test {
namespace {

constexpr absl::Duration kSoon = absl::Milliseconds(30);

class FaultTest : public FakeTest {
 protected:
  bool Becomes(Health health, int index = 0) {
    return Eventually(
        [&] { return device(index).Health().load.health == health; });
  }
  // For tests with a short `stall_timeout`, where a busy machine can make the
  // device stall during their set-up.
  DeviceRef<uint8_t> OnHealthyDevice(size_t bytes, int index = 0) {
    auto buffer =
        Must(device(index).Allocate<uint8_t>(bytes, {.wait = kLongWait}));
    EXPECT_TRUE(Becomes(Health::kHealthy, index));
    return buffer;
  }
  void TearDown() override {
    FakeTest::TearDown();
    SetLogSink(nullptr);
  }
};

class LateZeroingTest : public FaultTest {
 protected:
  void SetUp() override {
    FaultTest::SetUp();
    Start({.devices = "cuda:0=16MiB"});
    ASSERT_OK(service().Fill(OnDevice(16 * kMiB), 7).Get());
  }
  // Allocates as a cluster node does.
  DeviceRef<uint8_t> Grant() {
    return Must(Future<DeviceRef<uint8_t>>(internal::AllocateForCopies(
        *internal::Access::RuntimeOf(service()), 0, 16 * kMiB, {}, {})));
  }
};

TEST_F(LateZeroingTest, TheGrantDoesNotWaitButTheFirstCopyDoes) {
  fake_cuda::PausedGpu paused(0);
  const DeviceRef<uint8_t> buffer = Grant();
  const PinnedBuf<uint8_t> host = PinnedPattern(4096, 1);
  Future<void> download = service().Copy(host, buffer.Slice(15 * kMiB, 4096),
                                         {.priority = Priority::kUrgent});
  paused.Resume();
  ASSERT_OK(download.Get());
  EXPECT_THAT(host, testing::Each(0));
}

TEST_F(LateZeroingTest, AFailureLetsNoCopyReadTheOldBytes) {
  fake_cuda::FailCalls("cuMemsetD8Async", CUDA_ERROR_INVALID_VALUE);
  const DeviceRef<uint8_t> buffer = Grant();
  EXPECT_FALSE(service().Copy(Pinned(4096), buffer.Slice(0, 4096)).Get().ok());
  EXPECT_TRUE(Becomes(Health::kFailed));
}

TEST_F(FaultTest, AFaultFailsEveryDeviceOnItsGpuAndNoOther) {
  std::promise<std::string> logged;
  SetLogSink([&](LogLevel level, std::string_view line) {
    if (level == LogLevel::kError) logged.set_value(std::string{line});
  });
  Start({.devices = "cuda:0=2x16MiB,cuda:1=16MiB"});
  const DeviceRef<uint8_t> buffer = OnDevice(16 * kMiB);
  const DeviceRef<uint8_t> sibling = OnDevice(16 * kMiB, 1);
  DeviceRef<uint8_t> elsewhere = OnDevice(16 * kMiB, 2);
  const PinnedBuf<uint8_t> host = PinnedPattern(4096, 1);
  EXPECT_THAT(device().Allocate<int>(1).Get(),
              StatusIs(Code::kResourceExhausted));
  EXPECT_OK(device().Health().cause);

  const fake_cuda::PausedGpu paused(0);
  std::vector<Future<void>> queued;
  queued.reserve(50);
  for (int i = 0; i < 50; ++i)
    queued.push_back(service().Copy(buffer.Slice(0, 4096), host));
  auto stranded = device(1).Allocate<int>(1, {.wait = kLongWait});
  auto movable = service().Allocate<int>(1, {.wait = kLongWait});
  Flush();
  fake_cuda::RaiseStickyError(0);

  const auto original_cause =
      StatusIs(Code::kDataLoss, HasSubstr("ILLEGAL_ADDRESS"));
  for (Future<void>& copy : queued) EXPECT_THAT(copy.Get(), original_cause);
  const std::vector<DeviceState> states = service().Health();
  for (const int index : {0, 1}) {
    EXPECT_EQ(states[index].load.health, Health::kFailed);
    EXPECT_THAT(states[index].cause, original_cause);
    EXPECT_TRUE(states[index].restart_needed);
  }
  EXPECT_FALSE(states[2].restart_needed);
  EXPECT_THAT(stranded.Get(), original_cause);
  EXPECT_FALSE(sibling.ok());
  EXPECT_THAT(sibling.status(), original_cause);
  EXPECT_THAT(service().Copy(host, sibling.Slice(0, 4096)).Get(),
              original_cause);
  EXPECT_THAT(service().Resume(0), original_cause);
  EXPECT_THAT(logged.get_future().get(), HasSubstr("new process"));

  elsewhere = {};
  EXPECT_EQ(Must(movable.Get()).device(), 2);
  EXPECT_TRUE(SameBytes(host, Pattern(4096, 1)));
  EXPECT_TRUE(HasPattern(DevicePattern(4096, 2, 2), 2));
  EXPECT_OK(service().AllocatePinned<uint8_t>(64 * kMiB).Get());
}

TEST_F(FaultTest, AGraphsFunctionThatIsRunningOutlivesTheFault) {
  Start({.devices = "cuda:0=16MiB"});
  const Stream stream = Must(Stream::Create(device()));
  std::latch began(1);
  std::latch go_on(1);
  std::weak_ptr<int> captured;
  {
    const Graph graph =
        Must(Graph::Capture(stream, {}, [&](const Stream& capturing) {
          const auto value = std::make_shared<int>();
          captured = value;
          return capturing.Call([&, value] {
            began.count_down();
            go_on.wait();
          });
        }));
    ASSERT_OK(graph.Replay(stream));
    began.wait();
    fake_cuda::RaiseStickyError(0);
  }
  EXPECT_TRUE(Becomes(Health::kFailed));
  Flush();
  EXPECT_FALSE(captured.expired());
  go_on.count_down();
  EXPECT_TRUE(Eventually([&] { return captured.expired(); }));
}

TEST_F(FaultTest, OtherGpusAreProbedAndNotAssumedHealthy) {
  Start({.devices = "cuda:0=16MiB,cuda:1=16MiB,cuda:2=16MiB"});
  const Stream stream = Must(Stream::Create(device()));
  const DeviceRef<uint8_t> idle = OnDevice(1, 1);
  fake_cuda::RaiseStickyError(0);
  fake_cuda::RaiseStickyError(1, CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_THAT(stream.Synchronize(), StatusIs(Code::kDataLoss));
  // ok() makes no driver call, so only a probe can have found this fault.
  EXPECT_TRUE(Eventually([&] { return !idle.ok(); }));
  EXPECT_THAT(idle.status(),
              StatusIs(Code::kDataLoss, HasSubstr("LAUNCH_FAILED")));
  EXPECT_TRUE(Becomes(Health::kFailed, 0));
  EXPECT_EQ(Must(service().Allocate<int>(1)).device(), 2);
}

TEST_F(FaultTest, AskingAnIdleDevicesHealthFindsItsFault) {
  Start({.devices = "cuda:0=16MiB"});
  fake_cuda::RaiseStickyError(0);
  EXPECT_TRUE(Becomes(Health::kFailed));
}

TEST_F(FaultTest, ReadingAnIdleDevicesMetricsFindsItsFault) {
  Start({.devices = "cuda:0=16MiB"});
  fake_cuda::RaiseStickyError(0);
  EXPECT_TRUE(Eventually([&] {
    return absl::StrContains(PrometheusMetrics(service()),
                             R"(state="failed"} 1)");
  }));
}

TEST_F(FaultTest, ANonStickyErrorFreesNoMemoryThatACopyIsUsing) {
  Start({.devices = "cuda:0=16MiB"});
  DeviceRef<uint8_t> buffer = OnDevice(4096);
  const PinnedBuf<uint8_t> host = Pinned(4096);
  fake_cuda::PausedGpu paused(0);
  fake_cuda::FailCalls("cuEventQuery", CUDA_ERROR_ECC_UNCORRECTABLE);
  Future<void> copy = service().Copy(std::exchange(buffer, {}), host);
  EXPECT_FALSE(copy.WaitFor(kSoon));
  paused.Resume();
  EXPECT_THAT(copy.Get(), StatusIs(Code::kDataLoss, HasSubstr("214")));
}

TEST_F(FaultTest, ANonStickyErrorFreesNoMemoryThatTheApplicationIsUsing) {
  Start({.devices = "cuda:0=16MiB"});
  const Stream stream = Must(Stream::Create(device()));
  DeviceRef<uint8_t> buffer = OnDevice(16 * kMiB);
  std::latch go_on(1);
  ASSERT_OK(stream.Call([&] { go_on.wait(); }));
  ASSERT_OK(std::exchange(buffer, {}).RecordUse(stream));
  const uint64_t polls = fake_cuda::Calls("cuEventQuery");
  fake_cuda::FailCalls("cuEventQuery", CUDA_ERROR_ECC_UNCORRECTABLE);
  EXPECT_TRUE(
      Eventually([&] { return fake_cuda::Calls("cuEventQuery") > polls + 2; }));
  EXPECT_THAT(device().Allocate<int>(1).Get(),
              StatusIs(Code::kResourceExhausted));

  // An error that persists fails the device.
  fake_cuda::FailCalls("cuEventQuery", CUDA_ERROR_ECC_UNCORRECTABLE, 0,
                       /*count=*/-1);
  EXPECT_THAT(device().Allocate<int>(1, {.wait = kLongWait}).Get(),
              StatusIs(Code::kDataLoss, HasSubstr("214")));
  go_on.count_down();
  EXPECT_OK(stream.Synchronize());
}

TEST_F(FaultTest, ASourceGpusStallOrErrorLeavesTheDestinationHealthy) {
  Start({.devices = "cuda:0=16MiB,cuda:1=16MiB", .stall_timeout = 10 * kSoon},
        {.peer_access = false});
  const DeviceRef<uint8_t> source = OnHealthyDevice(64, 0);
  const DeviceRef<uint8_t> target = OnHealthyDevice(64, 1);
  fake_cuda::PausedGpu paused(0);
  Future<void> copy = service().Copy(target, source);
  ASSERT_TRUE(Becomes(Health::kStalled, 0));
  EXPECT_TRUE(Becomes(Health::kHealthy, 1));

  fake_cuda::FailCalls("cuEventQuery", CUDA_ERROR_ECC_UNCORRECTABLE);
  paused.Resume();
  EXPECT_THAT(copy.Get().message(), HasSubstr("214"));
  EXPECT_TRUE(Becomes(Health::kFailed, 0));
  EXPECT_OK(device(1).Health().cause);
}

// Device 1's actor polls a copy on GPU 0, and is then blocked in the driver.
class BlockedPeerActorTest : public FaultTest {
 protected:
  void StartCopy(absl::Duration stall_timeout) {
    Start({.devices = "cuda:0=16MiB,cuda:1=16MiB",
           .stall_timeout = stall_timeout},
          {.peer_access = false});
    const DeviceRef<uint8_t> source = OnHealthyDevice(64, 0);
    const DeviceRef<uint8_t> target = OnHealthyDevice(64, 1);
    paused_.emplace(0);
    const uint64_t before = fake_cuda::Submissions();
    copy_ = service().Copy(target, source);
    fake_cuda::WaitForSubmissions(before + 1);
  }
  void BlockTheActor() { held_.emplace("cuEventQuery").WaitForArrivals(1); }
  void TearDown() override {
    held_.reset();
    paused_.reset();
    EXPECT_OK(copy_.Get());
    FaultTest::TearDown();
  }

  std::optional<fake_cuda::PausedGpu> paused_;
  std::optional<fake_cuda::HeldCalls> held_;
  Future<void> copy_;
};

TEST_F(BlockedPeerActorTest, DoesNotMarkTheSourceGpuStalled) {
  StartCopy(absl::Seconds(1));
  BlockTheActor();
  paused_->Resume();
  ASSERT_TRUE(Becomes(Health::kStalled, 1));
  EXPECT_EQ(device(0).Health().load.health, Health::kHealthy);
}

TEST_F(BlockedPeerActorTest, DoesNotClearTheSourceGpusStall) {
  StartCopy(10 * kSoon);
  ASSERT_TRUE(Becomes(Health::kStalled, 0));
  BlockTheActor();
  ASSERT_TRUE(Becomes(Health::kStalled, 1));
  EXPECT_EQ(device(0).Health().load.health, Health::kStalled);
}

TEST_F(FaultTest, WithNoMoreThreadsTheLogStillRunsOnNoActor) {
  std::promise<std::string> thread;
  SetLogSink([&](LogLevel level, std::string_view /*line*/) {
    if (level != LogLevel::kError) return;
    std::array<char, 16> name = {};
    pthread_getname_np(pthread_self(), name.data(), name.size());
    thread.set_value(name.data());
  });
  Start({.devices = "cuda:0=16MiB"});
  const NoNewThreads no_new_threads;
  fake_cuda::RaiseStickyError(0);
  ASSERT_TRUE(Becomes(Health::kFailed));
  EXPECT_THAT(thread.get_future().get(), HasSubstr("berth-log"));
}

TEST_F(FaultTest, ACopyCancelledHalfwayKeepsItsMemoryUntilItsPiecesEnd) {
  Start({.devices = "cuda:0=256MiB"});
  DeviceRef<uint8_t> buffer = OnDevice(256 * kMiB);
  const PinnedBuf<uint8_t> host = Pinned(256 * kMiB);
  fake_cuda::PausedGpu paused(0);
  const uint64_t before = fake_cuda::Submissions();
  Future<void> copy = service().Copy(std::exchange(buffer, {}), host);
  fake_cuda::WaitForSubmissions(before + 1);
  copy.Cancel();
  auto next = device().Allocate<uint8_t>(1);
  EXPECT_FALSE(next.WaitFor(kSoon));
  EXPECT_FALSE(copy.ready());
  paused.Resume();
  EXPECT_THAT(copy.Get(), StatusIs(Code::kCancelled));
  EXPECT_OK(next.Get());
}

TEST_F(FaultTest, PlacementSkipsAStalledDeviceUntilItMakesProgress) {
  Start({.devices = "cuda:0=64MiB,cuda:1=16MiB", .stall_timeout = 10 * kSoon});
  const DeviceRef<uint8_t> buffer = OnHealthyDevice(64);
  const PinnedBuf<uint8_t> host = PinnedPattern(64, 1);
  fake_cuda::PausedGpu paused(0);
  Future<void> copy = service().Copy(buffer, host);
  ASSERT_TRUE(
      Eventually([&] { return Must(device().Stats()).active_streams == 1; }));
  ASSERT_TRUE(Becomes(Health::kStalled));
  EXPECT_EQ(ReasonOf(device().Health().cause), Reason::kStalled);
  EXPECT_EQ(ReasonOf(device().Allocate<int>(1).Get().status()),
            Reason::kStalled);
  EXPECT_EQ(Must(service().Allocate<int>(1)).device(), 1);
  // A copy that times out does not count as progress.
  EXPECT_THAT(
      service().Copy(host, buffer, {.deadline = absl::Now() + kSoon}).Get(),
      StatusIs(Code::kDeadlineExceeded));
  EXPECT_EQ(device().Health().load.health, Health::kStalled);

  paused.Resume();
  EXPECT_OK(copy.Get());
  EXPECT_TRUE(Becomes(Health::kHealthy));
  EXPECT_TRUE(HasPattern(buffer, 1));
}

TEST_F(FaultTest, TimeoutsAndStallDetectionWorkWhileTheActorIsBlocked) {
  Start({.devices = "cuda:0=64MiB", .stall_timeout = 10 * kSoon});
  const DeviceRef<uint8_t> buffer = OnHealthyDevice(64);
  const PinnedBuf<uint8_t> host = Pinned(64);
  fake_cuda::HeldCalls held("cuMemcpyHtoDAsync");
  Future<void> copy = service().Copy(buffer, host);
  held.WaitForArrivals(1);
  auto allocation = device().Allocate<int>(1, {.wait = kSoon});
  Future<void> drain = service().Drain(0, kSoon);
  EXPECT_FALSE(allocation.Get().ok());
  EXPECT_THAT(drain.Get(), StatusIs(Code::kDeadlineExceeded));
  EXPECT_TRUE(Becomes(Health::kStalled));
  EXPECT_EQ(Must(device().Stats()).health, Health::kStalled);
  held.Release();
  EXPECT_OK(copy.Get());
  ASSERT_OK(service().Resume(0));
  EXPECT_TRUE(Becomes(Health::kHealthy));
  EXPECT_EQ(DeviceStats().buffers.current, 1);
}

TEST_F(FaultTest, AMillionRequestsToAStalledDeviceAreAllAnswered) {
  Start({.devices = "cuda:0=64MiB",
         .max_queued_requests = 1024,
         .stall_timeout = 10 * kSoon});
  const DeviceRef<uint8_t> buffer = OnHealthyDevice(64);
  DeviceRef<uint8_t> spare = OnHealthyDevice(kMiB);
  const PinnedBuf<uint8_t> host = Pinned(64);
  fake_cuda::PausedGpu paused(0);
  std::vector<Future<void>> admitted;
  int refused = 0;
  for (int i = 0; i < 1'000'000; ++i) {
    Future<void> copy = service().Copy(buffer, host);
    if (!copy.ready()) {
      admitted.push_back(std::move(copy));
    } else if (absl::IsUnavailable(copy.Get())) {
      ++refused;
    }
  }
  // Only the admitted requests take memory; the rest were refused at once.
  EXPECT_EQ(admitted.size(), 1024);
  EXPECT_EQ(refused, 1'000'000 - 1024);
  ASSERT_TRUE(Becomes(Health::kStalled));
  EXPECT_EQ(ReasonOf(service().Copy(buffer, host).Get()), Reason::kStalled);
  spare = {};
  EXPECT_EQ(DeviceStats().buffers.current, 1);

  service().Shutdown();
  for (Future<void>& copy : admitted)
    EXPECT_THAT(copy.Get(), StatusIs(Code::kCancelled));
  paused.Resume();
  EXPECT_OK(service().Shutdown(absl::Now() + kLongWait));
}

TEST_F(FaultTest, ShutdownCancelsWhatIsLeftAtItsDeadline) {
  Start({.devices = "cuda:0=16MiB,cuda:1=16MiB", .stall_timeout = kLongWait});
  const DeviceRef<uint8_t> other = OnDevice(64, 1);
  DeviceRef<uint8_t> buffer = OnDevice(12 * kMiB);
  Bytes borrowed(64, 7);
  fake_cuda::PausedGpu paused(0);
  std::vector<Future<void>> unfinished;
  unfinished.push_back(
      service().Copy(HostBuf<uint8_t>::Borrow(borrowed), buffer.Slice(0, 64)));
  unfinished.push_back(service().Fill(buffer, 1));
  unfinished.push_back(service().Copy(other, buffer.Slice(0, 64)));
  unfinished.push_back(
      device().Submit([](const Stream&) { ADD_FAILURE(); }, {buffer}, {}));
  unfinished.push_back(device().Synchronize());
  auto migration = service().Migrate(buffer);
  auto zeroed = device().Allocate<int>(1, {.zeroed = true});
  Flush();

  EXPECT_THAT(service().Shutdown(absl::Now() + kSoon),
              StatusIs(Code::kDeadlineExceeded, HasSubstr("has not ended")));
  for (Future<void>& request : unfinished)
    EXPECT_THAT(request.Get(), StatusIs(Code::kCancelled));
  EXPECT_THAT(migration.Get(), StatusIs(Code::kCancelled));
  EXPECT_THAT(zeroed.Get(), StatusIs(Code::kCancelled));
  buffer = {};
  EXPECT_GE(fake_cuda::DeviceBytes(0), 12 * kMiB);

  paused.Resume();
  EXPECT_OK(service().Shutdown(absl::Now() + kLongWait));
  EXPECT_EQ(fake_cuda::DeviceBytes(0), 0);
  EXPECT_EQ(borrowed, Bytes(64, 7));
}

TEST_F(FaultTest, ShutdownCancelsRequestsQueuedBehindABlockedMapping) {
  Start({.devices = "cuda:0=64MiB", .stall_timeout = kLongWait});
  fake_cuda::HeldCalls held("cuMemCreate");
  auto group =
      service().AllocateGroup<char>(std::array{kMiB, kMiB}, Spread::kOneDevice);
  auto pinned = service().AllocatePinned<char>(kMiB);
  held.WaitForArrivals(2);
  Future<void> barrier = device().Synchronize();
  Future<MemoryStats> stats = device().MemoryStats();

  EXPECT_THAT(service().Shutdown(absl::Now()),
              StatusIs(Code::kDeadlineExceeded));
  EXPECT_THAT(group.Get(), StatusIs(Code::kCancelled));
  EXPECT_THAT(pinned.Get(), StatusIs(Code::kCancelled));
  EXPECT_THAT(barrier.Get(), StatusIs(Code::kCancelled));
  EXPECT_THAT(stats.Get(), StatusIs(Code::kCancelled));
  held.Release();
  EXPECT_OK(service().Shutdown(absl::Now() + kLongWait));
}

TEST_F(FaultTest, OneStalledDeviceDoesNotCutAnothersShutdownShort) {
  Start({.devices = "cuda:0=16MiB,cuda:1=16MiB",
         .stall_timeout = absl::Seconds(2)});
  const DeviceRef<uint8_t> stuck = OnDevice(64, 0);
  const DeviceRef<uint8_t> healthy = OnDevice(64, 1);
  fake_cuda::PausedGpu paused(0);
  Future<void> stuck_fill = service().Fill(stuck, 0);
  ASSERT_TRUE(Becomes(Health::kStalled));

  std::latch go_on(1);
  Future<void> launch =
      device(1).Submit([&](const Stream&) { go_on.wait(); }, {}, {healthy});
  Future<void> behind = service().Fill(healthy, 0);
  const std::jthread shutdown_thread([&] { service().Shutdown(); });
  EXPECT_FALSE(behind.WaitFor(4 * kSoon));
  go_on.count_down();
  EXPECT_OK(launch.Get());
  EXPECT_OK(behind.Get());
  EXPECT_THAT(stuck_fill.Get(), StatusIs(Code::kCancelled));
  paused.Resume();
  EXPECT_OK(service().Shutdown(absl::Now() + kLongWait));
}

TEST_F(FaultTest, AQueueIsLimitedInBytesAndACallerMayWaitForRoom) {
  Start({.devices = "cuda:0=64MiB,cuda:1=64MiB", .max_queued_bytes = 3 * kMiB});
  const DeviceRef<uint8_t> buffer = OnDevice(4 * kMiB);
  const DeviceRef<uint8_t> half = buffer.Slice(0, 2 * kMiB);
  const DeviceRef<uint8_t> other = OnDevice(2 * kMiB, 1);
  EXPECT_OK(service().Fill(buffer, 0).Get());

  fake_cuda::PausedGpu paused(0);
  Future<void> first = service().Fill(half, 0);
  const absl::Status refused = service().Copy(half, other).Get();
  EXPECT_THAT(refused,
              StatusIs(Code::kUnavailable,
                       HasSubstr("3145728 bytes, with 1 and 2097152")));
  EXPECT_EQ(ReasonOf(service().Fill(half, 0, {.wait_for_room = kSoon}).Get()),
            Reason::kQueueFull);
  EXPECT_EQ(device(1).Health().load.queue_depth, 0);
  Future<void> small = service().Fill(half.Slice(0, kMiB), 0);
  EXPECT_FALSE(small.ready());

  auto waiting = std::async(std::launch::async, [&] {
    return service().Copy(half, other, {.wait_for_room = kLongWait}).Get();
  });
  EXPECT_EQ(waiting.wait_for(absl::ToChronoMilliseconds(kSoon)),
            std::future_status::timeout);
  paused.Resume();
  EXPECT_OK(waiting.get());
  EXPECT_OK(first.Get());
  EXPECT_OK(small.Get());
}

}  // namespace
}  // namespace berth::test
