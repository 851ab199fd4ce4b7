#include "placement/ledger.h"

#include <algorithm>

#include "core/size.h"

namespace berth::internal {
namespace {

// Takes `bytes` from the free memory, and the rest by spilling.
void Deduct(uint64_t bytes, DeviceLoad& load) {
  if (bytes <= load.free_bytes) {
    load.free_bytes -= bytes;
    return;
  }
  const uint64_t spilled =
      std::min(bytes - load.free_bytes, load.spillable_bytes);
  load.free_bytes = 0;
  load.spillable_bytes -= spilled;
  load.spilled_bytes += spilled;
}

}  // namespace

bool Ledger::Update(int device, const LoadSnapshot& snapshot) {
  Account& account = accounts_[device];
  const uint64_t in_transit = account.booked_bytes - snapshot.arrived_bytes;
  const uint64_t free_bytes =
      SaturatingSub(snapshot.load.free_bytes, in_transit);
  const bool vacant = snapshot.vacant && in_transit == 0;
  const bool is_newer =
      snapshot.room_version > account.room_version ||
      snapshot.load.spillable_bytes > account.reported_spillable_bytes;
  account.reported_spillable_bytes = snapshot.load.spillable_bytes;
  const bool has_more = is_newer || free_bytes > account.load.free_bytes ||
                        vacant != account.vacant ||
                        snapshot.load.health != account.load.health;
  account.load = snapshot.load;
  Deduct(in_transit, account.load);
  account.failure = snapshot.failure;
  account.vacant = vacant;
  account.outside_bytes = snapshot.outside_bytes;
  if (is_newer) {
    account.room_version =
        std::max(account.room_version, snapshot.room_version);
    account.refused_bytes.reset();
  }
  return has_more;
}

void Ledger::Book(int device, uint64_t bytes) {
  Account& account = accounts_[device];
  account.booked_bytes += bytes;
  Deduct(bytes, account.load);
  if (bytes != 0) account.vacant = false;
}

void Ledger::NoteRefusal(int device, uint64_t bytes, uint64_t room_version) {
  Account& account = accounts_[device];
  if (room_version < account.room_version) return;
  if (room_version > account.room_version) account.refused_bytes.reset();
  account.room_version = room_version;
  account.refused_bytes =
      std::min(account.refused_bytes.value_or(bytes), bytes);
}

void Ledger::ForgetRefusals() {
  for (Account& account : accounts_) account.refused_bytes.reset();
}

uint64_t Ledger::MostRoomBySpilling() const {
  uint64_t most = 0;
  for (const Account& account : accounts_)
    most =
        std::max(most, account.load.free_bytes + account.load.spillable_bytes);
  return most;
}

}  // namespace berth::internal
