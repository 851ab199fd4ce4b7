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
#include "core/admission_limiter.h"
#include "core/block.h"
#include "core/clock.h"
#include "core/intrusive_list.h"
#include "core/registration.h"
#include "transfer/footprint.h"

namespace berth::internal {

class Transfer;
struct OpNode;

enum class OpKind : uint8_t {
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
  // They copy nothing. kWaitForEarlier ends when that device's earlier copies
  // are out of
  // the way, and kHoldBackLater holds back its later ones until the work is
  // done. A
  // kWaitForEarlier also waits for host memory that another device uses: see
  // HostWait and
  // OrderThroughHostMemory.
  kWaitForEarlier,
  kHoldBackLater,
};

// Whether an op's pieces go straight to one stream, which keeps their order.
inline bool IsDirect(OpKind work) { return work <= OpKind::kZero; }
inline bool CopiesNothing(OpKind work) {
  return work >= OpKind::kWaitForEarlier;
}

// Pieces between two allocations, for one device. Once the transfer is sent,
// only that device's engine touches it.
struct CopyOp {
  // It takes a hold on each block that is not null.
  CopyOp(OpKind its_work, int its_device,
         std::span<const Piece> its_pieces = {},
         const Footprint& its_footprint = {}, Block* to_block = nullptr,
         Block* from_block = nullptr)
      : work(its_work),
        device(static_cast<int16_t>(its_device)),
        pieces(its_pieces),
        footprint(its_footprint),
        to(to_block),
        from(from_block) {}

  OpKind work;
  // Whether any op is linked to wait for this one.
  bool signals = false;
  bool ended = false;
  int16_t device;
  // Where the source is, for kPeer and kBounce.
  int16_t source_device = 0;
  // The linked ops, mostly of other devices, that this one still waits for.
  uint32_t pending_signals = 0;
  // Of those, the ones that the application's streams hold up.
  uint32_t blocked_signals = 0;
  // Unless the work is direct, no two of them conflict. For work that copies
  // nothing they only say which bytes of the footprint are meant.
  std::span<const Piece> pieces;
  // Leaves out the memory of other devices.
  Footprint footprint;
  Hold to;
  Hold from;
  // Set while the engine is working on it.
  OpNode* node = nullptr;
};

// Leg `successor` waits for op `predecessor`, which tells it by message.
struct Signal {
  uint32_t predecessor;
  uint32_t successor;
};

// What a predecessor tells its successors.
enum class OpState : uint8_t { kBlocked, kUnblocked, kDone };

// Leg number `op` must wait for earlier requests on another device, `device`,
// because of the host memory on that side of it.
struct HostWait {
  size_t op;
  Side side;
  int device;
};

// One device's part in a transfer. All but `permit` belongs to its engine.
struct DevicePart : ListHook {
  explicit DevicePart(const CopyOp& first)
      : device(first.device), bytes(first.footprint.bytes) {}

  int16_t device;
  bool waits_for_application = false;
  // Its deadline has passed.
  bool overdue = false;
  // Its ops are all for a HostWait, so the device's failure does not fail it.
  bool only_waits = false;
  uint32_t open_ops = 1;
  // Of all its ops.
  uint64_t bytes;
  // The place in the device's queue, kept until the reply.
  AdmissionLimiter::Permit permit;
  uint64_t ticket = 0;
  // When the engine next looks at its deadline.
  Instant alarm = kNever;
  // Rises with the order of arrival at the engine.
  uint64_t serial = 0;
  // The engine's reference, while ops are open.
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
  absl::InlinedVector<DevicePart, 1> parts;
  absl::InlinedVector<CopyOp, 1> ops;
  // By predecessor.
  std::vector<Signal> signals;
  // What the ops' pieces point into: one, or a list's.
  Piece piece = {};
  std::vector<Piece> pieces;
  // Set while it is in a HostAccessIndex.
  std::unique_ptr<Registration> host_accesses;

  // Makes op number `successor` wait for op number `predecessor`.
  void Link(size_t predecessor, size_t successor);
  // Makes `parts` from `ops`, which are complete.
  void Seal() {
    if (ops.size() != 1) return SealMany();
    parts.emplace_back(ops.front());
    ops_left_.store(1, std::memory_order_relaxed);
  }
  // After Seal. The first gives each device of `waits` a share, if it has none.
  // Either the second adds their ops, or the third takes those shares back.
  void AddPartsFor(std::span<const HostWait> waits);
  void AddWaits(std::span<const HostWait> waits);
  void RemovePartsThatOnlyWait();
  // The device has an op.
  DevicePart& PartOf(int device) {
    DevicePart* part = parts.data();
    while (part->device != device) ++part;
    return *part;
  }

  // The rest is thread-safe.

  // Records the first failure. Ops that have not started then never do.
  void Fail(const absl::Status& why);
  bool failed() const { return outcome_.load() != Outcome::kOk; }

  // For each op but kHoldBackLater, once it holds nothing. The last one
  // replies.
  void OpDone(const CopyOp& op);

  // Surround any touch of pageable memory. Begin is false after ReplyEarly.
  bool BeginHostAccess() { return host_access_.TryBegin(); }
  void EndHostAccess() { host_access_.End(); }

  // Fails it, and replies though ops are still open, unless it uses the
  // caller's memory. Returns false, and must be called again, while pageable
  // memory is being touched.
  bool ReplyEarly(const absl::Status& why);

 private:
  enum class Outcome : uint8_t { kOk, kBeingWritten, kFailed };

  void SealMany();
  void SortSignals();

  virtual void OnOpDone(const CopyOp& /*op*/) {}
  virtual void Answer(absl::Status status) { Reply(std::move(status)); }
  // Any thread may call it, more than once, and Answer still follows.
  virtual void AnswerEarly(const absl::Status& why);

  std::atomic<uint32_t> ops_left_ = 0;
  AccessCount host_access_;
  std::atomic<Outcome> outcome_ = Outcome::kOk;
  absl::Status failure_;
};

inline absl::Status PastDeadline() {
  return absl::DeadlineExceededError("the copy did not finish by its deadline");
}

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_TRANSFER_H_
