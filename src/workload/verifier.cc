#include "workload/verifier.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/size.h"
#include "core/status_macros.h"
#include "workload/payload.h"

namespace berth::workload {
namespace {

// Enough copies in flight to be batched, each large enough to saturate PCIe.
constexpr size_t kSlots = 64;
constexpr uint64_t kMaxSlotBytes = 512 * internal::kKiB;

}  // namespace

template <typename Fleet>
absl::StatusOr<Verifier<Fleet>> Verifier<Fleet>::Create(
    const Fleet& fleet, uint64_t payload_bytes) {
  HostBuf<std::byte> ring;
  if (payload_bytes > 0) {
    const uint64_t slot_bytes = std::min(payload_bytes, kMaxSlotBytes);
    BERTH_ASSIGN_OR_RETURN(ring, AllocateOnHost(fleet, kSlots * slot_bytes));
  }
  return Verifier(fleet, payload_bytes, std::move(ring));
}

template <typename Fleet>
absl::StatusOr<Verification> Verifier<Fleet>::Finish() {
  while (!in_flight_.empty()) BERTH_RETURN_IF_ERROR(RetireOldest());
  return result_;
}

template <typename Fleet>
absl::Status Verifier<Fleet>::Send(Direction direction, uint64_t id,
                                   const Buffer& buffer) {
  for (const PayloadRange& range :
       PayloadRanges(buffer.size(), payload_bytes_)) {
    const uint64_t end = range.offset + range.bytes;
    for (uint64_t offset = range.offset; offset < end;) {
      BERTH_ASSIGN_OR_RETURN(const HostBuf<std::byte> slot,
                             TakeSlot(end - offset));
      const Buffer piece = buffer.Slice(offset, slot.size());
      Future<void> done;
      if (direction == Direction::kUpload) {
        FillPayload(id, offset, slot);
        done = fleet_->Copy(piece, slot);
      } else {
        // Clear the slot: it may still hold these bytes from the upload, which
        // would hide a download that never happened.
        std::memset(slot.data(), 0, slot.size());
        done = fleet_->Copy(slot, piece);
      }
      in_flight_.push_back(
          {direction, id, buffer.device(), offset, slot, std::move(done)});
      offset += slot.size();
    }
  }
  return absl::OkStatus();
}

// Waits until the ring's next slot is free, and returns at most `bytes` of it.
template <typename Fleet>
absl::StatusOr<HostBuf<std::byte>> Verifier<Fleet>::TakeSlot(size_t bytes) {
  if (in_flight_.size() == kSlots) BERTH_RETURN_IF_ERROR(RetireOldest());
  const size_t slot_bytes = ring_.size() / kSlots;
  return ring_.Slice(slots_taken_++ % kSlots * slot_bytes,
                     std::min(bytes, slot_bytes));
}

template <typename Fleet>
absl::Status Verifier<Fleet>::RetireOldest() {
  Transfer transfer = std::move(in_flight_.front());
  in_flight_.pop_front();
  BERTH_RETURN_IF_ERROR(transfer.done.Get());
  if (transfer.direction == Direction::kUpload) return absl::OkStatus();

  result_.bytes += transfer.slot.size();
  if (last_mismatched_id_ == transfer.id) return absl::OkStatus();
  if (const std::optional<uint64_t> offset =
          FindMismatch(transfer.id, transfer.offset, transfer.slot)) {
    last_mismatched_id_ = transfer.id;
    if (result_.mismatches++ == 0) {
      result_.first_mismatch = Mismatch{transfer.id, transfer.device, *offset};
    }
  }
  return absl::OkStatus();
}

template class Verifier<Service>;
template class Verifier<Cluster>;

}  // namespace berth::workload
