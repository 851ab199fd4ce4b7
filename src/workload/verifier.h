#ifndef BERTH_WORKLOAD_VERIFIER_H_
#define BERTH_WORKLOAD_VERIFIER_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "workload/fleet.h"

namespace berth::workload {

struct Mismatch {
  uint64_t id = 0;
  int device = 0;
  // The offset of the buffer's first wrong byte.
  uint64_t offset = 0;
};

struct Verification {
  // How many bytes were downloaded and compared.
  uint64_t bytes = 0;
  // Buffers with at least one wrong byte.
  uint64_t mismatches = 0;
  std::optional<Mismatch> first_mismatch = std::nullopt;
};

// Writes test patterns to device buffers and checks them later. Copies are
// asynchronous, through a ring of host staging slots; a call blocks only when
// the ring is full. So a failed copy is reported by a later call. Not
// thread-safe. `Fleet` is Service or Cluster.
template <typename Fleet>
class Verifier {
 public:
  using Buffer = BufferOf<Fleet>;

  // `fleet` must outlive the verifier.
  static absl::StatusOr<Verifier> Create(const Fleet& fleet,
                                         uint64_t payload_bytes);

  Verifier(Verifier&&) noexcept = default;
  Verifier& operator=(Verifier&&) noexcept = default;

  // `id` must be unique to the buffer. The caller may drop its handle after
  // either call, because the copies keep the memory alive.
  absl::Status Write(uint64_t id, const Buffer& buffer) {
    return Send(Direction::kUpload, id, buffer);
  }
  absl::Status Check(uint64_t id, const Buffer& buffer) {
    return Send(Direction::kDownload, id, buffer);
  }

  // Waits for all copies, and returns the totals. The verifier stays usable.
  absl::StatusOr<Verification> Finish();

 private:
  enum class Direction : uint8_t { kUpload, kDownload };

  // A copy between one slot and a piece of a buffer.
  struct Transfer {
    Direction direction = Direction::kUpload;
    uint64_t id = 0;
    int device = 0;
    uint64_t offset = 0;
    HostBuf<std::byte> slot;
    Future<void> done;
  };

  Verifier(const Fleet& fleet, uint64_t payload_bytes, HostBuf<std::byte> ring)
      : fleet_(&fleet), payload_bytes_(payload_bytes), ring_(std::move(ring)) {}

  absl::Status Send(Direction direction, uint64_t id, const Buffer& buffer);
  absl::StatusOr<HostBuf<std::byte>> TakeSlot(size_t bytes);
  absl::Status RetireOldest();

  const Fleet* fleet_;
  uint64_t payload_bytes_;
  HostBuf<std::byte> ring_;
  uint64_t slots_taken_ = 0;
  std::deque<Transfer> in_flight_;
  // The last buffer counted as bad, so that its other pieces are not counted.
  std::optional<uint64_t> last_mismatched_id_;
  Verification result_;
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_VERIFIER_H_
