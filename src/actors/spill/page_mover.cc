#include "actors/spill/page_mover.h"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/errors.h"
#include "core/profile_range.h"
#include "core/size.h"

namespace berth::internal {
namespace {

using Backing = SpillTable::Backing;
using MoveKind = SpillTable::Move::Kind;

// At 50 GB/s this takes 0.7 ms, which is long beside a move's messages.
constexpr uint64_t kLargestMoveBytes = 32 * kMiB;
constexpr uint64_t kFewestMovesPerDevice = 16;
// The limits each way: the bytes of this many full moves, and this many moves.
constexpr uint64_t kFullMovesInFlight = 4;
constexpr size_t kMostMovesInFlight = 256;

// What the move was to do, for an error message.
const char* VerbOf(MoveKind kind) {
  return kind == MoveKind::kOut ? "spill" : "bring back";
}

// The copies that a kIn, kOut or kToHost move makes. Returns their size.
uint64_t ListCopies(const PageMove& move, bool zeros_are_there,
                    PieceGroups& copies) {
  const SpillableBuffer& buffer = move.storage();
  const Extent used = move.pages.Intersection(buffer.used());
  uint64_t total = 0;
  for (uintptr_t next = used.begin; next < used.end;) {
    const Location from = move.kind == MoveKind::kOut
                              ? buffer.OnDevice(next)
                              : buffer.InBacking(next, move.backing, move.host);
    const Location to = move.kind == MoveKind::kIn
                            ? buffer.OnDevice(next)
                            : buffer.InHostCopy(next, move.host);
    const uint64_t bytes = std::min(from.bytes, used.end - next);
    // No handle covers the gaps between a checkpoint's tensors.
    if (from.block != nullptr ||
        (move.backing == Backing::kZeros && !zeros_are_there)) {
      copies.Add(to, from, bytes);
    }
    if (from.block != nullptr) total += bytes;
    next += bytes;
  }
  return total;
}

}  // namespace

PageMover::PageMover(const SpillContext& context) : context_(context) {
  for (const std::shared_ptr<DeviceHandle>& device : context.devices) {
    devices_.push_back({std::clamp<uint64_t>(
        device->pool.capacity_bytes() / kFewestMovesPerDevice, 1,
        kLargestMoveBytes)});
  }
}

void PageMover::Run(const SpillTable::Moves& moves,
                    const std::shared_ptr<SpillRequest>& for_spill,
                    const std::shared_ptr<SpillableCopy>& for_copy) {
  for (const SpillTable::Move& next : moves) {
    auto move = std::make_shared<PageMove>(
        PageMove{next, context_.handle->moves.Enter(), for_spill, for_copy});
    CountInFlight(*move, 1);
    const bool can_run = [&] {
      const SpillHandle::Lock lock(*context_.handle);
      return SpillTable::CanRun(*move);
    }();
    can_run ? Begin(move) : waiting_.push_back(std::move(move));
  }
}

void PageMover::RunWaiting() {
  std::vector<MovePtr> ready;
  if (has_waiting()) {
    const SpillHandle::Lock lock(*context_.handle);
    std::erase_if(waiting_, [&](const MovePtr& move) {
      if (!SpillTable::CanRun(*move)) return false;
      ready.push_back(move);
      return true;
    });
  }
  for (const MovePtr& move : ready) Begin(move);
}

void PageMover::End(const PageMove& move) {
  const int device = move.buffer->device;
  CountInFlight(move, -1);
  SpillHandle::Counters& counters = context_.handle->counters(device);
  const bool succeeded = move.status.ok() && !move.file_changed;
  if (succeeded && move.kind == MoveKind::kIn) {
    counters.moves_in.Add(1);
    counters.copied_in_bytes.Add(move.copied_bytes);
  } else if (succeeded &&
             (move.kind == MoveKind::kOut || move.kind == MoveKind::kDiscard)) {
    counters.moves_out.Add(1);
    counters.copied_out_bytes.Add(move.copied_bytes);
  }

  Block* const block = move.storage().block;
  SpillTable::Moves more;
  bool may_free = false;
  {
    const SpillHandle::Lock lock(*context_.handle);
    // The device has the only copy of these bytes now.
    if (move.file_changed) lock.table.MarkWritten(*move.buffer, move.pages);
    may_free = lock.table.EndMove(move, succeeded, more);
  }
  Run(more, move.for_spill);
  if (may_free) context_.devices[device]->inbox.Send(message::Free{block});
  // Pages that are resident again can be spilled for a waiting allocation.
  if (!succeeded) context_.handle->NoteMoreSpillable();
}

bool PageMover::HasRoom(int device, const InFlight& way) const {
  return way.moves < kMostMovesInFlight &&
         way.bytes < kFullMovesInFlight * move_bytes(device);
}

void PageMover::CountInFlight(const PageMove& move, int change) {
  Device& device = devices_[move.buffer->device];
  device.moves += change;
  if (move.kind > MoveKind::kDiscard) return;
  InFlight& way = move.kind == MoveKind::kIn ? device.in : device.out;
  way.moves += change;
  way.bytes += change * move.pages.bytes();
}

void PageMover::Begin(const MovePtr& move) const {
  if (move->kind == MoveKind::kIn) {
    // Listing the rows of a tensor's shard can take too long for an actor.
    Step next = move->backing == Backing::kFile ? &PageMover::CopyPagesOnWorker
                                                : &PageMover::CopyPages;
    const Processor& processor =
        *context_.devices[move->buffer->device]->info.processor;
    if (move->backing == Backing::kHost &&
        processor.properties().capabilities.host_addressable) {
      next = &PageMover::FaultInOnWorker;
    }
    return RunPageJob(move, PageJob::Kind::kMap, next);
  }
  if (move->kind == MoveKind::kDiscard) return Unmap(move);
  OnWorker(move, &PageMover::PrepareHost);
}

// One worker makes all changes to a buffer's host copy, in the table's order.
void PageMover::PrepareHost(const MovePtr& move) const {
  SpillableBuffer& buffer = move->storage();
  const uint64_t offset = move->pages.begin - buffer.pages.begin;
  const uint64_t bytes = move->pages.bytes();
  if (move->kind == MoveKind::kFreeHost || move->kind == MoveKind::kPinHost) {
    const ProfileRange range("host copy", bytes);
    Processor& processor = *context_.devices[buffer.device]->info.processor;
    move->status = CallBackend([&] {
      if (move->kind == MoveKind::kPinHost)
        return buffer.host_copy.Pin(offset, bytes, *processor.pinned_memory());
      buffer.host_copy.Free(offset, bytes);
      return absl::OkStatus();
    });
    return Finish(move);
  }
  if (move->kind == MoveKind::kOut && move->backing != Backing::kNone) {
    move->file_changed =
        move->backing == Backing::kFile && !buffer.files->CheckUnchanged().ok();
    return move->file_changed ? Finish(move) : Unmap(move);
  }
  move->status = buffer.host_copy.Reserve();
  move->status.ok() ? CopyPages(move) : Finish(move);
}

// Faulting in host pages takes about as long as copying to them, so do it while
// the previous move is being copied.
void PageMover::FaultInOnWorker(const MovePtr& move) const {
  context_.workers[move->buffer->device]->Post([this, move] {
    madvise(move->storage().OnDevice(move->pages.begin).data,
            move->pages.bytes(), MADV_POPULATE_WRITE);
    CopyPages(move);
  });
}

void PageMover::CopyPagesOnWorker(const MovePtr& move) const {
  OnWorker(move, &PageMover::CopyPages);
}

void PageMover::CopyPages(const MovePtr& move) const {
  const int device = move->buffer->device;
  const bool zeros_are_there =
      move->kind == MoveKind::kToHost || context_.devices[device]
                                             ->info.processor->device_memory()
                                             ->new_memory_is_zero();
  PieceGroups copies;
  move->copied_bytes = ListCopies(*move, zeros_are_there, copies);
  if (copies.empty()) return Finish(move);
  context_.Copy(copies, device, nullptr, [this, move](absl::Status copied) {
    move->status = std::move(copied);
    // Unmaps pages that have been copied out, or that could not be filled.
    const bool unmaps =
        move->kind == (move->status.ok() ? MoveKind::kOut : MoveKind::kIn);
    unmaps ? Unmap(move) : Finish(move);
  });
}

void PageMover::Unmap(const MovePtr& move) const {
  RunPageJob(move, PageJob::Kind::kUnmap, &PageMover::Finish);
}

void PageMover::Finish(const MovePtr& move) const {
  if (!move->status.ok()) {
    move->status = Annotate(
        move->status,
        absl::StrFormat("cannot %s %d bytes of device %d", VerbOf(move->kind),
                        move->pages.bytes(), move->buffer->device));
  }
  context_.handle->actor.Send(message::MoveEnded{move});
}

void PageMover::OnWorker(const MovePtr& move, Step step) const {
  context_.workers[move->buffer->device]->Post(
      [this, move, step] { (this->*step)(move); });
}

void PageMover::RunPageJob(const MovePtr& move, PageJob::Kind kind,
                           Step next) const {
  auto job = std::make_shared<PageJob>(
      PageJob{kind, &move->storage(), move->pages,
              [this, move, next](const absl::Status& status) {
                move->status.Update(status);
                (this->*(status.ok() ? next : &PageMover::Finish))(move);
              }});
  context_.devices[move->buffer->device]->inbox.Send(
      message::RunPageJob{std::move(job)});
}

}  // namespace berth::internal
