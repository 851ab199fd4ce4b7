// A copy request, planned at the door and carried out by one engine or several.

#ifndef BERTH_TRANSFER_TRANSFER_H_
#define BERTH_TRANSFER_TRANSFER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "backend/backend.h"
#include "berth/internal/future_state.h"
#include "berth/internal/piece.h"
#include "berth/options.h"
#include "core/access_count.h"
#include "core/block.h"
#include "core/clock.h"
#include "core/gate.h"
#include "core/intrusive_list.h"
#include "core/registration.h"
#include "transfer/footprint.h"

namespace berth::internal {

class Transfer;
struct Step;

enum class Work : uint8_t {
  // Straight to the hardware.
  kUp,
  kDown,
  kWithin,
  kPeer,
  kZero,
  // Through pinned chunks.
  kStagedUp,
  kStagedDown,
  kBounce,
  // In a copy between devices, the one that does not do the work has these two.
  // They copy nothing. kOpen ends when that device's earlier copies are out of
  // the way, and kClose holds back its later ones until the work is done. A
  // kOpen also waits for host memory that another device uses: see HostWait and
  // OrderThroughHostMemory.
  kOpen,
  kClose,
};

// Whether a leg's pieces go straight to one stream, which keeps their order.
inline bool IsDirect(Work work) { return work <= Work::kZero; }
inline bool CopiesNothing(Work work) { return work >= Work::kOpen; }

// Pieces between two allocations, for one device. Once the transfer is sent,
// only that device's engine touches it.
struct Leg {
  // It takes a hold on each block that is not null.
  Leg(Work its_work, int its_device, std::span<const Piece> its_pieces = {},
      const Footprint& its_footprint = {}, Block* to_block = nullptr,
      Block* from_block = nullptr)
      : work(its_work),
        device(static_cast<int16_t>(its_device)),
        pieces(its_pieces),
        footprint(its_footprint),
        to(to_block),
        from(from_block) {}

  Work work;
  // Whether any leg is linked to wait for this one.
  bool signals = false;
  bool ended = false;
  int16_t device;
  // Where the source is, for kPeer and kBounce.
  int16_t source_device = 0;
  // The linked legs, mostly of other devices, that this one still waits for.
  uint32_t awaits = 0;
  // Of those, the ones that the application's streams hold up.
  uint32_t awaits_held_up = 0;
  // Unless the work is direct, no two of them conflict. For work that copies
  // nothing they only say which bytes of the footprint are meant.
  std::span<const Piece> pieces;
  // Leaves out the memory of other devices.
  Footprint footprint;
  Hold to;
  Hold from;
  // Set while the engine is working on it.
  Step* step = nullptr;
};

// Leg `follower` waits for leg `leader`, which tells it by message.
struct Signal {
  uint32_t leader;
  uint32_t follower;
};

// What a leader tells its followers.
enum class News : uint8_t { kHeldUp, kNoLongerHeldUp, kDone };

// Leg number `leg` must wait for earlier requests on another device, `device`,
// because of the host memory on that side of it.
struct HostWait {
  size_t leg;
  Side side;
  int device;
};

// One device's part in a transfer. All but `pass` belongs to its engine.
struct Share : ListHook {
  explicit Share(const Leg& first)
      : device(first.device), bytes(first.footprint.bytes) {}

  int16_t device;
  bool waits_for_application = false;
  // Its deadline has passed.
  bool overdue = false;
  // Its legs are all for a HostWait, so the device's failure does not fail it.
  bool only_waits = false;
  uint32_t open_legs = 1;
  // Of all its legs.
  uint64_t bytes;
  // The place in the device's queue, kept until the reply.
  Gate::Pass pass;
  uint64_t ticket = 0;
  // When the engine next looks at its deadline.
  Instant alarm = kNever;
  // Rises with the order of arrival at the engine.
  uint64_t serial = 0;
  // The engine's reference, while legs are open.
  RefPtr<Transfer> transfer;
};

class Transfer : public FutureState<void> {
 public:
  using FutureState::FutureState;

  // The plan. It does not change once the transfer is sent.
  Priority priority = Priority::kNormal;
  // Whether it touches memory that the caller may free at the reply, and that
  // is not staged. The reply then never comes before the work has ended.
  bool uses_callers_memory = false;
  Instant deadline = kNever;
  // Unset for one that did not come through the door.
  Instant sent = kNever;
  std::shared_ptr<Fence> after;
  absl::InlinedVector<Share, 1> shares;
  absl::InlinedVector<Leg, 1> legs;
  // By leader.
  std::vector<Signal> signals;
  // What the legs' pieces point into: one, or a list's.
  Piece piece = {};
  std::vector<Piece> pieces;
  // Set while it is in a HostAccessIndex.
  std::unique_ptr<Registration> host_accesses;

  // Makes leg number `follower` wait for leg number `leader`.
  void Link(size_t leader, size_t follower);
  // Makes `shares` from `legs`, which are complete.
  void Seal() {
    if (legs.size() != 1) return SealMany();
    shares.emplace_back(legs.front());
    legs_left_.store(1, std::memory_order_relaxed);
  }
  // After Seal. The first gives each device of `waits` a share, if it has none.
  // Either the second adds their legs, or the third takes those shares back.
  void AddSharesFor(std::span<const HostWait> waits);
  void AddWaits(std::span<const HostWait> waits);
  void RemoveSharesThatOnlyWait();
  // The device has a leg.
  Share& ShareOf(int device) {
    Share* share = shares.data();
    while (share->device != device) ++share;
    return *share;
  }

  // The rest is thread-safe.

  // Records the first failure. Legs that have not started then never do.
  void Fail(const absl::Status& why);
  bool failed() const { return outcome_.load() != Outcome::kOk; }

  // For each leg but kClose, once it holds nothing. The last one replies.
  void LegDone(const Leg& leg);

  // Surround any touch of pageable memory. Begin is false after ReplyEarly.
  bool BeginHostAccess() { return host_access_.TryBegin(); }
  void EndHostAccess() { host_access_.End(); }

  // Fails it, and replies though legs are still open, unless it uses the
  // caller's memory. Returns false, and must be called again, while pageable
  // memory is being touched.
  bool ReplyEarly(const absl::Status& why);

 private:
  enum class Outcome : uint8_t { kOk, kBeingWritten, kFailed };

  void SealMany();
  void SortSignals();

  virtual void OnLegDone(const Leg& /*leg*/) {}
  virtual void Answer(absl::Status status) { Reply(std::move(status)); }
  // Any thread may call it, more than once, and Answer still follows.
  virtual void AnswerEarly(const absl::Status& why);

  std::atomic<uint32_t> legs_left_ = 0;
  AccessCount host_access_;
  std::atomic<Outcome> outcome_ = Outcome::kOk;
  absl::Status failure_;
};

inline absl::Status PastDeadline() {
  return absl::DeadlineExceededError("the copy did not finish by its deadline");
}

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_TRANSFER_H_
