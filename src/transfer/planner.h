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
#include "transfer/transfer.h"

namespace berth::internal {

// Turns a request into ops. It runs on the caller's thread, where the work is
// spread over all callers. Thread-safe.
class Planner {
 public:
  // `processors` has an entry for each device of service number `service`.
  Planner(uint64_t service,
          std::span<const std::shared_ptr<Processor>> processors,
          PeerLinks& links);

  // Each fills in and seals `transfer`. Nothing to copy leaves it without ops.
  absl::Status Plan(const View& to, const View& from, size_t element_bytes,
                    Transfer& transfer) const;
  absl::Status Plan(CopyList list, Transfer& transfer) const;
  static void PlanZero(Block& block,
                       std::span<const std::span<std::byte>> parts,
                       Transfer& transfer);

  // A buffer, which may be invalid, that something else will touch.
  struct BufferAccess {
    const View* buffer;
    bool written;
  };
  // Two ops for each, which copy nothing. Those of the first half end when the
  // earlier accesses that conflict have. Those of the second hold back later
  // ones, as if for the application's sake, until each is told
  // OpState::kUnblocked and OpState::kDone.
  static void PlanBarrier(int device, std::span<const BufferAccess> buffers,
                          Transfer& transfer);
  // A copy from memory under such a barrier to a buffer that nobody else has
  // yet.
  void PlanBehindBarrier(const View& to, Block& from, const std::byte* data,
                         Transfer& transfer) const;

  // That the block, which the message calls `role`, is not another service's.
  absl::Status CheckOwner(const Block& block, const char* role) const;

 private:
  struct DeviceFacts {
    Processor* processor;
    bool host_addressable;
    bool coherent_host_memory;
  };
  // Who does the work, and which other device is involved, if any.
  struct Assignment {
    OpKind work;
    int device;
    int passive_device = -1;
  };

  bool MayUse(const Block& block) const {
    return block.origin().service == 0 || block.origin().service == service_;
  }
  absl::Status CheckOwners(const Block& to, const Block& from) const;
  Assignment Assign(const Block& to, const Block& from) const;
  static bool IsCallers(const Block* block) {
    return block != nullptr &&
           block->origin().owner == Block::Ownership::kCaller;
  }
  static void AddOps(const Assignment& assignment, Block* to, Block* from,
                     std::span<const Piece> pieces, const Footprint& footprint,
                     Transfer& transfer) {
    if (IsCallers(to) || IsCallers(from)) [[unlikely]]
      transfer.uses_callers_memory = true;
    if (assignment.passive_device >= 0) {
      return AddOpsForTwoDevices(assignment, to, from, pieces, footprint,
                                 transfer);
    }
    transfer.ops.emplace_back(assignment.work, assignment.device, pieces,
                              footprint, to, from);
  }
  static void AddOpsForTwoDevices(const Assignment& assignment, Block* to,
                                  Block* from, std::span<const Piece> pieces,
                                  Footprint footprint, Transfer& transfer);

  const uint64_t service_;
  std::vector<DeviceFacts> devices_;
  PeerLinks& links_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_PLANNER_H_
