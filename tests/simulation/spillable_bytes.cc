#include "simulation/spillable_bytes.h"

#include <algorithm>
#include <cstring>

#include "actors/device_blocks.h"
#include "core/file_block.h"
#include "simulation/byte_model.h"

namespace berth::simulation {

using internal::Extent;
using internal::SpillTable;

std::vector<std::byte> PeekAtSpillable(Machine& machine,
                                       const internal::View& buffer) {
  const internal::SpillableBuffer& storage = SpillableOf(*buffer.block());
  const Extent all = Extent::Of(buffer.data(), buffer.bytes());
  std::vector<std::byte> bytes(all.bytes(), ByteModel::kUnspecified);
  const auto read = [&](Extent run, const SpillTable::PageState& state) {
    const bool resident = state.place == SpillTable::Place::kResident;
    if (!resident && state.place != SpillTable::Place::kAbsent) return true;
    for (uintptr_t next = run.begin; next < run.end;) {
      const internal::Location from =
          resident ? storage.OnDevice(next)
                   : storage.InBacking(next, state.backing, state.host);
      const internal::Piece piece = {&bytes[next - all.begin], from.data,
                                     std::min(from.bytes, run.end - next)};
      if (resident) machine.memory().OwnerOf({from.data, piece.bytes});
      if (from.block == nullptr) {
        std::memset(piece.to, 0, piece.bytes);
      } else if (const auto* file = internal::FileBlock::Of(*from.block)) {
        machine.world().Require(file->Read({&piece, 1}).ok(),
                                "a checkpoint could not be read again");
      } else {
        std::memcpy(piece.to, piece.from, piece.bytes);
      }
      next += piece.bytes;
    }
    return true;
  };
  const internal::SpillHandle::Lock lock(*DeviceOf(*buffer.block()).spill);
  SpillTable::Visit(storage, all, read);
  return bytes;
}

}  // namespace berth::simulation
