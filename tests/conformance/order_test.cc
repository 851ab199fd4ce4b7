// Copies sent without waiting act as if they ran one at a time.

#include <array>
#include <cstring>
#include <random>

#include "conformance/conformance.h"

namespace berth::test {
namespace {

// Some buffers, and a plain model of what they should hold.
class BufferModel {
 public:
  static constexpr size_t kBytes = 96 * kKiB;

  // The part of a buffer that one side of a copy names.
  struct Side {
    size_t buffer;
    size_t offset;
  };
  struct Move {
    Side to;
    Side from;
    size_t bytes;
  };

  BufferModel(const Service& service, uint64_t seed)
      : service_(service), random_(seed) {
    for (int device = 0; device < service.device_count(); ++device) {
      for (int i = 0; i < 2; ++i) {
        Add(device, Must(service.device(device).Allocate<uint8_t>(kBytes)), {});
      }
      Add(device, {}, Must(service.AllocatePinned<uint8_t>(kBytes)));
      Add(device, {}, HostBuf<uint8_t>(kBytes));
      auto owner = std::make_shared<Bytes>(kBytes);
      Add(device, {}, HostBuf<uint8_t>::Borrow(*owner, owner));
    }
  }

  uint64_t Below(uint64_t limit) { return random_() % limit; }

  // Returns a random valid copy. Unless `share_host` is set, each host buffer
  // is copied only to or from the one device that it is assigned to.
  Move Pick(bool share_host) {
    while (true) {
      const size_t bytes = 1 + Below(size_t{1} << (4 + Below(12)));
      const Move move{{Below(buffers_.size()), Below(kBytes - bytes)},
                      {Below(buffers_.size()), Below(kBytes - bytes)},
                      bytes};
      if (IsAllowed(move, share_host)) return move;
    }
  }

  // Updates the model, and calls `send(to, from)` with the real handles.
  template <typename Send>
  void Apply(const Move& move, Send send) {
    Buffer& to = buffers_[move.to.buffer];
    const Buffer& from = buffers_[move.from.buffer];
    std::memcpy(&to.model[move.to.offset], &from.model[move.from.offset],
                move.bytes);
    const auto slices = [&](const auto& target, const auto& source) {
      send(target.Slice(move.to.offset, move.bytes),
           source.Slice(move.from.offset, move.bytes));
    };
    if (to.host.ok()) return slices(to.host, from.device);
    if (from.host.ok()) return slices(to.device, from.host);
    slices(to.device, from.device);
  }

  // Copies a random buffer into a scratch buffer. The copy takes part in the
  // ordering, but can be cancelled without changing the model.
  Future<void> CopyToScratch() {
    const Buffer& from = buffers_[Below(buffers_.size())];
    const auto scratch = scratch_.at(from.owner);
    return from.host.ok() ? service_.Copy(scratch, from.host)
                          : service_.Copy(scratch_[0], from.device);
  }

  void ExpectMatch() const {
    for (size_t i = 0; i < buffers_.size(); ++i) {
      const Buffer& buffer = buffers_[i];
      HostBuf<uint8_t> actual = buffer.host;
      if (!actual.ok()) {
        actual = HostBuf<uint8_t>(kBytes);
        EXPECT_OK(service_.Copy(actual, buffer.device).Get());
      }
      EXPECT_TRUE(SameBytes(actual, buffer.model)) << "buffer " << i;
    }
  }

 private:
  struct Buffer {
    int owner;
    DeviceRef<uint8_t> device;
    HostBuf<uint8_t> host;
    Bytes model;
  };

  void Add(int owner, const DeviceRef<uint8_t>& device,
           const HostBuf<uint8_t>& host) {
    const Bytes model = Pattern(kBytes, random_());
    if (host.ok()) {
      std::memcpy(host.data(), model.data(), kBytes);
    } else {
      EXPECT_OK(
          service_.Copy(device, HostBuf<const uint8_t>::Borrow(model)).Get());
    }
    buffers_.push_back({owner, device, host, model});
    if (std::cmp_equal(scratch_.size(), owner)) {
      scratch_.push_back(
          Must(service_.device(owner).Allocate<uint8_t>(kBytes)));
    }
  }

  bool IsAllowed(const Move& move, bool share_host) const {
    const Buffer& to = buffers_[move.to.buffer];
    const Buffer& from = buffers_[move.from.buffer];
    if (to.host.ok() && from.host.ok()) return false;
    if (to.host.ok() || from.host.ok())
      return share_host || to.owner == from.owner;
    return &to != &from || move.to.offset + move.bytes <= move.from.offset ||
           move.from.offset + move.bytes <= move.to.offset;
  }

  const Service& service_;
  std::mt19937_64 random_;
  std::vector<Buffer> buffers_;
  std::vector<DeviceRef<uint8_t>> scratch_;
};

class OrderSeedTest : public Conformance,
                      public testing::WithParamInterface<int> {};

TEST_P(OrderSeedTest, RandomOverlappingCopiesMatchTheModel) {
  Start(1 + GetParam() % 3, 16 * kMiB);
  BufferModel model(service(), GetParam());
  std::vector<Future<void>> copies;
  std::vector<Future<void>> scratch_copies;
  for (int i = 0; i < 1000; ++i) {
    const CopyOptions options{.priority = model.Below(8) == 0
                                              ? Priority::kUrgent
                                              : Priority::kNormal};
    // At first each host buffer is used with one device only: the fast path.
    const bool share_host = i >= 300;
    BufferModel::Move move = model.Pick(share_host);
    if (model.Below(10) != 0) {
      model.Apply(move, [&](const auto& to, const auto& from) {
        copies.push_back(service().Copy(to, from, options));
      });
    } else {
      // A run of entries between two buffers, which may overlap each other.
      CopyList list;
      for (uint64_t left = 1 + model.Below(12); left != 0; --left) {
        model.Apply(move, [&](const auto& to, const auto& from) {
          list.Add(to, from);
        });
        if (move.to.buffer == move.from.buffer) move = model.Pick(share_host);
        if (move.to.buffer != move.from.buffer) {
          move.to.offset = model.Below(BufferModel::kBytes - move.bytes);
        }
      }
      copies.push_back(service().CopyMany(std::move(list), options));
    }
    if (model.Below(5) == 0) scratch_copies.push_back(model.CopyToScratch());
    if (!scratch_copies.empty())
      scratch_copies[model.Below(scratch_copies.size())].Cancel();
  }
  ASSERT_OK(GetAll(copies));
  for (Future<void>& scratch_copy : scratch_copies) {
    EXPECT_THAT(scratch_copy.Get(),
                testing::AnyOf(IsOk(), StatusIs(Code::kCancelled)));
  }
  model.ExpectMatch();
}

TEST_P(OrderSeedTest, AListActsInOrderEvenThroughHostMemoryAcrossDevices) {
  Start(3, 16 * kMiB);
  BufferModel model(service(), GetParam());
  CopyList list;
  for (int i = 0; i < 400; ++i) {
    model.Apply(model.Pick(/*share_host=*/true),
                [&](const auto& to, const auto& from) { list.Add(to, from); });
  }
  ASSERT_OK(service().CopyMany(std::move(list)).Get());
  model.ExpectMatch();
}

INSTANTIATE_TEST_SUITE_P(Seeds, OrderSeedTest, testing::Range(0, 6));

using OrderTest = Conformance;

TEST_F(OrderTest, OppositeCopiesBetweenTwoDevicesNeverDeadlock) {
  Start(2, 8 * kMiB);
  const std::array buffers = {DevicePattern(4096, 1, 0),
                              DevicePattern(4096, 1, 1)};
  OnThreads(4, [&](int thread) {
    std::vector<Future<void>> copies(500);
    for (Future<void>& copy : copies) {
      copy = service().Copy(buffers[thread % 2], buffers[1 - thread % 2]);
    }
    EXPECT_OK(GetAll(copies));
  });
  EXPECT_TRUE(HasPattern(buffers[0], 1));
}

TEST_F(OrderTest, SynchronizeRepliesAfterEveryEarlierCopyOnItsDevice) {
  Start(2, 32 * kMiB);
  const std::array buffers = {OnDevice(4 * kMiB, 0), OnDevice(4 * kMiB, 1)};
  for (int round = 0; round < 10; ++round) {
    std::vector<Future<void>> copies;
    copies.push_back(service().Copy(buffers[0], HostBuf<uint8_t>(4 * kMiB)));
    copies.push_back(service().Copy(buffers[1], buffers[0]));
    ASSERT_OK(device(round % 2).Synchronize().Get());
    EXPECT_TRUE(copies[1].ready());
    EXPECT_TRUE(copies[0].ready() || round % 2 == 1);
    ASSERT_OK(GetAll(copies));
  }
}

TEST_F(OrderTest, MoreConflictingEntriesThanTheEngineTracksStayInOrder) {
  if (BackendName() != "cpu") GTEST_SKIP() << "the same code, and too slow";
  constexpr size_t kEntries = 140000;
  Start(1, 8 * kMiB);
  const DeviceRef<uint8_t> cell = OnDevice(1);
  const PinnedBuf<uint8_t> values = PinnedPattern(kEntries, 1);
  std::vector<BlockMove> moves(kEntries);
  for (size_t i = 0; i < kEntries; ++i) moves[i] = {.to = 0, .from = i};
  service().CopyMany(CopyList().AddBlocks(cell, values, 1, moves)).Detach();
  EXPECT_EQ(Download(cell).front(), values[kEntries - 1]);
}

}  // namespace
}  // namespace berth::test
