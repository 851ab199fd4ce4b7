#include "workload/payload.h"

#include <algorithm>
#include <cstring>

#include "workload/split_mix.h"

namespace berth::workload {
namespace {

// Payload is generated in blocks small enough to stay in the L1 cache.
constexpr size_t kBlockBytes = 2048;
using Block = std::array<uint64_t, kBlockBytes / sizeof(uint64_t)>;

// Generates into `block` the part of buffer `id`'s payload around `offset`.
// Returns at most `limit` of those bytes, starting at `offset`.
std::span<const std::byte> Expected(uint64_t id, uint64_t offset, size_t limit,
                                    Block& block) {
  const uint64_t seed = SplitMix(0, id);
  uint64_t index = offset / kBlockBytes * block.size();
  for (uint64_t& word : block) word = SplitMix(seed, index++);
  const std::span<const std::byte> rest =
      std::as_bytes(std::span(block)).subspan(offset % kBlockBytes);
  return rest.first(std::min(limit, rest.size()));
}

}  // namespace

std::array<PayloadRange, 2> PayloadRanges(uint64_t buffer_bytes,
                                          uint64_t payload_bytes) {
  if (buffer_bytes <= payload_bytes)
    return {PayloadRange{0, buffer_bytes}, PayloadRange{}};
  const uint64_t tail = payload_bytes / 2;
  return {PayloadRange{0, payload_bytes - tail},
          PayloadRange{buffer_bytes - tail, tail}};
}

void FillPayload(uint64_t id, uint64_t offset, std::span<std::byte> out) {
  Block block;
  while (!out.empty()) {
    const auto expected = Expected(id, offset, out.size(), block);
    std::memcpy(out.data(), expected.data(), expected.size());
    out = out.subspan(expected.size());
    offset += expected.size();
  }
}

std::optional<uint64_t> FindMismatch(uint64_t id, uint64_t offset,
                                     std::span<const std::byte> actual) {
  Block block;
  while (!actual.empty()) {
    const auto expected = Expected(id, offset, actual.size(), block);
    if (std::memcmp(actual.data(), expected.data(), expected.size()) != 0) {
      const auto wrong =
          std::mismatch(expected.begin(), expected.end(), actual.begin()).first;
      return offset + (wrong - expected.begin());
    }
    actual = actual.subspan(expected.size());
    offset += expected.size();
  }
  return std::nullopt;
}

}  // namespace berth::workload
