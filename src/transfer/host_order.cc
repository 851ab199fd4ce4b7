#include "transfer/host_order.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include "transfer/conflict_index.h"

namespace berth::internal {
namespace {

// The range that `op` accesses on `side`, or an empty range if that is only a
// GPU's memory.
Extent HostExtentOf(const CopyOp& op, Side side) {
  if (op.kind == OpKind::kSpillable) {
    const Block& end = *(side == Side::kRead ? op.from : op.to).block();
    return end.origin().device < 0 ? op.footprint.On(side) : Extent();
  }
  const bool on_host =
      op.kind == OpKind::kOnHost ||
      (side == Side::kRead
           ? op.kind == OpKind::kUp || op.kind == OpKind::kStagedUp
           : op.kind == OpKind::kDown || op.kind == OpKind::kStagedDown);
  return on_host ? op.footprint.On(side) : Extent();
}

// Adds an op that ends once all ops in `phase` have ended. Returns its index.
size_t AddJoin(Transfer& transfer, const std::vector<size_t>& phase,
               int16_t device) {
  const size_t join = transfer.ops.size();
  transfer.ops.emplace_back(OpKind::kWaitForEarlier, device);
  for (const size_t op : phase) transfer.Link(op, join);
  return join;
}

}  // namespace

void OrderThroughHostMemory(Transfer& transfer) {
  ConflictIndex index;
  // What each op reads, and what it writes.
  std::vector<std::array<ConflictIndex::Access, 2>> accesses(
      transfer.ops.size());
  std::vector<size_t> phase;
  std::optional<size_t> join;
  const auto conflicts = [&](const ConflictIndex::Access& access) {
    size_t next_piece = 0;
    return index.FindEarlier(
               access, next_piece,
               [](const ConflictIndex::Access&) { return false; }) != nullptr;
  };
  for (size_t i = 0; i < accesses.size(); ++i) {
    const CopyOp& op = transfer.ops[i];
    const Extent read = HostExtentOf(op, Side::kRead);
    const Extent written = HostExtentOf(op, Side::kWritten);
    if (read.empty() && written.empty()) continue;
    accesses[i][0].Set(Side::kRead, read, op.pieces, i + 1);
    accesses[i][1].Set(Side::kWritten, written, op.pieces, i + 1);
    if (std::ranges::any_of(accesses[i], conflicts)) {
      join = AddJoin(transfer, phase, op.device);
      for (const size_t earlier : phase) {
        for (ConflictIndex::Access& access : accesses[earlier])
          index.Remove(access);
      }
      phase.clear();
    }
    if (join) transfer.Link(*join, i);
    for (ConflictIndex::Access& access : accesses[i]) index.Add(access);
    phase.push_back(i);
  }
}

}  // namespace berth::internal
