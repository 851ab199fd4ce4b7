#ifndef BERTH_PLACEMENT_LEDGER_H_
#define BERTH_PLACEMENT_LEDGER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "berth/placement.h"
#include "berth/stats.h"

namespace berth::internal {

// What a device tells placement.
struct LoadSnapshot {
  // Here `free_bytes` includes dropped buffers that copies still hold.
  DeviceLoad load = {};
  // Of all the bytes ever booked on this device, those that have reached it.
  uint64_t arrived_bytes = 0;
  // Rises whenever the device may have more room than before.
  uint64_t room_version = 0;
  // The cause, unless `load.health` is kHealthy.
  absl::Status failure = {};
  // No buffer or reservation is live or queued there.
  bool vacant = false;
  // The part of `load.total_bytes` that other processes have.
  uint64_t outside_bytes = 0;
};

// Placement's picture of the devices: each one's last report, less what has
// been booked on it since. So a stale report causes no stampede, and nothing
// counts twice. Not thread-safe.
class Ledger {
 public:
  explicit Ledger(int devices) : accounts_(devices) {}

  int size() const { return static_cast<int>(accounts_.size()); }

  // Returns whether the device may take more than before.
  bool Update(int device, const LoadSnapshot& snapshot);
  void Book(int device, uint64_t bytes);

  // The device had no room for `bytes`, whatever its count says. That is
  // believed until its room version changes, or ForgetRefusals.
  void NoteRefusal(int device, uint64_t bytes, uint64_t room_version);
  void ForgetRefusals();

  const DeviceLoad& load(int device) const { return accounts_[device].load; }
  const absl::Status& failure(int device) const {
    return accounts_[device].failure;
  }
  uint64_t outside_bytes(int device) const {
    return accounts_[device].outside_bytes;
  }
  // Whether it looks as if there is room for `bytes`, or for kWholeDevice.
  bool Fits(int device, uint64_t bytes) const {
    const Account& account = accounts_[device];
    return (bytes == kWholeDevice ? account.vacant
                                  : bytes <= account.load.free_bytes) &&
           (!account.refused_bytes || bytes < *account.refused_bytes);
  }
  uint64_t MostFreeBytes() const;

 private:
  struct Account {
    DeviceLoad load;
    absl::Status failure;
    uint64_t booked_bytes = 0;
    uint64_t outside_bytes = 0;
    uint64_t room_version = 0;
    std::optional<uint64_t> refused_bytes;
    bool vacant = false;
  };

  std::vector<Account> accounts_;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_LEDGER_H_
