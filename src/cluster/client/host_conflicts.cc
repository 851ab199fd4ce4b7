#include "cluster/client/host_conflicts.h"

#include <cstddef>

namespace berth::cluster {

void HostConflicts::Add(Ticket ticket, internal::Side side,
                        internal::Extent bytes) {
  Access& access = accesses_[ticket];
  access.ticket = ticket;
  access.Set(side, bytes, /*pieces=*/{}, ticket);
  FindBlocker(access);
  index_.Add(access);
}

std::vector<Ticket> HostConflicts::Remove(Ticket ticket) {
  const auto entry = accesses_.find(ticket);
  if (entry == accesses_.end()) return {};
  waits_.erase({entry->second.blocker, ticket});
  index_.Remove(entry->second);
  accesses_.erase(entry);

  std::vector<Ticket> unblocked;
  while (true) {
    const auto wait = waits_.lower_bound({ticket, 0});
    if (wait == waits_.end() || wait->first != ticket) return unblocked;
    const Ticket waiter = wait->second;
    waits_.erase(wait);
    if (!FindBlocker(accesses_.at(waiter))) unblocked.push_back(waiter);
  }
}

bool HostConflicts::IsBlocked(Ticket ticket) const {
  const auto entry = accesses_.find(ticket);
  return entry != accesses_.end() && entry->second.blocker != 0;
}

bool HostConflicts::FindBlocker(Access& access) {
  size_t first_piece = 0;
  const auto* const earlier = static_cast<const Access*>(index_.FindEarlier(
      access, first_piece, /*ignore=*/[](const auto&) { return false; }));
  access.blocker = earlier != nullptr ? earlier->ticket : 0;
  if (earlier != nullptr) waits_.emplace(access.blocker, access.ticket);
  return earlier != nullptr;
}

}  // namespace berth::cluster
