#ifndef BERTH_TRANSFER_PLANNER_H_
#define BERTH_TRANSFER_PLANNER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "backend/backend.h"
#include "berth/copy_list.h"
#include "transfer/peer_links.h"
#include "transfer/piece_groups.h"
#include "transfer/transfer.h"

namespace berth::internal {

// Turns a copy request into CopyOps. It runs on the caller's thread, to keep
// that work off the devices' actors. Thread-safe.
class Planner {
 public:
  // `processors` has an entry for each device of service number `service`.
  Planner(uint64_t service,
          std::span<const std::shared_ptr<Processor>> processors,
          PeerLinks& links);

  // Each overload fills in and seals `transfer`. An empty copy yields no ops.
  absl::Status Plan(const View& to, const View& from, size_t element_bytes,
                    Transfer& transfer) const;
  absl::Status Plan(CopyList list, Transfer& transfer) const;
  static void PlanZero(Block& block,
                       std::span<const std::span<std::byte>> parts,
                       Transfer& transfer);

  // A buffer, possibly invalid, that a barrier protects.
  struct BufferAccess {
    const View* buffer;
    bool written;
  };
  // Plans an op for each buffer, which copies nothing, and ends after earlier
  // conflicting requests. The op is on the buffer's device, or on `device` for
  // any other buffer. Does not seal `transfer`.
  static void PlanWaits(int device, std::span<const BufferAccess> buffers,
                        Transfer& transfer);

  // Plans a barrier: the ops of PlanWaits, twice. Each op in the second half of
  // `transfer.ops` blocks later copies, as an application's stream would, until
  // the op is sent OpState::kUnblocked and OpState::kDone.
  static void PlanBarrier(int device, std::span<const BufferAccess> buffers,
                          Transfer& transfer);

  // Plans copies that the caller has ordered already. The ops declare no
  // addresses. Copies with no device at either end run on `device`.
  void PlanUnordered(const PieceGroups& copies, int device,
                     Transfer& transfer) const;

  // Plans a copy from memory behind a barrier to a buffer that no other request
  // can use yet. The op declares no addresses, so the barrier cannot block it.
  void PlanBehindBarrier(const View& to, Block& from, const std::byte* data,
                         Transfer& transfer) const;

  // Likewise plans the zeroing of device memory behind a barrier.
  static void PlanZeroBehindBarrier(std::span<const View> ranges,
                                    Transfer& transfer);

  // Fails if `block` is another service's. `role` names it in the message.
  absl::Status CheckOwner(const Block& block, const char* role) const;

 private:
  struct DeviceFacts {
    Processor* processor;
    bool host_addressable;
    bool coherent_host_memory;
  };
  // How a copy is done, by which device, and the other device involved, if any.
  struct Assignment {
    OpKind kind;
    int device;
    int passive_device = -1;
  };

  bool MayUse(const Block& block) const {
    return block.origin().service == 0 || block.origin().service == service_;
  }
  absl::Status CheckOwners(const Block& to, const Block& from) const;
  Assignment Assign(const Block& to, const Block& from) const;
  // Takes the device of each end, which is -1 for a file or host memory.
  Assignment AssignFileCopy(int target, int source) const;
  static bool IsCallersOrSpillable(const Block* block) {
    return block != nullptr &&
           block->origin().owner >= Block::Ownership::kCaller;
  }

  // Returns the op that does the copy.
  static CopyOp& AddOps(Assignment assignment, Block* to, Block* from,
                        std::span<const Piece> pieces,
                        const Footprint& footprint, Transfer& transfer) {
    if (IsCallersOrSpillable(to) || IsCallersOrSpillable(from)) [[unlikely]]
      assignment.kind = NoteOwners(assignment.kind, to, from, transfer);
    if (assignment.passive_device >= 0) {
      return AddOpsForTwoDevices(assignment, to, from, pieces, footprint,
                                 transfer);
    }
    return transfer.ops.emplace_back(assignment.kind, assignment.device, pieces,
                                     footprint, to, from);
  }
  // Records in `transfer` that it uses the caller's memory or a spillable
  // buffer. Returns the kind that the op must have.
  static OpKind NoteOwners(OpKind kind, const Block* to, const Block* from,
                           Transfer& transfer);
  static CopyOp& AddOpsForTwoDevices(const Assignment& assignment, Block* to,
                                     Block* from, std::span<const Piece> pieces,
                                     Footprint footprint, Transfer& transfer);

  const uint64_t service_;
  std::vector<DeviceFacts> devices_;
  PeerLinks& links_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_PLANNER_H_
