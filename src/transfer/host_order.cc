#include "transfer/host_order.h"

#include <cstddef>
#include <optional>
#include <vector>

#include "transfer/conflict_index.h"

namespace berth::internal {
namespace {

std::optional<Side> HostSideOf(OpKind kind) {
  if (kind == OpKind::kUp || kind == OpKind::kStagedUp) return Side::kRead;
  if (kind == OpKind::kDown || kind == OpKind::kStagedDown)
    return Side::kWritten;
  return std::nullopt;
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
  std::vector<ConflictIndex::Access> accesses(transfer.ops.size());
  std::vector<size_t> phase;
  std::optional<size_t> join;
  for (size_t i = 0; i < accesses.size(); ++i) {
    const CopyOp& op = transfer.ops[i];
    const std::optional<Side> side = HostSideOf(op.kind);
    if (!side) continue;
    accesses[i].Set(*side, op.footprint.On(*side), op.pieces, i + 1);
    size_t next_piece = 0;
    if (index.FindEarlier(accesses[i], next_piece,
                          [](const ConflictIndex::Access&) { return false; })) {
      join = AddJoin(transfer, phase, op.device);
      for (const size_t earlier : phase) index.Remove(accesses[earlier]);
      phase.clear();
    }
    if (join) transfer.Link(*join, i);
    index.Add(accesses[i]);
    phase.push_back(i);
  }
}

}  // namespace berth::internal
