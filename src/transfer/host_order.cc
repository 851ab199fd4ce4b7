#include "transfer/host_order.h"

#include <cstddef>
#include <optional>
#include <vector>

#include "transfer/conflict_index.h"

namespace berth::internal {
namespace {

std::optional<Side> HostSideOf(Work work) {
  if (work == Work::kUp || work == Work::kStagedUp) return Side::kRead;
  if (work == Work::kDown || work == Work::kStagedDown) return Side::kWritten;
  return std::nullopt;
}

// Adds a leg that ends when all of `phase` have, and returns its number.
size_t AddJoin(Transfer& transfer, const std::vector<size_t>& phase,
               int16_t device) {
  const size_t join = transfer.legs.size();
  transfer.legs.emplace_back(Work::kOpen, device);
  for (const size_t leg : phase) transfer.Link(leg, join);
  return join;
}

}  // namespace

void OrderThroughHostMemory(Transfer& transfer) {
  ConflictIndex index;
  std::vector<ConflictIndex::Access> accesses(transfer.legs.size());
  std::vector<size_t> phase;
  std::optional<size_t> join;
  for (size_t i = 0; i < accesses.size(); ++i) {
    const Leg& leg = transfer.legs[i];
    const std::optional<Side> side = HostSideOf(leg.work);
    if (!side) continue;
    accesses[i].Set(*side, leg.footprint.On(*side), leg.pieces, i + 1);
    size_t next_piece = 0;
    if (index.FindEarlier(accesses[i], next_piece,
                          [](const ConflictIndex::Access&) { return false; })) {
      join = AddJoin(transfer, phase, leg.device);
      for (const size_t earlier : phase) index.Remove(accesses[earlier]);
      phase.clear();
    }
    if (join) transfer.Link(*join, i);
    index.Add(accesses[i]);
    phase.push_back(i);
  }
}

}  // namespace berth::internal
