#include "transfer/planner.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/copy_check.h"
#include "core/errors.h"
#include "core/status_macros.h"
#include "transfer/host_order.h"

namespace berth::internal {
namespace {

// Counts one access to a spillable buffer while this object lives.
class CountedAccess final : public Registration {
 public:
  CountedAccess(std::shared_ptr<AccessCounts> counts, Side side)
      : counts_(std::move(counts)),
        count_(side == Side::kRead ? counts_->reads : counts_->writes) {
    ++count_;
  }
  ~CountedAccess() override { --count_; }

 private:
  const std::shared_ptr<AccessCounts> counts_;
  std::atomic<uint64_t>& count_;
};

}  // namespace

Planner::Planner(uint64_t service,
                 std::span<const std::shared_ptr<Processor>> processors,
                 PeerLinks& links)
    : service_(service), links_(links) {
  for (const std::shared_ptr<Processor>& processor : processors) {
    const Capabilities& can = processor->properties().capabilities;
    devices_.push_back(
        {processor.get(), can.host_addressable, can.coherent_host_memory});
  }
}

absl::Status Planner::Plan(const View& to, const View& from,
                           size_t element_bytes, Transfer& transfer) const {
  const Piece piece = {to.data(), from.data(), to.bytes()};
  // Only valid views have a nonzero size, so most copies skip CheckCopy.
  if (piece.bytes == 0 || piece.bytes != from.bytes() ||
      OverlapsItself(piece) || !MayUse(*to.block()) || !MayUse(*from.block())) {
    BERTH_RETURN_IF_ERROR(CheckCopy(to, from, element_bytes));
    return CheckOwners(*to.block(), *from.block());
  }
  to.block()->NoteTraffic();
  from.block()->NoteTraffic();
  transfer.piece = piece;
  AddOps(Assign(*to.block(), *from.block()), to.block(), from.block(),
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
    if ((IsDirect(assignment.kind) && !to->is_spillable() &&
         !from->is_spillable()) ||
        AreIndependent(pieces, footprint)) {
      AddOps(assignment, to, from, pieces, footprint, transfer).stride =
          run.stride;
      continue;
    }
    // Only a stream keeps conflicting pieces in order, so make each its own op.
    for (const Piece& piece : pieces) {
      AddOps(assignment, to, from, {&piece, 1}, Footprint::Of(piece), transfer);
    }
  }
  const auto on_another_device = [&](const CopyOp& op) {
    return op.device != transfer.ops.front().device;
  };
  if (std::any_of(transfer.ops.begin(), transfer.ops.end(),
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
    // `from` is never read, but Job::Cut advances it, so it must be valid.
    *piece = {part.data(), part.data(), part.size()};
    Footprint footprint = Footprint::Of(*piece);
    footprint.read = {};
    AddOps({OpKind::kZero, block.origin().device}, &block, nullptr,
           {piece++, 1}, footprint, transfer);
  }
  transfer.Seal();
}

void Planner::PlanWaits(int device, std::span<const BufferAccess> buffers,
                        Transfer& transfer) {
  for (const auto& [buffer, written] : buffers) {
    Footprint footprint;
    (written ? footprint.written : footprint.read) =
        Extent::Of(buffer->data(), buffer->bytes());
    AddOps({OpKind::kWaitForEarlier,
            buffer->device() >= 0 ? buffer->device() : device},
           written ? buffer->block() : nullptr,
           written ? nullptr : buffer->block(), {}, footprint, transfer);
  }
}

void Planner::PlanBarrier(int device, std::span<const BufferAccess> buffers,
                          Transfer& transfer) {
  // Add the ops that wait for earlier copies before those that block later
  // copies. Otherwise a barrier on overlapping buffers could wait for itself.
  PlanWaits(device, buffers, transfer);
  PlanWaits(device, buffers, transfer);
  for (CopyOp& op : std::span(transfer.ops).last(buffers.size()))
    op.pending_signals = op.blocked_signals = 1;
  transfer.Seal();
}

void Planner::PlanUnordered(const PieceGroups& copies, int device,
                            Transfer& transfer) const {
  for (const PieceGroups::Group& group : copies.groups()) {
    transfer.pieces.insert(transfer.pieces.end(), group.pieces.begin(),
                           group.pieces.end());
  }
  std::span<const Piece> rest = transfer.pieces;
  for (const auto& [to, from, group] : copies.groups()) {
    const std::span<const Piece> pieces = rest.first(group.size());
    rest = rest.subspan(group.size());
    const int target = to->origin().device;
    if (from == nullptr) {
      // A piece to zero seems to read itself, so each needs its own op.
      for (const Piece& piece : pieces) {
        transfer.ops.emplace_back(OpKind::kZero, target, std::span(&piece, 1),
                                  Footprint{.bytes = piece.bytes}, to);
      }
      continue;
    }
    const int source = from->origin().device;
    const Assignment assignment = target < 0 && source < 0
                                      ? Assignment{OpKind::kOnHost, device}
                                      : Assign(*to, *from);
    transfer.ops
        .emplace_back(assignment.kind, assignment.device, pieces,
                      Footprint{.bytes = Footprint::Of(pieces).bytes}, to, from)
        .source_device = static_cast<int16_t>(source);
  }
  transfer.Seal();
}

void Planner::PlanBehindBarrier(const View& to, Block& from,
                                const std::byte* data,
                                Transfer& transfer) const {
  transfer.piece = {to.data(), data, to.bytes()};
  const Assignment assignment = Assign(*to.block(), from);
  AddOps({assignment.kind, assignment.device}, to.block(), &from,
         {&transfer.piece, 1}, {.bytes = to.bytes()}, transfer);
  transfer.ops.front().source_device =
      static_cast<int16_t>(from.origin().device);
  transfer.Seal();
}

void Planner::PlanZeroBehindBarrier(std::span<const View> ranges,
                                    Transfer& transfer) {
  transfer.pieces.reserve(ranges.size());
  for (const View& range : ranges) {
    transfer.pieces.push_back({range.data(), range.data(), range.bytes()});
    AddOps({OpKind::kZero, range.device()}, range.block(), nullptr,
           {&transfer.pieces.back(), 1}, {.bytes = range.bytes()}, transfer);
  }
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
            (devices_[device].host_addressable ||
             devices_[device].coherent_host_memory));
  };
  // A file is never direct, so only staged copies pay for the test for one.
  const auto has_file = [&] {
    return to.kind() == Block::Kind::kFile || from.kind() == Block::Kind::kFile;
  };
  if (source < 0) {
    if (target >= 0 && is_direct(from, target)) return {OpKind::kUp, target};
    return has_file() ? AssignFileCopy(target, source)
                      : Assignment{OpKind::kStagedUp, target};
  }
  if (target < 0) {
    if (is_direct(to, source)) return {OpKind::kDown, source};
    return has_file() ? AssignFileCopy(target, source)
                      : Assignment{OpKind::kStagedDown, source};
  }
  if (target == source) return {OpKind::kWithin, target};

  const DeviceFacts& here = devices_[target];
  const DeviceFacts& there = devices_[source];
  if (here.processor == there.processor)
    return {OpKind::kWithin, target, source};
  // To a GPU, a cpu device's memory is pageable memory.
  if (there.host_addressable) return {OpKind::kStagedUp, target, source};
  if (here.host_addressable) return {OpKind::kStagedDown, source, target};
  return {links_.Works(*here.processor, *there.processor) ? OpKind::kPeer
                                                          : OpKind::kBounce,
          target, source};
}

// A copy with no device at either end is queued on the first device's engine.
Planner::Assignment Planner::AssignFileCopy(int target, int source) const {
  const int device = std::max(target, source);
  if (device < 0) return {OpKind::kOnHost, 0};
  if (devices_[device].host_addressable) return {OpKind::kOnHost, device};
  return {device == target ? OpKind::kStagedUp : OpKind::kStagedDown, device};
}

[[gnu::noinline]] OpKind Planner::NoteOwners(OpKind kind, const Block* to,
                                             const Block* from,
                                             Transfer& transfer) {
  for (const auto& [block, side] :
       {std::pair(to, Side::kWritten), std::pair(from, Side::kRead)}) {
    if (!IsCallersOrSpillable(block)) continue;
    if (!block->is_spillable()) {
      transfer.uses_callers_memory = true;
      continue;
    }
    transfer.Register(
        std::make_unique<CountedAccess>(block->unfinished_accesses(), side));
    if (!CopiesNothing(kind)) kind = OpKind::kSpillable;
  }
  return kind;
}

CopyOp& Planner::AddOpsForTwoDevices(const Assignment& assignment, Block* to,
                                     Block* from, std::span<const Piece> pieces,
                                     Footprint footprint, Transfer& transfer) {
  Footprint passive_footprint;
  if (assignment.passive_device == from->origin().device) {
    std::swap(passive_footprint.read, footprint.read);
  } else {
    std::swap(passive_footprint.written, footprint.written);
  }
  auto& ops = transfer.ops;
  const size_t open = ops.size();
  ops.emplace_back(OpKind::kWaitForEarlier, assignment.passive_device, pieces,
                   passive_footprint, to, from);
  ops.emplace_back(assignment.kind, assignment.device, pieces, footprint, to,
                   from)
      .source_device = static_cast<int16_t>(from->origin().device);
  ops.emplace_back(OpKind::kHoldBackLater, assignment.passive_device, pieces,
                   passive_footprint);
  transfer.Link(open, open + 1);
  transfer.Link(open + 1, open + 2);
  return ops[open + 1];
}

}  // namespace berth::internal
