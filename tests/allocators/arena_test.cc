#include "berth/arena.h"

#include <cmath>
#include <cstdint>
#include <deque>
#include <future>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "allocators/pending_frees.h"
#include "berth/graph.h"
#include "core/copy_check.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

using internal::AddressOf;

// On a cpu device, a CUDA stream is only a label.
StreamView LabelStream(uintptr_t number) {
  return reinterpret_cast<CUstream_st*>(4096 + 64 * number);
}

// A stream whose work does not finish before Unblock.
class LatchedStream {
 public:
  explicit LatchedStream(const Device& device)
      : stream_(Must(Stream::Create(device))) {
    EXPECT_OK(stream_.Call([go = go_->get_future()] { go.wait(); }));
  }

  StreamView view() const { return stream_; }
  void Unblock() {
    go_.reset();
    EXPECT_OK(stream_.Synchronize());
  }

 private:
  const Stream stream_;
  // Destroying the promise unblocks the stream.
  std::unique_ptr<std::promise<void>> go_ =
      std::make_unique<std::promise<void>>();
};

// The ranges that an arena must not hand out.
class TakenRanges {
 public:
  // False if the range overlaps one that is taken.
  bool Add(void* pointer, size_t bytes) {
    const uintptr_t start = AddressOf(pointer);
    const auto next = ends_.lower_bound(start);
    if (next != ends_.end() && next->first < start + bytes) return false;
    if (next != ends_.begin() && std::prev(next)->second > start) return false;
    ends_[start] = start + bytes;
    return true;
  }
  void Remove(void* pointer) { ends_.erase(AddressOf(pointer)); }

 private:
  std::map<uintptr_t, uintptr_t> ends_;
};

using ArenaTest = ServiceTest;

// The parameter is the device's size. The smaller device runs out of memory.
class ArenaModelTest : public ServiceTest,
                       public testing::WithParamInterface<const char*> {};

TEST_P(ArenaModelTest, AgreesWithAListOfLiveRanges) {
  StartWith({.devices = GetParam()});
  Arena arena(device(), {.slab_bytes = 4 * kMiB});
  struct Live {
    void* pointer;
    size_t bytes;
    StreamView stream;
  };
  std::vector<Live> live;
  TakenRanges taken;
  uint64_t allocated = 0;
  int granted = 0;
  auto busy = std::make_unique<LatchedStream>(device());
  std::vector<void*> freed_on_busy;

  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> exponent(0, 21);
  const auto invalid = StatusIs(Code::kInvalidArgument);
  for (int step = 0; step < 9000; ++step) {
    const StreamView stream = LabelStream(random() % 4);
    const uint64_t action = random() % 1000;
    // The number of live blocks rises and falls.
    const size_t most_live = step / 1500 % 2 == 0 ? 400 : 20;
    if (action < 2) {
      ASSERT_OK(arena.Forget(stream));
    } else if (action < 4) {
      arena.Trim();
    } else if (action < 8) {
      busy->Unblock();
      busy = std::make_unique<LatchedStream>(device());
      for (void* pointer : std::exchange(freed_on_busy, {}))
        taken.Remove(pointer);
    } else if (random() % (2 * most_live) >= live.size()) {
      const auto bytes = static_cast<size_t>(std::exp2(exponent(random)));
      const size_t alignment = action < 100 ? 1 << random() % 17 : 256;
      const auto pointer = arena.Allocate(bytes, stream, alignment);
      if (absl::IsResourceExhausted(pointer.status())) continue;
      ASSERT_OK(pointer);
      ASSERT_EQ(AddressOf(*pointer) % alignment, 0);
      ASSERT_TRUE(taken.Add(*pointer, bytes)) << "step " << step;
      ++granted;
      live.push_back({*pointer, bytes, stream});
      allocated += internal::RoundUp(bytes, 256);
    } else {
      std::swap(live[random() % live.size()], live.back());
      const auto [pointer, bytes, own] = live.back();
      live.pop_back();
      const size_t inside = bytes > 256 ? 256 : 1;
      ASSERT_THAT(arena.Free(static_cast<char*>(pointer) + inside, own),
                  invalid);
      if (action < 100) {
        ASSERT_OK(arena.Free(pointer, busy->view()));
        freed_on_busy.push_back(pointer);
      } else {
        ASSERT_OK(arena.Free(pointer, action < 300 ? stream : own));
        taken.Remove(pointer);
      }
      ASSERT_THAT(arena.Free(pointer, own), invalid);
      ASSERT_THAT(arena.Free(pointer, stream), invalid);
      allocated -= internal::RoundUp(bytes, 256);
    }
    ASSERT_EQ(arena.allocated_bytes(), allocated) << "step " << step;
  }

  EXPECT_GT(granted, 1000);

  busy->Unblock();
  for (const Live& one : live) ASSERT_OK(arena.Free(one.pointer, one.stream));
  arena.Trim();
  EXPECT_EQ(arena.leased_bytes(), 0);
  EXPECT_EQ(DeviceStats().allocated_bytes.current, 0);
}

INSTANTIATE_TEST_SUITE_P(Devices, ArenaModelTest,
                         testing::Values("cpu=32MiB", "cpu=1GiB"));

TEST_F(ArenaTest, RefusesPointersThatItNeverGaveOut) {
  StartWith({.devices = "cpu=1GiB"});
  Arena arena(device());
  const auto invalid = StatusIs(Code::kInvalidArgument);
  const DeviceRef<uint8_t> other = OnDevice(kKiB);
  EXPECT_THAT(arena.Free(other.data()), invalid);
  ASSERT_OK(arena.Free(Must(arena.Allocate(2 * kMiB))));
  EXPECT_THAT(arena.Free(other.data()), invalid);
  for (const uintptr_t address : {uintptr_t{1}, uintptr_t{256}, UINTPTR_MAX}) {
    EXPECT_THAT(arena.Free(reinterpret_cast<void*>(address)), invalid);
  }
}

TEST_F(ArenaTest, UsesCachedBlocksBeforeItLeasesAnotherSlab) {
  StartWith({.devices = "cpu=1GiB"});
  Arena arena(device(), {.slab_bytes = 4 * kMiB});
  for (size_t bytes = 4 * kKiB; bytes <= 4 * kMiB; bytes *= 2) {
    std::vector<void*> all(4 * kMiB / bytes);
    for (void*& pointer : all) pointer = Must(arena.Allocate(bytes));
    for (void* pointer : all) ASSERT_OK(arena.Free(pointer));
    ASSERT_EQ(arena.leased_bytes(), 4 * kMiB) << bytes;
  }
}

TEST_F(ArenaTest, RoundsUpByAtMostAnEighth) {
  StartWith({.devices = "cpu=1GiB"});
  Arena arena(device());
  for (size_t bytes = 256; bytes <= kMiB + 256; bytes += 256) {
    void* const first = Must(arena.Allocate(bytes));
    // Too large for the cache, so it is placed directly after `first`.
    void* const second = Must(arena.Allocate(2 * kMiB));
    const size_t taken = AddressOf(second) - AddressOf(first);
    ASSERT_GE(taken, bytes);
    ASSERT_LE(taken, bytes + bytes / 8);
    ASSERT_OK(arena.Free(first));
    ASSERT_OK(arena.Free(second));
    // This empties the cache, and keeps the slab.
    ASSERT_OK(arena.Free(Must(arena.Allocate(32 * kMiB))));
  }
}

TEST_F(ArenaTest, PacksTightlyOnANearlyFullDevice) {
  StartWith({.devices = "cpu=32MiB"});
  Arena arena(device());
  constexpr size_t kBytes = 65 * kKiB;
  std::vector<void*> all(32 * kMiB / kBytes);
  for (void*& pointer : all) pointer = Must(arena.Allocate(kBytes));
  for (void* pointer : all) ASSERT_OK(arena.Free(pointer));
  EXPECT_OK(arena.Allocate(kBytes));
  EXPECT_OK(arena.Allocate(32 * kMiB - kBytes));
}

TEST_F(ArenaTest, ReusesWhatOneStreamFreedWhileOthersAreBusy) {
  StartWith({.devices = "cpu=2MiB"});
  Arena arena(device());
  constexpr size_t kStreams = 8;
  constexpr size_t kBytes = 2 * kMiB / kStreams;
  std::deque<LatchedStream> streams;
  std::vector<void*> pointers(kStreams);
  for (void*& pointer : pointers) {
    pointer = Must(arena.Allocate(kBytes, LabelStream(0)));
  }
  for (void* pointer : pointers) {
    ASSERT_OK(arena.Free(pointer, streams.emplace_back(device()).view()));
  }
  for (const size_t i : {3, 0, 7, 5, 1, 2, 6, 4}) {
    EXPECT_THAT(arena.Allocate(kBytes, LabelStream(0)),
                StatusIs(Code::kResourceExhausted));
    streams[i].Unblock();
    EXPECT_EQ(Must(arena.Allocate(kBytes, LabelStream(0))), pointers[i]);
  }
}

TEST_F(ArenaTest, GivesBackAForgottenStreamsSlabAtItsLastFree) {
  StartWith({.devices = "cpu=1GiB"});
  Arena arena(device());
  void* const pointer = Must(arena.Allocate(kKiB, LabelStream(0)));
  ASSERT_OK(arena.Forget(LabelStream(0)));
  EXPECT_EQ(arena.leased_bytes(), 32 * kMiB);
  ASSERT_OK(arena.Free(pointer, LabelStream(1)));
  EXPECT_EQ(arena.leased_bytes(), 0);
}

TEST_F(ArenaTest, ForgetsADroppedStreamOfAnyDevice) {
  StartWith({.devices = "cpu=2x64MiB"});
  for (const int owner : {0, 1}) {
    Arena arena(device());
    std::optional<Stream> stream = Must(Stream::Create(device(owner)));
    ASSERT_OK(arena.Free(Must(arena.Allocate(kKiB, *stream)), *stream));
    std::optional<Stream> copy = stream;
    stream.reset();
    EXPECT_EQ(arena.leased_bytes(), 32 * kMiB);
    copy.reset();
    ASSERT_EQ(arena.leased_bytes(), 0);
    EXPECT_OK(device().Allocate<uint8_t>(64 * kMiB).Get());
  }
}

TEST_F(ArenaTest, AnAllocationOutlivesItsDroppedStream) {
  StartWith({.devices = "cpu=64MiB"});
  Arena arena(device());
  void* const pointer =
      Must(arena.Allocate(kKiB, Must(Stream::Create(device()))));
  EXPECT_EQ(arena.allocated_bytes(), kKiB);
  ASSERT_OK(arena.Free(pointer));
  EXPECT_EQ(arena.leased_bytes(), 0);
}

TEST_F(ArenaTest, ForgetsTheLaunchStreamOfADestroyedService) {
  StartWith({.devices = "cpu=64MiB"});
  Arena arena(device());
  const auto launch = [&](const Stream& stream) {
    return arena.Free(Must(arena.Allocate(kKiB, stream)), stream);
  };
  {
    const Service other = Must(Service::Start({.devices = "cpu=16MiB"}));
    ASSERT_OK(other.device(0).Submit(launch, {}, {}).Get());
    EXPECT_EQ(arena.leased_bytes(), 32 * kMiB);
  }
  EXPECT_TRUE(Eventually([&] { return arena.leased_bytes() == 0; }));
}

TEST_F(ArenaTest, AfterShutdownAForgottenStreamKeepsItsSlabUntilItIsIdle) {
  StartWith({.devices = "cpu=64MiB"});
  Arena arena(device());
  LatchedStream busy(device());
  ASSERT_OK(arena.Free(Must(arena.Allocate(kKiB, busy.view())), busy.view()));
  service().Shutdown();
  EXPECT_OK(arena.Forget(busy.view()));
  arena.Trim();
  EXPECT_EQ(arena.leased_bytes(), 32 * kMiB);
  busy.Unblock();
  arena.Trim();
  EXPECT_EQ(arena.leased_bytes(), 0);
}

TEST_F(ArenaTest, ServesThreadsWhileStreamsComeAndGo) {
  StartWith({.devices = "cpu=1GiB"});
  Arena arena(device(), {.slab_bytes = 64 * kKiB});
  // More than there are groups of threads, so some share a cache.
  constexpr int kThreads = 10;
  constexpr int kStreams = 80;
  OnThreads(kThreads, [&](int thread) {
    const StreamView shared = LabelStream(0);
    const auto own = [&](int i) {
      return LabelStream(1 + thread * kStreams + i);
    };
    std::vector<int*> kept;
    for (int i = 0; i < kStreams; ++i) {
      for (const StreamView stream : {own(i), shared}) {
        kept.push_back(static_cast<int*>(Must(arena.Allocate(4, stream))));
        *kept.back() = thread;
      }
      if (i % 2 == 1) {
        EXPECT_OK(arena.Forget(own(i - 1)));
      }
      if (i % 16 == 0) arena.Trim();
    }
    for (int* pointer : kept) {
      EXPECT_EQ(*pointer, thread);
      EXPECT_OK(arena.Free(pointer, shared));
    }
  });
  EXPECT_EQ(arena.allocated_bytes(), 0);
  arena.Trim();
  EXPECT_EQ(arena.leased_bytes(), 0);
}

TEST_F(ArenaTest, SlabsCountAgainstTheTenantsQuota) {
  StartWith({.devices = "cpu=64MiB", .tenant_quotas = {{"a", 8 * kMiB}}});
  Arena arena(device(), {.slab_bytes = 4 * kMiB, .tenant = "a"});
  const auto over_quota =
      StatusIs(Code::kResourceExhausted, HasSubstr("quota"));
  void* const first = Must(arena.Allocate(kKiB));
  EXPECT_THAT(device().Allocate<uint8_t>(5 * kMiB, {.tenant = "a"}).Get(),
              over_quota);
  EXPECT_THAT(arena.Allocate(5 * kMiB), over_quota);

  // The arena's own idle slab is released to make room in the quota.
  ASSERT_OK(arena.Free(first));
  EXPECT_OK(arena.Allocate(5 * kMiB));
}

TEST_F(ArenaTest, AStreamThatIsCapturingIsRefused) {
  StartWith({.devices = "cpu=64MiB"});
  const Stream stream = Must(Stream::Create(device()));
  Arena arena(device());
  void* const pointer = Must(arena.Allocate(kKiB, stream));
  const auto refused = StatusIs(Code::kInvalidArgument, HasSubstr("capturing"));
  EXPECT_OK(Graph::Capture(stream, {}, [&](const Stream& capturing) {
    EXPECT_THAT(arena.Allocate(kKiB, capturing), refused);
    EXPECT_THAT(arena.Free(pointer, capturing), refused);
    return absl::OkStatus();
  }));
  EXPECT_OK(arena.Free(pointer, stream));
}

class CountingFence final : public internal::Fence {
 public:
  CountingFence(bool passed, int& polls) : passed_(passed), polls_(polls) {}

  absl::StatusOr<bool> Passed() override {
    ++polls_;
    return passed_;
  }

 private:
  const bool passed_;
  int& polls_;
};

TEST(PendingFreesTest, BlockedFreesDoNotAddPolls) {
  for (const int streams : {8, 800}) {
    internal::RangeAllocator ranges;
    ranges.AddRegion(kMiB, kGiB);
    internal::PendingFrees pending;
    int polls = 0;
    const auto add = [&](int stream, bool passed) {
      pending.Add({stream, 0}, std::make_unique<CountingFence>(passed, polls),
                  ranges.Allocate(256, 256).value().id);
    };
    for (int i = 0; i < 10 * streams; ++i) add(i % streams, false);
    for (int i = 0; i < 100; ++i) {
      add(streams, true);
      pending.Collect(ranges, [] { return true; });
    }
    EXPECT_EQ(std::exchange(polls, 0), 100);
    pending.Collect(ranges, [] { return false; });
    EXPECT_EQ(polls, streams);
  }
}

}  // namespace
}  // namespace berth::test
