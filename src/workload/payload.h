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

struct PayloadRange {
  uint64_t offset = 0;
  uint64_t bytes = 0;

  friend bool operator==(const PayloadRange&, const PayloadRange&) = default;
};

// Where to write and check: half of the payload at each end of the buffer, or
// the whole of a buffer that is no larger. Either range may be empty.
std::array<PayloadRange, 2> PayloadRanges(uint64_t buffer_bytes,
                                          uint64_t payload_bytes);

// Fills `out` with the payload of buffer `id` from `offset` on. The bytes are
// pseudo-random, so those of another buffer or offset do not match.
void FillPayload(uint64_t id, uint64_t offset, std::span<std::byte> out);

// The buffer offset of the first byte that differs from FillPayload's, if any.
std::optional<uint64_t> FindMismatch(uint64_t id, uint64_t offset,
                                     std::span<const std::byte> actual);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_PAYLOAD_H_
