// How many streams `.after = event` blocks, on a GPU with 8 hardware queues.

#include <latch>
#include <memory>
#include <utility>
#include <vector>

#include "cuda/fake_test.h"

namespace berth::test {
namespace {

// A stream that is busy until it is released, and an event recorded on it.
class PendingEvent {
 public:
  explicit PendingEvent(const Device& device)
      : stream_(Must(Stream::Create(device))),
        event_(Must(Event::Create(device))) {
    EXPECT_OK(stream_.Call([latch = latch_] { latch->wait(); }));
    RecordOn(stream_);
  }
  PendingEvent(const PendingEvent&) = delete;
  PendingEvent& operator=(const PendingEvent&) = delete;
  ~PendingEvent() { Release(); }

  const Stream& stream() const { return stream_; }
  After as_berth_event() const { return event_; }
  After as_cuda_event() const { return static_cast<CUevent>(event_.handle()); }

  void RecordOn(const Stream& stream) const {
    EXPECT_OK(event_.Record(stream));
  }
  void Release() {
    if (latch_ != nullptr) std::exchange(latch_, nullptr)->count_down();
    EXPECT_OK(stream_.Synchronize());
  }

 private:
  std::shared_ptr<std::latch> latch_ = std::make_shared<std::latch>(1);
  Stream stream_;
  Event event_;
};

class AfterEventTest : public FakeTest {
 protected:
  void SetUp() override { Start({.devices = "cuda:0=64MiB"}); }

  Future<void> CopyAfter(After after) {
    return service().Copy(OnDevice(64), Pinned(64), {.after = after});
  }
  // Whether the copy succeeds, within a limit generous for a loaded machine.
  static bool Succeeds(Future<void> copy) {
    return copy.WaitFor(absl::Seconds(10)) && copy.Get().ok();
  }
  static uint64_t StreamsCreated() {
    return fake_cuda::Calls("cuStreamCreateWithPriority");
  }
};

TEST_F(AfterEventTest, BerthsOwnEventBlocksNoStream) {
  PendingEvent pending(device());
  std::vector<Future<void>> copies(100);
  for (Future<void>& copy : copies) {
    pending.RecordOn(pending.stream());
    copy = CopyAfter(pending.as_berth_event());
  }
  EXPECT_EQ(fake_cuda::Calls("cuStreamWaitEvent"), 0);
  EXPECT_TRUE(Succeeds(CopyAfter({})));
  EXPECT_FALSE(copies.front().ready() || copies.back().ready());
  pending.Release();
  EXPECT_OK(GetAll(copies));
}

TEST_F(AfterEventTest, CopiesAfterOneCudaEventLeaveRelaysForAnother) {
  PendingEvent pending(device());
  const uint64_t before = StreamsCreated();
  std::vector<Future<void>> copies(100);
  for (Future<void>& copy : copies) copy = CopyAfter(pending.as_cuda_event());
  EXPECT_LE(StreamsCreated() - before, 2);
  EXPECT_TRUE(Succeeds(CopyAfter({})));

  PendingEvent other(device());
  Future<void> after_other = CopyAfter(other.as_cuda_event());
  other.Release();
  EXPECT_TRUE(Succeeds(std::move(after_other)));
  EXPECT_FALSE(copies.front().ready() || copies.back().ready());
  pending.Release();
  EXPECT_OK(GetAll(copies));
}

TEST_F(AfterEventTest, ManyCudaEventsLeaveHardwareQueuesForOtherCopies) {
  PendingEvent pending(device());
  const uint64_t before = StreamsCreated();
  std::vector<Event> events;
  std::vector<Future<void>> copies(100);
  for (Future<void>& copy : copies) {
    const Event& event = events.emplace_back(Must(Event::Create(device())));
    ASSERT_OK(event.Record(pending.stream()));
    copy = CopyAfter(static_cast<CUevent>(event.handle()));
  }
  events.clear();
  EXPECT_LE(StreamsCreated() - before, 4);
  EXPECT_TRUE(Succeeds(CopyAfter({})));
  for (const Future<void>& copy : copies) EXPECT_FALSE(copy.ready());
  pending.Release();
  EXPECT_OK(GetAll(copies));
}

TEST_F(AfterEventTest, ANewRecordOfACudaEventDoesNotWaitForTheOldOne) {
  PendingEvent stuck(device());
  Future<void> held = CopyAfter(stuck.as_cuda_event());
  for (int i = 0; i < 10; ++i) {
    PendingEvent other(device());
    stuck.RecordOn(other.stream());
    Future<void> copy = CopyAfter(stuck.as_cuda_event());
    other.Release();
    ASSERT_TRUE(Succeeds(std::move(copy)));
  }
  EXPECT_FALSE(held.ready());
  stuck.Release();
  EXPECT_OK(held.Get());
}

TEST_F(AfterEventTest, AStuckCudaEventBlocksNoCopyAfterAnotherEvent) {
  PendingEvent stuck(device());
  Future<void> held = CopyAfter(stuck.as_cuda_event());
  for (int i = 0; i < 10; ++i) {
    PendingEvent next(device());
    Future<void> copy = CopyAfter(next.as_cuda_event());
    next.Release();
    ASSERT_TRUE(Succeeds(std::move(copy)));
  }
  EXPECT_FALSE(held.ready());
  stuck.Release();
  EXPECT_OK(held.Get());
}

}  // namespace
}  // namespace berth::test
