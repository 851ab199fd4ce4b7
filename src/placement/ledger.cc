#include "placement/ledger.h"

#include <algorithm>

#include "core/size.h"

namespace berth::internal {

void Ledger::Update(int device, const Report& report) {
  Account& account = accounts_[device];
  account.load = report.load;
  account.failure = report.failure;
  account.load.free_bytes = Excess(report.load.free_bytes,
                                   account.booked_bytes - report.arrived_bytes);
  if (account.room_version != report.room_version) {
    account.room_version = report.room_version;
    account.refused_bytes = kNoRefusal;
  }
}

void Ledger::Book(int device, uint64_t bytes) {
  Account& account = accounts_[device];
  account.booked_bytes += bytes;
  account.load.free_bytes = Excess(account.load.free_bytes, bytes);
}

void Ledger::NoteRefusal(int device, uint64_t bytes, uint64_t room_version) {
  Account& account = accounts_[device];
  if (room_version < account.room_version) return;
  if (room_version > account.room_version) account.refused_bytes = kNoRefusal;
  account.room_version = room_version;
  account.refused_bytes = std::min(account.refused_bytes, bytes);
}

void Ledger::ForgetRefusals() {
  for (Account& account : accounts_) account.refused_bytes = kNoRefusal;
}

}  // namespace berth::internal
