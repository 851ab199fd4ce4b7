// Service::MakeResident and Residency.

#include <atomic>
#include <latch>
#include <optional>
#include <vector>

#include "conformance/spilling.h"

namespace berth::test {
namespace {

class ResidencyTest : public Spilling {
 protected:
  Future<Residency> Await(const DeviceRef<uint8_t>& buffer, int priority = 0) {
    return service().MakeResident({buffer}, {}, {kLongWait, priority});
  }
  Residency Hold(const DeviceRef<uint8_t>& buffer) {
    return Must(service().MakeResident({buffer}, {}));
  }
  // Waits until a request that does not wait is refused for an earlier one.
  bool IsKeptBack(const DeviceRef<uint8_t>& buffer) {
    return Eventually([&] {
      return testing::Value(
          service().MakeResident({buffer}, {}).Get(),
          StatusIs(Code::kResourceExhausted, HasSubstr("an earlier request")));
    });
  }
};

TEST_F(ResidencyTest, IsReadyAtOnceIfAllIsResidentAndIgnoresOtherKinds) {
  START_SPILLING(2, 16 * kMiB);
  const auto first = Spillable(4 * kMiB, 1);
  const auto second = Spillable(4 * kMiB, 2, {.devices = {1}});
  Future<Residency> future = service().MakeResident(
      {first.Slice(0, 2 * kMiB), OnDevice(1), HostBuf<int>(1)}, {second});
  ASSERT_TRUE(future.ready());
  Residency resident = Must(std::move(future));
  EXPECT_EQ(Must(device(0).Stats()).spillable_bytes, 2 * kMiB);
  EXPECT_EQ(Must(device(1).Stats()).spillable_bytes, 0);

  Residency copy = resident;
  resident = {};
  EXPECT_EQ(Spills(1).spillable_bytes, 0);
  copy = {};
  EXPECT_EQ(Spills(1).spillable_bytes, 4 * kMiB);
  EXPECT_THAT(service().MakeResident({first}, {first.Slice(1, 4 * kMiB)}).Get(),
              StatusIs(Code::kOutOfRange, HasSubstr("writes[0]")));
}

TEST_F(ResidencyTest, ComesAfterEarlierCopies) {
  START_SPILLING(1, 16 * kMiB);
  for (const auto& buffer : {Spillable(8 * kMiB, 1), Spilled(8 * kMiB, 1)}) {
    service().Copy(buffer, HostBuf(Pattern(8 * kMiB, 2))).Detach();
    Future<void> last = service().Copy(buffer, HostBuf(Pattern(8 * kMiB, 3)));
    const Residency resident = Hold(buffer);
    EXPECT_TRUE(last.ready());
    EXPECT_TRUE(DeviceHasPattern(buffer, 3));
  }
}

TEST_F(ResidencyTest, HeldPagesAreNeverSpilledAndARefusalSaysWhoseTheyAre) {
  START_SPILLING(1, 8 * kMiB);
  NEEDS(streams, Stream::Create(device()));
  const auto waiting = Spilled(4 * kMiB, 1);
  const auto model = Spillable(6 * kMiB, 2, {.tenant = "a\"b", .label = "gpt"});
  Residency resident = Hold(model);
  const auto names_it = HasSubstr(
      R"(residencies hold 6291456 bytes (6291456 of tenant "a\"b" in "gpt"))");
  EXPECT_THAT(
      service().Allocate<uint8_t>(4 * kMiB).Get(),
      StatusIs(Code::kResourceExhausted,
               testing::AllOf(HasSubstr("residencies hold 6291456 bytes"),
                              HasSubstr(R"(6 MiB in "gpt")"))));
  EXPECT_THAT(AfterItsWait([&] {
                return service().Allocate<uint8_t>(4 * kMiB, {.wait = kMoment});
              }),
              StatusIs(Code::kDeadlineExceeded, names_it));
  EXPECT_THAT(service().MakeResident({waiting}, {}).Get(),
              StatusIs(Code::kResourceExhausted, names_it));
  EXPECT_THAT(service().MakeResident({waiting}, {}, {kMoment}).Get(),
              StatusIs(Code::kDeadlineExceeded, names_it));

  auto allocation = service().Allocate<uint8_t>(8 * kMiB, {.wait = kLongWait});
  Future<void> spill = service().Spill({model});
  EXPECT_FALSE(allocation.WaitFor(kMoment) || spill.ready());
  // The holder can go on using its buffer while the others wait.
  EXPECT_OK(device().Submit([](const Stream&) {}, {model}, {}).Get());
  EXPECT_OK(service().MakeResident({model}, {}).Get());
  EXPECT_TRUE(HasPattern(model, 2));
  resident = {};
  EXPECT_OK(allocation.Get());
  EXPECT_OK(spill.Get());
}

TEST_F(ResidencyTest, RecordUseKeepsThePagesUntilTheStreamHasPassed) {
  START_SPILLING(1, 8 * kMiB);
  NEEDS(streams, Stream::Create(device()));
  const auto model = Spillable(8 * kMiB, 1);
  const Stream stream = Must(Stream::Create(device()));
  for (const bool on_buffer : {false, true}) {
    Residency resident = Hold(model);
    Blocker blocker(stream);
    EXPECT_OK(on_buffer ? model.RecordUse(stream) : resident.RecordUse(stream));
    resident = {};
    EXPECT_THAT(device().Allocate<uint8_t>(kMiB).Get(),
                StatusIs(Code::kResourceExhausted, HasSubstr("residencies")));
    blocker.Release();
    ASSERT_OK(stream.Synchronize());
    EXPECT_OK(device().Allocate<uint8_t>(kMiB).Get());
  }
}

TEST_F(ResidencyTest, HoldsNothingWhileItWaitsForAnotherDevice) {
  START_SPILLING(2, 8 * kMiB);
  const auto here = Spillable(8 * kMiB, 1);
  const auto there = Spilled(8 * kMiB, 2, 1);
  DeviceRef<uint8_t> full = OnDevice(8 * kMiB, 1);
  Future<Residency> both =
      service().MakeResident({here, there}, {}, {kLongWait});
  EXPECT_FALSE(both.WaitFor(kMoment));
  EXPECT_OK(device().Allocate<uint8_t>(8 * kMiB).Get());

  full = {};
  const Residency resident = Must(std::move(both));
  EXPECT_TRUE(DeviceHasPattern(here, 1));
  EXPECT_TRUE(DeviceHasPattern(there, 2));
  EXPECT_GT(Spills(1).wait_nanoseconds, 0);
}

TEST_F(ResidencyTest, AWaitingRequestIsNotStarvedByLaterOnes) {
  START_SPILLING(1, 10 * kMiB);
  const auto waiting = Spilled(8 * kMiB, 1);
  const auto small = Spillable(2 * kMiB, 2);
  const auto popular = Spillable(8 * kMiB, 3);
  Residency first = Hold(popular);
  Future<Residency> waiter = Await(waiting);
  EXPECT_TRUE(IsKeptBack(popular));
  Future<Residency> later = Await(popular);
  // These do not delay it: one fits beside it, and one has a higher priority.
  const Residency beside = Hold(small);
  EXPECT_OK(Await(popular, 1).Get());

  first = {};
  Residency served = Must(std::move(waiter));
  EXPECT_FALSE(later.WaitFor(kMoment));
  served = {};
  EXPECT_OK(later.Get());
}

TEST_F(ResidencyTest, ALaunchWaitsForResidenciesButNotForOtherBuffers) {
  START_SPILLING(1, 8 * kMiB);
  NEEDS(streams, Stream::Create(device()));
  const auto input = Spilled(6 * kMiB, 1);
  const auto held = Spillable(6 * kMiB, 2);
  const auto launch = [&](CopyOptions options) {
    return device().Submit([](const Stream&) {}, {input}, {}, options);
  };
  Residency resident = Hold(held);
  EXPECT_THAT(launch({.deadline = absl::Now() + kMoment}).Get(),
              StatusIs(Code::kDeadlineExceeded));
  Future<void> cancelled = launch({});
  Future<void> waiting = launch({});
  EXPECT_FALSE(waiting.WaitFor(kMoment));
  cancelled.Cancel();
  EXPECT_THAT(cancelled.Get(), StatusIs(Code::kCancelled));
  EXPECT_OK(device().Submit([](const Stream&) {}, {held}, {}).Get());
  resident = {};
  EXPECT_OK(waiting.Get());

  const DeviceRef<uint8_t> pooled = OnDevice(4 * kMiB);
  EXPECT_THAT(launch({}).Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("only 4194304")));
}

TEST_F(ResidencyTest, MemoryThatIsDroppedOrGivenUpUnderPressureIsUsed) {
  DeviceRef<uint8_t> cached;
  START_SPILLING(1, 8 * kMiB, {.on_pressure = [&](const Pressure& pressure) {
                   EXPECT_EQ(pressure.bytes, 8 * kMiB);
                   cached = {};
                 }});
  const auto model = Spilled(8 * kMiB, 1);
  cached = OnDevice(8 * kMiB);
  EXPECT_OK(service().MakeResident({model}, {}).Get());

  ASSERT_OK(service().Spill({model}).Get());
  const PinnedBuf<uint8_t> host = Pinned(8 * kMiB);
  service().Copy(host, OnDevice(8 * kMiB)).Detach();
  EXPECT_OK(service().MakeResident({model}, {}).Get());
}

TEST_F(ResidencyTest, ADiscardWaitsForAnEarlierRequestAndItsResidency) {
  START_SPILLING(1, 8 * kMiB);
  const auto cache = Spilled(8 * kMiB, 1);
  DeviceRef<uint8_t> full = OnDevice(8 * kMiB);
  Future<Residency> earlier = Await(cache);
  Future<void> cancelled = service().Discard({cache});
  EXPECT_FALSE(cancelled.WaitFor(kMoment));
  cancelled.Cancel();
  EXPECT_THAT(cancelled.Get(), StatusIs(Code::kCancelled));
  Future<void> discard = service().Discard({cache});

  full = {};
  Residency resident = Must(std::move(earlier));
  EXPECT_FALSE(discard.WaitFor(kMoment));
  EXPECT_EQ(Spills().moves_out, Spills().moves_in);
  resident = {};
  EXPECT_OK(discard.Get());
  EXPECT_TRUE(SameBytes(Download(cache), Bytes(8 * kMiB)));
}

TEST_F(ResidencyTest, ItsWaitLimitsTheTimeBehindARequestThatAResidencyBlocks) {
  START_SPILLING(1, 8 * kMiB);
  NEEDS(streams, Stream::Create(device()));
  const auto absent = Spilled(6 * kMiB, 1);
  const auto held = Spillable(6 * kMiB, 2);
  Residency resident = Hold(held);
  Future<void> launch = device().Submit([](const Stream&) {}, {}, {absent});
  Future<void> discard = service().Discard({held});
  for (const DeviceRef<uint8_t>& buffer : {absent, held}) {
    const auto why = HasSubstr("is waiting for a Residency");
    EXPECT_THAT(service().MakeResident({buffer}, {}).Get(),
                StatusIs(Code::kResourceExhausted, why));
    EXPECT_THAT(service().MakeResident({buffer}, {}, {.wait = kMoment}).Get(),
                StatusIs(Code::kDeadlineExceeded, why));
  }
  resident = {};
  EXPECT_OK(launch.Get());
  EXPECT_OK(discard.Get());
}

TEST_F(ResidencyTest, InALaunchItWaitsOnlyForRequestsOnUnlistedBuffers) {
  START_SPILLING(1, 16 * kMiB);
  NEEDS(streams, Stream::Create(device()));
  const auto listed = Spillable(4 * kMiB, 1);
  const auto other = Spillable(4 * kMiB, 2);
  Residency blocks_discard = Hold(other);
  Future<void> discard = service().Discard({other});
  std::latch spill_was_sent(1);
  Future<void> launch = device().Submit(
      [&](const Stream&) {
        spill_was_sent.wait();
        EXPECT_TRUE(service().MakeResident({listed}, {}).ready());
        EXPECT_THAT(service().MakeResident({other}, {}).Get(),
                    StatusIs(Code::kResourceExhausted));
      },
      {listed}, {});
  Future<void> spill = service().Spill({listed});
  spill_was_sent.count_down();
  EXPECT_OK(launch.Get());
  EXPECT_OK(spill.Get());
  blocks_discard = {};
  EXPECT_OK(discard.Get());
}

TEST_F(ResidencyTest, ASpillOfOtherPagesDoesNotDelayIt) {
  START_SPILLING(1, 16 * kMiB);
  const auto model = Spillable(8 * kMiB, 1);
  Residency resident = Hold(model.Slice(0, kMiB));
  Future<void> spill = service().Spill({model.Slice(0, kMiB)});
  Future<Residency> rest = Await(model.Slice(4 * kMiB, kMiB));
  EXPECT_TRUE(rest.WaitFor(kLongWait / 2));
  resident = {};
  EXPECT_OK(spill.Get());
}

TEST_F(ResidencyTest, AtTheHostCapItWaitsForPagesThatNeedNoHostCopy) {
  START_SPILLING(1, 8 * kMiB, {.max_spilled_bytes = 1});
  const auto discarded = [&] {
    DeviceRef<uint8_t> buffer = Spillable(4 * kMiB, 1);
    EXPECT_OK(service().Discard({buffer}).Get());
    return buffer;
  };
  const auto wanted = discarded();
  const auto clean = discarded();
  const auto dirty = Spillable(4 * kMiB, 2);
  Residency resident = Hold(clean);
  EXPECT_THAT(service().MakeResident({wanted}, {}).Get(),
              StatusIs(Code::kResourceExhausted,
                       HasSubstr("residencies hold 4194304 bytes")));
  EXPECT_THAT(
      service().Fill(wanted, 1).Get(),
      StatusIs(Code::kResourceExhausted, HasSubstr("max_spilled_bytes")));
  EXPECT_OK(service().Discard({wanted.Slice(0, 10)}).Get());

  Future<Residency> waiting = Await(wanted);
  EXPECT_TRUE(IsKeptBack(clean));
  resident = {};
  EXPECT_OK(waiting.Get());
  EXPECT_TRUE(HasPattern(dirty, 2));
}

TEST_F(ResidencyTest, WaitsAreBoundedAndEndWithACancelOrAShutdown) {
  START_SPILLING(1, 8 * kMiB, {.max_waiting_requests = 2});
  NEEDS(streams, Stream::Create(device()));
  const auto waiting = Spilled(8 * kMiB, 1);
  const auto held = Spillable(8 * kMiB, 2);
  const Residency resident = Hold(held);
  Future<Residency> first = Await(waiting);
  Future<Residency> second = Await(waiting);
  EXPECT_EQ(ReasonOf(Await(waiting).Get().status()), Reason::kQueueFull);
  first.Cancel();
  EXPECT_THAT(first.Get(), StatusIs(Code::kCancelled));

  Future<void> spill = service().Spill({held});
  Future<void> launch = device().Submit([](const Stream&) {}, {waiting}, {});
  service().Shutdown();
  EXPECT_THAT(second.Get(), StatusIs(Code::kCancelled));
  EXPECT_THAT(spill.Get(), StatusIs(Code::kCancelled));
  EXPECT_THAT(launch.Get(), StatusIs(Code::kCancelled));
  EXPECT_THAT(Await(held).Get(), StatusIs(Code::kFailedPrecondition));
  DestroyService();
}

}  // namespace
}  // namespace berth::test
