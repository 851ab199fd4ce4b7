#include "bench/copies.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <optional>
#include <random>

#include "absl/strings/str_format.h"
#include "bench/team.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "workload/payload.h"

namespace berth::bench {
namespace {

constexpr uint64_t kPayloadId = 1;
// Device memory is written and read in parts of this size. Sizes of blocks are
// powers of two, so a part holds whole blocks or lies within one.
constexpr size_t kPartBytes = 4 * internal::kMiB;

std::vector<size_t> Shuffled(size_t count, uint64_t seed) {
  std::vector<size_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::shuffle(numbers.begin(), numbers.end(), std::mt19937_64(seed));
  return numbers;
}

bool IsClear(std::span<const std::byte> bytes) {
  return bytes[0] == std::byte{0} &&
         std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

}  // namespace

size_t CopyShape::buffer_bytes() const {
  constexpr uint64_t kMostGapBytes = 512 * internal::kMiB;
  return blocks == 1 ? bytes() : bytes() + std::min(bytes(), kMostGapBytes);
}

const char* NameOf(Direction direction) {
  return direction == Direction::kUp ? "up" : "down";
}

Copies::Copies(const CopyShape& shape, std::byte* host, std::byte* device,
               const DeviceAccess& access)
    : shape_(shape),
      to_(up() ? device : host),
      from_(up() ? host : device),
      access_(&access) {
  const size_t places = shape.buffer_bytes() / shape.block_bytes;
  const std::vector<size_t> to = Shuffled(places, 1);
  const std::vector<size_t> from = Shuffled(places, 2);
  for (size_t i = 0; i < shape.blocks; ++i) moves_.push_back({to[i], from[i]});
}

absl::Status Copies::FillSource() const {
  const size_t total = shape_.buffer_bytes();
  if (up()) {
    workload::FillPayload(kPayloadId, 0, {from_, total});
    return absl::OkStatus();
  }
  std::vector<std::byte> part;
  for (size_t offset = 0; offset < total; offset += part.size()) {
    part.resize(std::min(kPartBytes, total - offset));
    workload::FillPayload(kPayloadId, offset, part);
    BERTH_RETURN_IF_ERROR(
        access_->Write(from_ + offset, part.data(), part.size()));
  }
  return absl::OkStatus();
}

absl::Status Copies::ClearDestination() const {
  return (up() ? *access_ : kHostAccess).Zero(to_, shape_.buffer_bytes());
}

absl::Status Copies::Check() const {
  const size_t total = shape_.buffer_bytes();
  const size_t block_bytes = shape_.block_bytes;
  std::vector<std::optional<size_t>> sources(total / block_bytes);
  for (const BlockMove& move : moves_) sources[move.to] = move.from;

  const size_t step = std::min(block_bytes, kPartBytes);
  std::vector<std::byte> part;
  for (size_t offset = 0; offset < total; offset += step) {
    if (up() && offset % kPartBytes == 0) {
      part.resize(std::min(kPartBytes, total - offset));
      BERTH_RETURN_IF_ERROR(
          access_->Read(part.data(), to_ + offset, part.size()));
    }
    const std::span<const std::byte> actual(
        up() ? &part[offset % kPartBytes] : to_ + offset, step);
    const std::optional<size_t> source = sources[offset / block_bytes];
    const bool right =
        source ? !workload::FindMismatch(
                     kPayloadId, *source * block_bytes + offset % block_bytes,
                     actual)
               : IsClear(actual);
    if (!right) {
      return absl::DataLossError(absl::StrFormat(
          "wrong bytes in the %s at offset %d, after copying %d of %s %s",
          source ? "block" : "gap", offset, shape_.blocks,
          internal::FormatSize(block_bytes), NameOf(shape_.direction)));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<double> CheckedMedian(const Settings& settings,
                                     std::initializer_list<const Copies*> all,
                                     const Trial& trial) {
  BERTH_RETURN_IF_ERROR(trial().status());
  for (const Copies* copies : all) {
    BERTH_RETURN_IF_ERROR(copies->ClearDestination());
  }
  BERTH_ASSIGN_OR_RETURN(const double median, Median(settings, trial));
  for (const Copies* copies : all) BERTH_RETURN_IF_ERROR(copies->Check());
  return median;
}

absl::StatusOr<double> SecondsPerCopy(
    const Settings& settings, const Copies& copies, const Traffic& traffic,
    const std::function<absl::Status(size_t)>& send) {
  ThreadTeam team(traffic.threads);
  BERTH_ASSIGN_OR_RETURN(
      const double seconds,
      CheckedMedian(settings, {&copies}, [&] { return team.Time(send); }));
  return Divide(seconds, copies.shape().blocks * traffic.passes);
}

}  // namespace berth::bench
