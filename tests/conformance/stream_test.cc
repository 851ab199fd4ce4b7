// Streams, events and graphs.

#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

#include "absl/time/clock.h"
#include "berth/current.h"
#include "berth/graph.h"
#include "conformance/conformance.h"

namespace berth::test {
namespace {

class StreamTest : public Conformance {
 protected:
  Stream NewStream(int index = 0) {
    return Must(Stream::Create(device(index)));
  }
  absl::Status TryCapture() {
    BERTH_ASSIGN_OR_RETURN(const Stream stream, Stream::Create(device()));
    return Graph::Capture(stream, {},
                          [](const Stream&) { return absl::OkStatus(); })
        .status();
  }
  static bool IsIdle(const Stream& stream) {
    return OnceStreamsAreSeenIdle([&] { return Must(stream.Query()); });
  }
  Event NewTimer() { return Must(Event::Create(device(), {.timing = true})); }
};

TEST_F(StreamTest, RunsFunctionsInOrderAndSaysWhenItIsDone) {
  Start(1, 64 * kMiB);
  NEEDS(streams, Stream::Create(device()));
  const Stream stream = Must(Stream::Create(device(), {.high_priority = true}));
  const Stream wrapped = Must(Stream::Wrap(device(), stream));
  EXPECT_EQ(wrapped, stream);
  EXPECT_NE(stream.handle(), nullptr);

  std::vector<int> order;
  Blocker blocker(stream);
  ASSERT_OK(stream.Call([&] { order.push_back(1); }));
  ASSERT_OK(stream.Call([] { throw std::runtime_error("on purpose"); }));
  ASSERT_OK(wrapped.Call([&] { order.push_back(2); }));
  EXPECT_FALSE(Must(wrapped.Query()));
  EXPECT_TRUE(IsIdle(Must(Stream::Wrap(device()))));
  blocker.Release();
  ASSERT_OK(stream.Synchronize());
  EXPECT_TRUE(IsIdle(stream));
  EXPECT_THAT(order, testing::ElementsAre(1, 2));

  DestroyService();
  EXPECT_OK(stream.Synchronize());
}

TEST_F(StreamTest, AnotherBackEndsStreamIsRefused) {
  Start(1, 64 * kMiB);
  int anything = 0;
  const StreamView foreign(&anything, "other");
  EXPECT_THAT(Stream::Wrap(device(), foreign), StatusIs(Code::kUnimplemented));
  EXPECT_THAT(OnDevice(1).RecordUse(foreign), StatusIs(Code::kUnimplemented));
  EXPECT_THAT(service().Copy(OnDevice(1), Pinned(1), {.after = foreign}).Get(),
              StatusIs(Code::kUnimplemented));
  EXPECT_THAT(Stream::Create(device(1)), StatusIs(Code::kOutOfRange));
}

TEST_F(StreamTest, WaitCoversOnlyWorkQueuedBeforeTheCall) {
  Start(2, 64 * kMiB);
  NEEDS(streams, Event::Create(device()));
  const Stream first = NewStream();
  const Stream by_event = NewStream(1);
  const Stream by_stream = NewStream(1);
  const Event event = Must(Event::Create(device()));
  EXPECT_TRUE(Must(event.Query()));

  Blocker blocker(first);
  ASSERT_OK(event.Record(first));
  ASSERT_OK(by_event.Wait(event));
  ASSERT_OK(by_stream.Wait(first));
  EXPECT_FALSE(Must(event.Query()));
  EXPECT_FALSE(Must(by_event.Query()));
  EXPECT_FALSE(Must(by_stream.Query()));

  Blocker later(first);
  ASSERT_OK(event.Record(first));
  blocker.Release();
  EXPECT_OK(by_event.Synchronize());
  EXPECT_OK(by_stream.Synchronize());
  EXPECT_FALSE(Must(event.Query()));
  later.Release();
  EXPECT_OK(event.Synchronize());
}

TEST_F(StreamTest, EventsGiveTheTimeBetweenThem) {
  Start(1, 64 * kMiB);
  NEEDS(streams, Event::Create(device()));
  const Stream stream = NewStream();
  const Event start = NewTimer();
  const Event end = NewTimer();
  EXPECT_THAT(end.Since(start), StatusIs(Code::kFailedPrecondition));
  EXPECT_THAT(end.Since(Must(Event::Create(device()))),
              StatusIs(Code::kInvalidArgument));

  ASSERT_OK(start.Record(stream));
  ASSERT_OK(start.Synchronize());
  Blocker blocker(stream);
  ASSERT_OK(end.Record(stream));
  EXPECT_THAT(end.Since(start), StatusIs(Code::kFailedPrecondition));
  absl::SleepFor(kMoment);
  blocker.Release();
  ASSERT_OK(end.Synchronize());
  EXPECT_GT(Must(end.Since(start)), kMoment / 2);
}

TEST_F(StreamTest, ACopyFollowsAStreamAndRecordUseKeepsMemory) {
  Start(1, 8 * kMiB);
  NEEDS(streams, Stream::Create(device()));
  const Stream stream = NewStream();
  const DeviceRef<uint8_t> buffer = OnDevice(64);
  const PinnedBuf<uint8_t> host = Pinned(64);
  DeviceRef<uint8_t> used = OnDevice(6 * kMiB);
  Blocker blocker(stream);
  ASSERT_OK(stream.Call([bytes = std::span(host)] { FillPattern(bytes, 1); }));
  Future<void> up = service().Copy(buffer, host, {.after = stream});
  ASSERT_OK(used.RecordUse(stream));
  used = {};
  EXPECT_THAT(device().Allocate<uint8_t>(6 * kMiB).Get(),
              StatusIs(Code::kResourceExhausted));
  EXPECT_FALSE(up.ready());
  blocker.Release();
  ASSERT_OK(stream.Synchronize());
  EXPECT_OK(device().Allocate<uint8_t>(6 * kMiB).Get());
  EXPECT_OK(up.Get());
  EXPECT_TRUE(HasPattern(buffer, 1));
}

TEST_F(StreamTest, AStreamWaitsForACopy) {
  Start(2, 128 * kMiB);
  NEEDS(streams, Stream::Create(device()));
  constexpr size_t kBytes = 8 * kMiB;
  const Stream stream = NewStream();
  for (const HostBuf<uint8_t>& host :
       {HostBuf(Pinned(kBytes)), HostBuf<uint8_t>(kBytes)}) {
    for (int source = 0; source < 2; ++source) {
      Future<void> down =
          service().Copy(host, DevicePattern(kBytes, source, source));
      ASSERT_OK(stream.Wait(down));
      Bytes seen;
      ASSERT_OK(
          stream.Call([&] { seen.assign(host.end() - 4096, host.end()); }));
      ASSERT_OK(stream.Synchronize());
      EXPECT_TRUE(SameBytes(
          seen, std::span<const uint8_t>(Pattern(kBytes, source)).last(4096)));
      EXPECT_OK(down.Get());
    }
  }
}

TEST_F(StreamTest, AGraphRunsOnlyWhenReplayed) {
  Start(2, 64 * kMiB);
  NEEDS(graphs, TryCapture());
  const Stream stream = NewStream();
  int value = 1;
  const Graph graph = Must(Graph::Capture(stream, {}, [&](const Stream& on) {
    EXPECT_THAT(on.Synchronize(),
                StatusIs(Code::kInvalidArgument, HasSubstr("capturing")));
    EXPECT_EQ(Must(CurrentStream(device())), on);
    EXPECT_OK(on.Call([&] { value += 1; }));
    return on.Call([&] { value *= 10; });
  }));
  ASSERT_OK(stream.Synchronize());
  EXPECT_EQ(value, 1);

  const Stream other = NewStream();
  ASSERT_OK(graph.Replay(other));
  ASSERT_OK(graph.Replay(other));
  ASSERT_OK(other.Synchronize());
  EXPECT_EQ(value, 210);
  EXPECT_OK(
      device()
          .Submit([&](const Stream& on) { return graph.Replay(on); }, {}, {})
          .Get());
  EXPECT_EQ(value, 2110);
  EXPECT_THAT(graph.Replay(NewStream(1)), StatusIs(Code::kInvalidArgument));
}

TEST_F(StreamTest, AGraphAndItsReplaysKeepTheirBuffers) {
  Start(1, 8 * kMiB, {.max_pinned_bytes = 8 * kMiB});
  NEEDS(graphs, TryCapture());
  const Stream stream = NewStream();
  std::optional<Graph> graph =
      Must(Graph::Capture(stream, {OnDevice(6 * kMiB), Pinned(6 * kMiB)},
                          [](const Stream& on) { return on.Call([] {}); }));
  const auto expect = [&](Code code) {
    EXPECT_THAT(service().AllocatePinned<uint8_t>(6 * kMiB).Get(),
                StatusIs(code));
    EXPECT_THAT(device().Allocate<uint8_t>(6 * kMiB).Get(), StatusIs(code));
  };
  expect(Code::kResourceExhausted);
  Blocker blocker(stream);
  ASSERT_OK(graph->Replay(stream));
  graph.reset();
  expect(Code::kResourceExhausted);
  blocker.Release();
  ASSERT_OK(stream.Synchronize());
  expect(Code::kOk);
}

TEST_F(StreamTest, AFailedCaptureLeavesTheStreamUsable) {
  Start(1, 64 * kMiB);
  NEEDS(graphs, TryCapture());
  const Stream stream = NewStream();
  const auto throws = [](const Stream&) -> absl::Status {
    throw std::runtime_error("on purpose");
  };
  EXPECT_THAT(Graph::Capture(stream, {}, throws),
              StatusIs(Code::kInternal, HasSubstr("on purpose")));
  EXPECT_THAT(Graph::Capture(stream, {DeviceRef<int>()}, throws),
              StatusIs(Code::kInvalidArgument, HasSubstr("buffers[0]")));
  EXPECT_THAT(Graph::Capture(Must(Stream::Wrap(device())), {}, throws),
              StatusIs(Code::kInvalidArgument, HasSubstr("default")));
  EXPECT_OK(stream.Synchronize());
}

}  // namespace
}  // namespace berth::test
