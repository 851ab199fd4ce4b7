// A copy request, planned on the caller's thread and run by CopyEngines.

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
#include "transfer/footprint.h"

namespace berth::internal {

class Transfer;
struct OpNode;

enum class OpKind : uint8_t {
  // Direct: submitted straight to a stream.
  kUp,
  kDown,
  kWithin,
  kPeer,
  kZero,
  // Through pinned staging chunks. kBounce goes from one GPU to another.
  kStagedUp,
  kStagedDown,
  kBounce,
  // Between two ends that are each a file or memory that the host can access.
  // Worker threads do all of the copy, with no stream.
  kOnHost,
  // To or from a spillable buffer. The engine only orders this op. It is run by
  // a SpillableCopy, which finds out where the bytes are. With no source block,
  // it writes zeros.
  kSpillable,
  // The last two kinds copy nothing, and order a copy between two devices on
  // the device that does not run the copy. kWaitForEarlier ends once that
  // device's earlier conflicting copies have ended. kHoldBackLater delays its
  // later copies until the copy is done. HostWait and OrderThroughHostMemory
  // also use kWaitForEarlier.
  kWaitForEarlier,
  kHoldBackLater,
};

// Whether an op's pieces go straight to one stream, which keeps their order.
inline bool IsDirect(OpKind kind) { return kind <= OpKind::kZero; }
inline bool IsStaged(OpKind kind) {
  return kind >= OpKind::kStagedUp && kind <= OpKind::kOnHost;
}
inline bool CopiesNothing(OpKind kind) {
  return kind >= OpKind::kWaitForEarlier;
}

// The pieces that one device copies between two allocations. Once the transfer
// is sent, only that device's engine touches the op.
struct CopyOp {
  // Keeps each non-null block allocated, by taking a Hold on it.
  CopyOp(OpKind its_kind, int its_device,
         std::span<const Piece> its_pieces = {},
         const Footprint& its_footprint = {}, Block* to_block = nullptr,
         Block* from_block = nullptr)
      : kind(its_kind),
        device(static_cast<int16_t>(its_device)),
        pieces(its_pieces),
        footprint(its_footprint),
        to(to_block),
        from(from_block) {}

  OpKind kind;
  // Whether another op of the transfer waits for this op.
  bool signals = false;
  bool ended = false;
  int16_t device;
  // The device that holds the source memory, for kPeer and kBounce.
  int16_t source_device = 0;
  // How many of the transfer's ops, mostly on other devices, this op awaits.
  uint32_t pending_signals = 0;
  // How many of the awaited ops are blocked by an application's stream.
  uint32_t blocked_signals = 0;
  // No two pieces conflict, unless IsDirect(kind). If CopiesNothing(kind), the
  // pieces only say which bytes of the footprint count as accessed.
  std::span<const Piece> pieces;
  // Only an op with one piece can be strided. Its footprint covers every row.
  Stride stride;
  // The address ranges accessed, excluding other devices' memory.
  Footprint footprint;
  Hold to;
  Hold from;
  // The op's DependencyGraph node, set while the engine is running the op.
  OpNode* node = nullptr;
};

// A dependency between two ops of a transfer, by index, resolved by a message.
struct Signal {
  uint32_t predecessor;
  uint32_t successor;
};

// The state change that an op reports to the ops that wait for it. kCopied
// instead tells a kSpillable op that its SpillableCopy has ended.
enum class OpState : uint8_t { kBlocked, kUnblocked, kDone, kCopied };

// Op number `op` must wait for earlier requests on another device, `device`,
// that use the host memory which the op reads or writes (`side`).
struct HostWait {
  size_t op;
  Side side;
  int device;
};

// One device's share of a transfer. Only its engine uses it, except `permit`.
struct DevicePart : ListHook {
  explicit DevicePart(const CopyOp& first)
      : device(first.device), bytes(first.footprint.bytes) {}

  int16_t device;
  bool waits_for_application = false;
  // Whether the transfer's deadline has passed.
  bool overdue = false;
  // Whether the part only waits for this device's earlier uses of host memory.
  // Such a part ignores Transfer::after, and survives the device's failure.
  bool only_waits = false;
  uint32_t open_ops = 1;
  // The total bytes that the part's ops copy.
  uint64_t bytes;
  // The slot in the device's queue, kept until the reply.
  AdmissionLimiter::Permit permit;
  uint64_t ticket = 0;
  // When the engine next checks the deadline.
  Instant alarm = kNever;
  // The part's sequence number, in order of arrival at the engine.
  uint64_t serial = 0;
  // Keeps the transfer alive while this part has unfinished ops.
  RefPtr<Transfer> transfer;
};

class Transfer : public FutureState<void> {
 public:
  using FutureState::FutureState;

  // The fields below are the plan, which is fixed once the transfer is sent.
  Priority priority = Priority::kNormal;
  // Whether the device directly accesses memory that the caller may free after
  // the reply. If so, the reply never comes before the work has ended.
  bool uses_callers_memory = false;
  Instant deadline = kNever;
  // When the application made the call, or kNever for an internal transfer.
  Instant sent = kNever;
  std::shared_ptr<Fence> after;
  absl::InlinedVector<DevicePart, 1> parts;
  absl::InlinedVector<CopyOp, 1> ops;
  // Sorted by predecessor.
  std::vector<Signal> signals;
  // Storage for the ops' pieces: `piece` for one copy, `pieces` for a list.
  Piece piece = {};
  std::vector<Piece> pieces;
  // The transfer's entries in a HostAccessIndex, and in the AccessCounts of its
  // spillable buffers. They are removed before the reply.
  std::unique_ptr<Registration> registrations;

  void Register(std::unique_ptr<Registration> registration) {
    registration->next = std::move(registrations);
    registrations = std::move(registration);
  }

  // The request that this transfer is a part of. Its failure or early reply
  // stops this transfer's memcpys too.
  virtual Transfer& whole() { return *this; }

  // Makes op number `successor` wait for op number `predecessor`.
  void Link(size_t predecessor, size_t successor);
  // Builds `parts`. Call once `ops` is complete.
  void Seal() {
    if (ops.size() != 1) return SealMany();
    parts.emplace_back(ops.front());
    ops_left_.store(1, std::memory_order_relaxed);
  }
  // Adds an op for each of `waits`, after admission. Parts added for new
  // devices take no queue slot, so a full queue there cannot refuse the copy.
  void AddWaits(std::span<const HostWait> waits);
  // `device` must have a part.
  DevicePart& PartOf(int device) {
    DevicePart* part = parts.data();
    while (part->device != device) ++part;
    return *part;
  }

  // The functions below are thread-safe.

  // Records the first failure. Ops that have not started are then skipped.
  void Fail(const absl::Status& why);
  bool failed() const { return outcome_.load() != Outcome::kOk; }

  // Call for each op except kHoldBackLater, after releasing the op's holds. The
  // last call replies.
  void OpDone(const CopyOp& op);

  // Call around each memcpy of pageable memory. Begin fails after ReplyEarly.
  bool BeginHostAccess() { return host_access_.TryBegin(); }
  void EndHostAccess() { host_access_.End(); }
  // Whether ReplyEarly has stopped all further memcpys of pageable memory.
  bool staging_stopped() const { return staging_stopped_; }

  // Fails the transfer. Unless `uses_callers_memory`, also replies without
  // waiting for unfinished ops. While a memcpy of its pageable memory is
  // running, returns false without replying, and must be called again.
  bool ReplyEarly(const absl::Status& why);

 private:
  enum class Outcome : uint8_t { kOk, kBeingWritten, kFailed };

  void SealMany();
  void SortSignals();

  virtual void OnOpDone(const CopyOp& /*op*/) {}
  virtual void Answer(absl::Status status) { Reply(std::move(status)); }
  // Sends ReplyEarly's reply. May run on any thread, and more than once. Answer
  // is still called when the last op ends.
  virtual void AnswerEarly(const absl::Status& why);

  std::atomic<uint32_t> ops_left_ = 0;
  AccessCount host_access_;
  std::atomic<Outcome> outcome_ = Outcome::kOk;
  std::atomic<bool> staging_stopped_ = false;
  absl::Status failure_;
};

// Annotates `why` for a reply sent while the device may still run the work.
absl::Status StillRunning(const absl::Status& why);

inline absl::Status PastDeadline() {
  return absl::DeadlineExceededError("the copy did not finish by its deadline");
}

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_TRANSFER_H_
