#include "transfer/planner.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/copy_check.h"
#include "core/errors.h"
#include "core/status_macros.h"
#include "transfer/host_order.h"

namespace berth::internal {

Planner::Planner(uint64_t service,
                 std::span<const std::shared_ptr<Processor>> processors,
                 PeerLinks& links)
    : service_(service), links_(links) {
  for (const std::shared_ptr<Processor>& processor : processors) {
    const Capabilities& can = processor->properties().capabilities;
    sites_.push_back(
        {processor.get(), can.host_addressable, can.coherent_host_memory});
  }
}

absl::Status Planner::Plan(const View& to, const View& from,
                           size_t element_bytes, Transfer& transfer) const {
  const Piece piece = {to.data(), from.data(), to.bytes()};
  // Only valid handles have bytes, so most copies need no more checks than
  // these.
  if (piece.bytes == 0 || piece.bytes != from.bytes() ||
      OverlapsItself(piece) || !MayUse(*to.block()) || !MayUse(*from.block())) {
    BERTH_RETURN_IF_ERROR(CheckCopy(to, from, element_bytes));
    return CheckOwners(*to.block(), *from.block());
  }
  to.block()->NoteTraffic();
  from.block()->NoteTraffic();
  transfer.piece = piece;
  AddLegs(Assign(*to.block(), *from.block()), to.block(), from.block(),
          {&transfer.piece, 1}, Footprint::Of(piece), transfer);
  transfer.Seal();
  return absl::OkStatus();
}

absl::Status Planner::Plan(CopyList list, Transfer& transfer) const {
  BERTH_RETURN_IF_ERROR(list.status());
  transfer.pieces = std::move(list.pieces_);
  for (size_t i = 0; i < list.runs_.size(); ++i) {
    const CopyList::Run& run = list.runs_[i];
    Block* const to = run.to.block();
    Block* const from = run.from.block();
    if (const absl::Status status = CheckOwners(*to, *from); !status.ok()) {
      return Annotate(status, absl::StrCat("entry ", run.first_entry));
    }
    const size_t end = i + 1 < list.runs_.size() ? list.runs_[i + 1].first_piece
                                                 : transfer.pieces.size();
    const std::span<const Piece> pieces =
        std::span(transfer.pieces)
            .subspan(run.first_piece, end - run.first_piece);
    if (pieces.empty()) continue;

    const Assignment assignment = Assign(*to, *from);
    const Footprint footprint{
        {run.to_begin, run.to_end}, {run.from_begin, run.from_end}, run.bytes};
    if (IsDirect(assignment.work) || AreIndependent(pieces, footprint)) {
      AddLegs(assignment, to, from, pieces, footprint, transfer);
      continue;
    }
    // The engine keeps legs in order wherever they conflict.
    for (const Piece& piece : pieces) {
      AddLegs(assignment, to, from, {&piece, 1}, Footprint::Of(piece),
              transfer);
    }
  }
  const auto on_another_device = [&](const Leg& leg) {
    return leg.device != transfer.legs.front().device;
  };
  if (std::any_of(transfer.legs.begin(), transfer.legs.end(),
                  on_another_device)) {
    OrderThroughHostMemory(transfer);
  }
  transfer.Seal();
  return absl::OkStatus();
}

void Planner::PlanZero(Block& block,
                       std::span<const std::span<std::byte>> parts,
                       Transfer& transfer) {
  if (parts.size() > 1) transfer.pieces.resize(parts.size());
  Piece* piece = parts.size() > 1 ? transfer.pieces.data() : &transfer.piece;
  for (const std::span<std::byte> part : parts) {
    // The source is never read. It only has to advance as a piece is cut.
    *piece = {part.data(), part.data(), part.size()};
    Footprint footprint = Footprint::Of(*piece);
    footprint.read = {};
    AddLegs({Work::kZero, block.origin().device}, &block, nullptr, {piece++, 1},
            footprint, transfer);
  }
  transfer.Seal();
}

void Planner::PlanGuard(int device, std::span<const Guarded> buffers,
                        Transfer& transfer) {
  // The halves are apart, or one buffer's guard could hold back another's wait.
  for (const uint32_t awaits : {0, 1}) {
    for (const auto& [buffer, written] : buffers) {
      Footprint footprint;
      (written ? footprint.written : footprint.read) =
          Extent::Of(buffer->data(), buffer->bytes());
      AddLegs({Work::kOpen, device}, written ? buffer->block() : nullptr,
              written ? nullptr : buffer->block(), {}, footprint, transfer);
      transfer.legs.back().awaits = awaits;
      transfer.legs.back().awaits_held_up = awaits;
    }
  }
  transfer.Seal();
}

void Planner::PlanGuarded(const View& to, Block& from, const std::byte* data,
                          Transfer& transfer) const {
  transfer.piece = {to.data(), data, to.bytes()};
  const Assignment assignment = Assign(*to.block(), from);
  AddLegs({assignment.work, assignment.device}, to.block(), &from,
          {&transfer.piece, 1}, {.bytes = to.bytes()}, transfer);
  transfer.legs.front().source_device =
      static_cast<int16_t>(from.origin().device);
  transfer.Seal();
}

absl::Status Planner::CheckOwner(const Block& block, const char* role) const {
  if (MayUse(block)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the ", role, " belongs to another service"));
}

absl::Status Planner::CheckOwners(const Block& to, const Block& from) const {
  BERTH_RETURN_IF_ERROR(CheckOwner(to, "destination"));
  return CheckOwner(from, "source");
}

inline Planner::Assignment Planner::Assign(const Block& to,
                                           const Block& from) const {
  const int target = to.origin().device;
  const int source = from.origin().device;
  const auto is_direct = [this](const Block& host, int device) {
    return host.kind() == Block::Kind::kPinned ||
           (host.kind() == Block::Kind::kPageable &&
            (sites_[device].host_addressable ||
             sites_[device].coherent_host_memory));
  };
  if (source < 0) {
    return {is_direct(from, target) ? Work::kUp : Work::kStagedUp, target};
  }
  if (target < 0) {
    return {is_direct(to, source) ? Work::kDown : Work::kStagedDown, source};
  }
  if (target == source) return {Work::kWithin, target};

  const Site& here = sites_[target];
  const Site& there = sites_[source];
  if (here.processor == there.processor) return {Work::kWithin, target, source};
  // To a GPU, a cpu device's memory is pageable memory.
  if (there.host_addressable) return {Work::kStagedUp, target, source};
  if (here.host_addressable) return {Work::kStagedDown, source, target};
  return {links_.Works(*here.processor, *there.processor) ? Work::kPeer
                                                          : Work::kBounce,
          target, source};
}

void Planner::AddLegsWithBystander(const Assignment& assignment, Block* to,
                                   Block* from, std::span<const Piece> pieces,
                                   Footprint footprint, Transfer& transfer) {
  Footprint guarded;
  if (assignment.bystander == from->origin().device) {
    std::swap(guarded.read, footprint.read);
  } else {
    std::swap(guarded.written, footprint.written);
  }
  auto& legs = transfer.legs;
  const size_t open = legs.size();
  legs.emplace_back(Work::kOpen, assignment.bystander, pieces, guarded, to,
                    from);
  legs.emplace_back(assignment.work, assignment.device, pieces, footprint, to,
                    from)
      .source_device = static_cast<int16_t>(from->origin().device);
  legs.emplace_back(Work::kClose, assignment.bystander, pieces, guarded);
  transfer.Link(open, open + 1);
  transfer.Link(open + 1, open + 2);
}

}  // namespace berth::internal
