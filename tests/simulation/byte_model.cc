#include "simulation/byte_model.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_format.h"

namespace berth::simulation {

size_t ByteModel::AddBuffer(Bytes contents) {
  buffers_.emplace_back(contents.begin(), contents.end());
  return buffers_.size() - 1;
}

size_t ByteModel::AddWrite(std::vector<Move> moves) {
  for (const Move& move : moves) {
    world_.Note("  writes buffer", move.to.buffer);
    if (move.from) world_.Note("  reads buffer", move.from->buffer);
  }
  writes_.push_back({std::move(moves)});
  world_.Note("  as write", writes_.size() - 1);
  return writes_.size() - 1;
}

void ByteModel::Observe(size_t write, size_t buffer, Bytes memory) {
  for (const Move& move : writes_[write].moves) {
    if (move.to.buffer != buffer || IsWrittenAfter(write, move.to)) continue;
    const Bytes seen = memory.subspan(move.to.offset, move.to.bytes);
    writes_[write].observations.push_back(
        {move.to, {seen.begin(), seen.end()}});
  }
}

void ByteModel::ObserveLast(size_t buffer, Bytes memory) {
  writes_.emplace_back().observations.push_back(
      {{buffer, 0, memory.size()}, {memory.begin(), memory.end()}});
}

void ByteModel::Verify() {
  for (size_t i = 0; i < writes_.size(); ++i) {
    const Write& write = writes_[i];
    for (const auto& [to, from, value] : write.moves) {
      if (write.succeeded && from) {
        std::memcpy(At(to), At(*from), to.bytes);
      } else {
        std::memset(At(to),
                    static_cast<int>(write.succeeded ? value : kUnspecified),
                    to.bytes);
      }
    }
    for (const Observation& observation : write.observations)
      Compare(observation, i);
  }
}

bool ByteModel::IsWrittenAfter(size_t write, const Range& range) const {
  for (size_t later = write + 1; later < writes_.size(); ++later) {
    for (const Move& move : writes_[later].moves) {
      if (move.to.buffer == range.buffer &&
          move.to.offset < range.offset + range.bytes &&
          range.offset < move.to.offset + move.to.bytes)
        return true;
    }
  }
  return false;
}

void ByteModel::Compare(const Observation& observation, size_t write) {
  const auto& [range, seen] = observation;
  const std::byte* const expected = At(range);
  if (std::memcmp(expected, seen.data(), range.bytes) == 0)
    return world_.Count("checked: a range of bytes");
  for (size_t i = 0; i < range.bytes; ++i) {
    if (expected[i] == seen[i] || expected[i] == kUnspecified ||
        seen[i] == kUnspecified)
      continue;
    world_.Fail(absl::StrFormat(
        "byte %d of buffer %d was %d after write %d, and should be %d",
        range.offset + i, range.buffer, static_cast<int>(seen[i]), write,
        static_cast<int>(expected[i])));
  }
}

}  // namespace berth::simulation
