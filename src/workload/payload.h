// The bytes that a replay writes to each buffer, and where it writes them.

#ifndef BERTH_WORKLOAD_PAYLOAD_H_
#define BERTH_WORKLOAD_PAYLOAD_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace berth::workload {

// A payload size that covers any buffer.
inline constexpr uint64_t kWholeBuffer = UINT64_MAX;

struct Extent {
  uint64_t offset = 0;
  uint64_t bytes = 0;

  friend bool operator==(const Extent&, const Extent&) = default;
};

// Half of the payload at each end of the buffer, or all of a buffer that is no
// larger than it. Either extent may be empty.
std::array<Extent, 2> PayloadExtents(uint64_t buffer_bytes,
                                     uint64_t payload_bytes);

// Fills `out` with what belongs in buffer `id` from `offset` on. The bytes look
// random, so neither another buffer's nor another offset's pass for them.
void FillPayload(uint64_t id, uint64_t offset, std::span<std::byte> out);

// The offset in the buffer of the first byte that FillPayload would not give.
std::optional<uint64_t> FindMismatch(uint64_t id, uint64_t offset,
                                     std::span<const std::byte> actual);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_PAYLOAD_H_
