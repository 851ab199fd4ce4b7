#ifndef BERTH_PLACEMENT_LEDGER_H_
#define BERTH_PLACEMENT_LEDGER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "berth/placement.h"
#include "berth/stats.h"

namespace berth::internal {

// The state that a device publishes for placement.
struct LoadSnapshot {
  // `load.free_bytes` counts dropped buffers as free, even if a copy uses them.
  DeviceLoad load = {};
  // Total bytes passed to Ledger::Book for requests that the device received.
  uint64_t arrived_bytes = 0;
  // A counter that rises whenever the device may have gained free memory.
  uint64_t room_version = 0;
  // Why the device is unhealthy, or OK.
  absl::Status failure = {};
  // Whether the device has no live or queued buffer or reservation.
  bool vacant = false;
  // The part of `load.total_bytes` that other processes have allocated.
  uint64_t outside_bytes = 0;
};

// Estimates each device's load: its last snapshot, minus the bytes of requests
// sent to the device ("booked") that the snapshot does not include yet. So a
// stale snapshot does not send every request to one device, and nothing is
// counted twice. Not thread-safe.
class Ledger {
 public:
  explicit Ledger(int devices) : accounts_(devices) {}

  int size() const { return static_cast<int>(accounts_.size()); }

  // Stores `snapshot`. Returns whether the device may have gained room.
  bool Update(int device, const LoadSnapshot& snapshot);
  void Book(int device, uint64_t bytes);

  // Records that the device refused `bytes`. Fits rejects that size or more
  // until the device's room version rises, or ForgetRefusals is called.
  void NoteRefusal(int device, uint64_t bytes, uint64_t room_version);
  void ForgetRefusals();

  const DeviceLoad& load(int device) const { return accounts_[device].load; }
  const absl::Status& failure(int device) const {
    return accounts_[device].failure;
  }
  uint64_t outside_bytes(int device) const {
    return accounts_[device].outside_bytes;
  }
  // Whether the device appears to have room for `bytes`, or for kWholeDevice,
  // if `spilled_bytes` are spilled.
  bool Fits(int device, uint64_t bytes, uint64_t spilled_bytes = 0) const {
    const Account& account = accounts_[device];
    return (bytes == kWholeDevice
                ? account.vacant
                : bytes <= account.load.free_bytes + spilled_bytes) &&
           (!account.refused_bytes || bytes < *account.refused_bytes);
  }
  // The most free and spillable bytes that any device has.
  uint64_t MostRoomBySpilling() const;

 private:
  struct Account {
    DeviceLoad load;
    absl::Status failure;
    uint64_t booked_bytes = 0;
    uint64_t outside_bytes = 0;
    uint64_t reported_spillable_bytes = 0;
    uint64_t room_version = 0;
    std::optional<uint64_t> refused_bytes;
    bool vacant = false;
  };

  std::vector<Account> accounts_;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_LEDGER_H_
