#include "cluster/node/session.h"

#include <iterator>

#include "absl/strings/str_format.h"
#include "core/errors.h"

namespace berth::cluster {
namespace {

// A per-client cap. Empty buffers use no device memory, so have no other limit.
constexpr size_t kMostBuffers = size_t{1} << 22;
// Caps a client's staging memory, far above the few MiB in normal use.
constexpr uint64_t kMostHeldBytes = 512 * kPieceBytes;

}  // namespace

Session::Session(PeerId peer, ClientIdentity identity,
                 const std::string& address, int devices)
    : peer_(peer),
      identity_(std::move(identity)),
      name_(identity_.name.empty() ? address : identity_.name + "@" + address),
      counts_(devices) {}

absl::Status Session::Keep(Id first, std::span<const Buffer> buffers,
                           const std::string& tenant,
                           const std::string& label) {
  if (buffers_.size() + buffers.size() > kMostBuffers) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "a client may have at most %d buffers on a node", kMostBuffers));
  }
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (!buffers_.contains(first + i)) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("this client has a buffer %d already", first + i));
  }
  for (const Buffer& buffer : buffers) {
    const auto total =
        totals_.try_emplace({buffer.device(), tenant, label}).first;
    total->second.bytes += buffer.size();
    ++total->second.buffers;
    ++counts_[buffer.device()].buffers;
    buffers_.emplace(first++, KeptBuffer{buffer, total});
  }
  return absl::OkStatus();
}

void Session::Free(Id buffer) {
  const auto entry = buffers_.extract(buffer);
  if (!entry) return;
  const auto& [freed, total] = entry.mapped();
  counts_[freed.device()].freed_bytes += freed.size();
  --counts_[freed.device()].buffers;
  total->second.bytes -= freed.size();
  if (--total->second.buffers == 0) totals_.erase(total);
}

void Session::AddHolders(std::vector<HolderView>& rows) const {
  for (const auto& [key, total] : totals_) {
    const auto& [device, tenant, label] = key;
    rows.push_back({device, name_, tenant, label, total.bytes, total.buffers});
  }
}

Session::Buffer Session::Find(BufferPosition position, uint64_t bytes) const {
  const auto entry = buffers_.find(position.buffer);
  if (entry != buffers_.end())
    return entry->second.buffer.Slice(position.offset, bytes);
  return Buffer(internal::View::Invalid(absl::InvalidArgumentError(
      absl::StrFormat("this client has no buffer %d", position.buffer))));
}

void Session::CountBookings(std::span<const Booking> bookings) {
  for (const auto& [device, bytes] : bookings) {
    if (device < 0 || device >= std::ssize(counts_)) continue;
    counts_[device].booked_bytes += bytes;
  }
}

absl::Status Session::Hold(uint64_t bytes) {
  if (bytes > kPieceBytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a piece has %d bytes, and may have %d", bytes, kPieceBytes));
  }
  if (held_bytes_ + bytes > kMostHeldBytes) {
    return internal::Unavailable(
        Reason::kQueueFull,
        absl::StrFormat("this client's unfinished pieces are at their limit of "
                        "%d bytes",
                        kMostHeldBytes));
  }
  held_bytes_ += bytes;
  return absl::OkStatus();
}

}  // namespace berth::cluster
