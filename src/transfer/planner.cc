#include "transfer/planner.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/copy_check.h"
#include "core/errors.h"
#include "core/status_macros.h"
#include "transfer/extent_index.h"

namespace berth::internal {
namespace {

void Chain(Transfer& transfer, size_t leader, size_t follower) {
  transfer.legs[leader].signals = true;
  ++transfer.legs[follower].awaits;
  transfer.signals.push_back(
      {static_cast<uint32_t>(leader), static_cast<uint32_t>(follower)});
}

// A list acts in list order, but each engine sees only its own legs. This links
// legs of different devices that meet in host memory. Device memory needs no
// link: every leg that names it is its own device's.
void OrderAcrossDevices(Transfer& transfer) {
  ExtentIndex reads;
  ExtentIndex writes;
  std::vector<ExtentIndex::Entry> entries(transfer.legs.size());
  for (size_t i = 0; i < transfer.legs.size(); ++i) {
    const Leg& leg = transfer.legs[i];
    const bool writing =
        leg.work == Work::kDown || leg.work == Work::kStagedDown;
    const bool reading = leg.work == Work::kUp || leg.work == Work::kStagedUp;
    const Extent extent = writing ? leg.footprint.written : leg.footprint.read;
    if (!(reading || writing) || extent.empty()) continue;

    const auto follow = [&](ExtentIndex& index) {
      index.ForEachOverlap(extent, [&](ExtentIndex::Entry& entry) {
        const auto earlier = static_cast<size_t>(&entry - entries.data());
        if (transfer.legs[earlier].device != leg.device) {
          Chain(transfer, earlier, i);
        }
        if (writing && leg.pieces.size() == 1 && extent.Covers(entry.extent)) {
          index.Erase(entry);
        }
      });
    };
    follow(writes);
    if (writing) follow(reads);
    entries[i].extent = extent;
    (writing ? writes : reads).Insert(entries[i]);
  }
}

}  // namespace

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
  BERTH_RETURN_IF_ERROR(CheckCopy(to, from, element_bytes));
  BERTH_RETURN_IF_ERROR(CheckOwners(*to.block(), *from.block()));
  if (to.bytes() == 0) return absl::OkStatus();
  transfer.piece = {to.data(), from.data(), to.bytes()};
  AddLegs(Assign(*to.block(), *from.block()), to.block(), from.block(),
          {&transfer.piece, 1}, Footprint::Of(transfer.piece), transfer);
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
    const Footprint footprint = Footprint::Of(pieces);
    if (AreIndependent(pieces, footprint)) {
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
    OrderAcrossDevices(transfer);
  }
  transfer.Seal();
  return absl::OkStatus();
}

void Planner::PlanZero(Block& block, std::span<std::byte> to,
                       Transfer& transfer) {
  // The source is never read. It only has to advance as a piece is cut.
  transfer.piece = {to.data(), to.data(), to.size()};
  Footprint footprint = Footprint::Of(transfer.piece);
  footprint.read = {};
  AddLegs({Work::kZero, block.origin().device}, &block, nullptr,
          {&transfer.piece, 1}, footprint, transfer);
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
      AddLegs({Work::kOpen, device}, nullptr, buffer->block(), {}, footprint,
              transfer);
      transfer.legs.back().awaits = awaits;
      transfer.legs.back().awaits_held_up = awaits;
    }
  }
  transfer.Seal();
}

void Planner::PlanGuarded(const View& to, Block& from, const std::byte* data,
                          Transfer& transfer) const {
  transfer.piece = {to.data(), data, to.bytes()};
  transfer.guarded = true;
  const Assignment assignment = Assign(*to.block(), from);
  AddLegs({assignment.work, assignment.device}, to.block(), &from,
          {&transfer.piece, 1}, {.bytes = to.bytes()}, transfer);
  transfer.legs.front().source_device =
      static_cast<int16_t>(from.origin().device);
  transfer.Seal();
}

absl::Status Planner::CheckOwner(const Block& block, const char* role) const {
  const uint64_t service = block.origin().service;
  if (service == 0 || service == service_) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the ", role, " belongs to another service"));
}

absl::Status Planner::CheckOwners(const Block& to, const Block& from) const {
  BERTH_RETURN_IF_ERROR(CheckOwner(to, "destination"));
  return CheckOwner(from, "source");
}

Planner::Assignment Planner::Assign(const Block& to, const Block& from) const {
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

void Planner::AddLegs(const Assignment& assignment, Block* to, Block* from,
                      std::span<const Piece> pieces, Footprint footprint,
                      Transfer& transfer) {
  const auto add = [&](Work work, int device,
                       const Footprint& touched) -> Leg& {
    Leg& leg = transfer.legs.emplace_back();
    leg.work = work;
    leg.device = static_cast<int16_t>(device);
    leg.footprint = touched;
    if (work != Work::kClose) {
      leg.to = Hold(to);
      leg.from = Hold(from);
    }
    return leg;
  };
  if (assignment.bystander < 0) {
    add(assignment.work, assignment.device, footprint).pieces = pieces;
    return;
  }

  Footprint guarded;
  if (assignment.bystander == from->origin().device) {
    std::swap(guarded.read, footprint.read);
  } else {
    std::swap(guarded.written, footprint.written);
  }
  const size_t open = transfer.legs.size();
  add(Work::kOpen, assignment.bystander, guarded);
  Leg& work = add(assignment.work, assignment.device, footprint);
  work.pieces = pieces;
  work.source_device = static_cast<int16_t>(from->origin().device);
  add(Work::kClose, assignment.bystander, guarded);
  Chain(transfer, open, open + 1);
  Chain(transfer, open + 1, open + 2);
}

}  // namespace berth::internal
