#ifndef BERTH_CORE_EXTENT_H_
#define BERTH_CORE_EXTENT_H_

#include <algorithm>
#include <cstdint>

#include "berth/internal/piece.h"

namespace berth::internal {

inline uintptr_t AddressOf(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

// The half-open address range [begin, end).
struct Extent {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  static Extent Of(const void* data, uint64_t bytes) {
    return {AddressOf(data), AddressOf(data) + bytes};
  }

  uint64_t bytes() const { return end - begin; }
  bool empty() const { return begin == end; }
  bool Overlaps(Extent other) const {
    return begin < other.end && other.begin < end;
  }
  Extent Intersection(Extent other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  bool Covers(Extent other) const {
    return begin <= other.begin && other.end <= end;
  }
};

enum class Side : uint8_t { kRead, kWritten };

inline Extent ExtentOf(const Piece& piece, Side side) {
  return Extent::Of(side == Side::kRead ? piece.from : piece.to, piece.bytes);
}

}  // namespace berth::internal

#endif  // BERTH_CORE_EXTENT_H_
