#include "transfer/piece_groups.h"

#include <algorithm>

#include "berth/internal/view.h"
#include "core/size.h"

namespace berth::internal {
namespace {

// The source from which zeros are copied to host memory or a file.
const View& HostZeros() {
  static const auto* const zeros = new View(View::Allocate(kMiB, 1, 1));
  return *zeros;
}

}  // namespace

void PieceGroups::Add(const Location& to, const Location& from,
                      uint64_t bytes) {
  if (from.block != nullptr)
    return AddPiece(to.block, from.block, {to.data, from.data, bytes});
  if (to.block->kind() == Block::Kind::kDevice)
    return AddPiece(to.block, nullptr, {to.data, to.data, bytes});
  const View& zeros = HostZeros();
  for (uint64_t done = 0; done < bytes; done += zeros.bytes()) {
    AddPiece(
        to.block, zeros.block(),
        {to.data + done, zeros.data(), std::min(bytes - done, zeros.bytes())});
  }
}

void PieceGroups::AddPiece(Block* to, Block* from, const Piece& piece) {
  const auto group = std::find_if(
      groups_.rbegin(), groups_.rend(),
      [&](const Group& one) { return one.to == to && one.from == from; });
  if (group == groups_.rend()) {
    groups_.push_back({to, from, {piece}});
  } else {
    group->pieces.push_back(piece);
  }
}

}  // namespace berth::internal
