#include "actors/spill/spillable_copy.h"

#include <algorithm>
#include <utility>

#include "actors/device_blocks.h"
#include "core/size.h"
#include "transfer/piece_groups.h"

namespace berth::internal {
namespace {

// A move waits for the parts on its pages, so a part must end soon. These also
// bound the time that an actor takes to list a part.
constexpr uint64_t kPartBytes = 256 * kMiB;
constexpr size_t kPartPieces = 16384;
constexpr size_t kPartWindows = 64;

}  // namespace

void SpillableCopy::Start(const SpillContext& context,
                          RefPtr<Transfer> transfer, uint32_t op) {
  std::make_shared<SpillableCopy>(context, std::move(transfer), op)->Continue();
}

SpillableCopy::SpillableCopy(const SpillContext& context,
                             RefPtr<Transfer> transfer, uint32_t op)
    : context_(context), transfer_(std::move(transfer)), op_(op) {
  const CopyOp& planned = transfer_->ops[op];
  rest_.pieces = planned.pieces;
  // The op's own footprint leaves out the memory of other devices.
  Footprint footprint = Footprint::Of(planned.pieces);
  if (const Stride& stride = planned.stride; stride.more_rows != 0) {
    rest_.row = planned.pieces.front();
    rest_.stride = stride;
    rest_.pieces = {&rest_.row, 1};
    footprint.written.end += stride.more_rows * stride.to_pitch;
    footprint.read.end += stride.more_rows * stride.from_pitch;
  }
  from_ = MakeEnd(planned.from.block(), footprint.read, /*written=*/false);
  to_ = MakeEnd(planned.to.block(), footprint.written, /*written=*/true);
}

std::optional<SpillableCopy::Obstacle> SpillableCopy::TryContinue() {
  while (!rest_.pieces.empty() && !transfer_->failed()) {
    PieceGroups copies;
    uint64_t bytes = 0;
    for (size_t pieces = 0;
         !rest_.pieces.empty() && bytes < kPartBytes && pieces < kPartPieces;
         ++pieces) {
      const Piece& whole = rest_.pieces.front();
      const uint64_t left =
          std::min(whole.bytes - rest_.cut_bytes, kPartBytes - bytes);
      const std::optional<Location> from =
          Locate(from_, Extent::Of(whole.from + rest_.cut_bytes, left));
      if (!from) break;
      const std::optional<Location> to =
          Locate(to_, Extent::Of(whole.to + rest_.cut_bytes, left));
      if (!to) break;
      const uint64_t cut =
          rest_.Cut(std::min({left, from->bytes, to->bytes})).bytes;
      if (to->block != nullptr) copies.Add(*to, *from, cut);
      bytes += cut;
    }
    if (!copies.empty()) {
      context_.Copy(copies, device(), transfer_.get(),
                    [self = shared_from_this()](const absl::Status& status) {
                      if (!status.ok()) self->Fail(status);
                      self->CloseWindows();
                      self->Continue();
                    });
      return std::nullopt;
    }
    CloseWindows();
    if (bytes == 0) return obstacle_;
  }
  hold_ = nullptr;
  context_.devices[device()]->inbox.Send(
      message::OpSignal{transfer_, op_, OpState::kCopied});
  return std::nullopt;
}

SpillableCopy::End SpillableCopy::MakeEnd(Block* block, Extent bytes,
                                          bool written) {
  if (block == nullptr || !block->is_spillable()) return {.block = block};
  SpillableBuffer& buffer = SpillableOf(*block);
  return {block, &buffer, written, buffer.PagesAround(bytes)};
}

void SpillableCopy::Continue() {
  if (TryContinue())
    context_.handle->actor.Send(message::AwaitPage{shared_from_this()});
}

std::optional<Location> SpillableCopy::Locate(End& end, Extent bytes) {
  if (end.buffer == nullptr)
    return Location{end.block, reinterpret_cast<std::byte*>(bytes.begin)};
  auto window = std::find_if(
      end.windows.rbegin(), end.windows.rend(), [&](const Window& one) {
        return one.pages.Covers({bytes.begin, bytes.begin + 1});
      });
  if (window == end.windows.rend()) {
    if (end.windows.size() == kPartWindows || !OpenWindow(end, bytes))
      return std::nullopt;
    window = end.windows.rbegin();
  }
  const SpillTable::PageState& state = window->state;
  Location location;
  if (state.place == SpillTable::Place::kResident) {
    location = end.buffer->OnDevice(bytes.begin);
  } else if (!end.written || state.backing == SpillTable::Backing::kHost) {
    location = end.buffer->InBacking(bytes.begin, state.backing, state.host);
  }
  location.bytes = std::min(location.bytes, window->pages.end - bytes.begin);
  return location;
}

bool SpillableCopy::OpenWindow(End& end, Extent bytes) {
  using Backing = SpillTable::Backing;
  using Place = SpillTable::Place;
  SpillableBuffer& buffer = *end.buffer;
  const Extent needed = buffer.PagesAround(bytes);
  const SpillHandle::Lock lock(*context_.handle);
  // Takes all of the run that the op may use, so that one window serves the
  // scattered pieces of a list.
  auto [pages, state] = SpillTable::RunAt(buffer, bytes.begin);
  pages = pages.Intersection(end.span);

  const bool resident = state.place == Place::kResident;
  const bool moving = !resident && state.place != Place::kAbsent;
  const bool changes_state =
      end.written &&
      state.backing != (resident ? Backing::kNone : Backing::kHost) &&
      !(buffer.loading && state.backing == Backing::kFile);
  if (changes_state) pages = pages.Intersection(needed);
  if (moving || (changes_state && !resident)) {
    obstacle_ = {{&buffer, pages}, /*needs_memory=*/!moving};
    return false;
  }
  if (changes_state) lock.table.MarkWritten(buffer, pages);
  lock.table.CountCopy(buffer, pages, 1);
  end.windows.push_back({pages, state});
  return true;
}

void SpillableCopy::CloseWindows() {
  const bool any = !from_.windows.empty() || !to_.windows.empty();
  {
    const SpillHandle::Lock lock(*context_.handle);
    for (End* end : {&from_, &to_}) {
      for (const Window& window : end->windows)
        lock.table.CountCopy(*end->buffer, window.pages, -1);
      end->windows.clear();
    }
  }
  hold_ = nullptr;
  if (any) context_.handle->NoteChange();
}

}  // namespace berth::internal
