#include "cluster/client/membership.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "berth/device_set.h"
#include "core/errors.h"

namespace berth::cluster {
namespace {

// The delay before reconnecting doubles from kFirstPause up to kLongestPause.
constexpr absl::Duration kFirstPause = absl::Milliseconds(125);
constexpr absl::Duration kLongestPause = absl::Seconds(2);

bool AreValid(const std::vector<ReportedLoad>& readings, size_t devices) {
  return readings.size() == devices &&
         std::ranges::all_of(readings, [](const ReportedLoad& reading) {
           return reading.load.total_bytes > 0;
         });
}

absl::Status CannotReach(const HostPort& address, const absl::Status& why) {
  return internal::Annotate(why, "cannot connect to " + address.ToString());
}

}  // namespace

void Membership::Connect(const std::vector<HostPort>& addresses,
                         Answer<void> answer) {
  connected_ = std::move(answer);
  for (const HostPort& address : addresses) {
    entries_.emplace_back().address = address;
    Dial(size() - 1);
  }
}

void Membership::Join(const HostPort& address, Answer<void> answer) {
  const int node = Find(address).value_or(size());
  if (node == size()) {
    entries_.emplace_back().address = address;
  } else if (!entries_[node].has_left || entries_[node].peer != 0) {
    return answer(absl::AlreadyExistsError(
        absl::StrCat(address.ToString(), " is one of the nodes already")));
  }
  // Mark the node as left until AddNode runs, so a failed Join does not add it.
  entries_[node].has_left = true;
  entries_[node].answer = std::move(answer);
  Dial(node);
}

void Membership::Leave(const HostPort& address, Answer<void> answer) {
  const std::optional<int> node = Find(address);
  if (!node || entries_[*node].has_left) {
    return answer(absl::NotFoundError(
        absl::StrCat(address.ToString(), " is not one of the nodes")));
  }
  Entry& entry = entries_[*node];
  entry.has_left = true;
  entry.due = internal::kNever;
  if (entry.peer == 0) return answer(absl::OkStatus());
  // Leave succeeds whatever error ends the connection.
  entry.answer = [answer = std::move(answer)](const absl::Status&) mutable {
    answer(absl::OkStatus());
  };
  entry.is_leaving = true;
  network_.Drop(entry.peer, absl::UnavailableError("this client left it"));
}

void Membership::OnConnected(PeerId peer) {
  network_.Send(peer, {wire::Hello{}});
  SetAlarm(node_of_.at(peer), silence_timeout_);
}

bool Membership::OnWelcome(PeerId peer, wire::Welcome welcome) {
  const int node = node_of_.at(peer);
  Entry& entry = entries_[node];
  const size_t devices = welcome.devices.size();
  if (entry.session || entry.is_leaving || devices == 0 ||
      devices > DeviceSet::kCapacity || !AreValid(welcome.readings, devices)) {
    return false;
  }
  entry.devices = std::move(welcome.devices);
  entry.readings = std::move(welcome.readings);
  entry.due = internal::kNever;
  connected_ ? FinishConnecting() : AddNode(node);
  return true;
}

bool Membership::OnReport(PeerId peer, wire::LoadReport report) {
  const int node = node_of_.at(peer);
  Entry& entry = entries_[node];
  // Ignore a report that belongs to an earlier session.
  if (!entry.session && entry.readings.empty()) return true;
  if (!AreValid(report.readings, entry.devices.size())) return false;
  if (entry.session) {
    placer_.Update(node, report.readings);
  } else {
    entry.readings = std::move(report.readings);
  }
  return true;
}

std::shared_ptr<const NodeSession> Membership::OnLost(PeerId peer,
                                                      const absl::Status& why) {
  const int node = node_of_.extract(peer).mapped();
  Entry& entry = entries_[node];
  entry.peer = 0;
  entry.readings.clear();
  entry.is_leaving = false;
  entry.absence = why;
  entry.due = internal::kNever;
  std::shared_ptr<NodeSession> session = std::move(entry.session);
  if (session) {
    session->loss = absl::DataLossError(
        absl::StrCat("node ", entry.address.ToString(),
                     " was lost, and its buffers with it: ", why.message()));
    placer_.MarkLost(node, internal::Annotate(why, "the node was lost"));
  } else if (node < std::ssize(placer_.ledger().nodes()) && !entry.has_left) {
    // Only the attempt to reconnect tells a client that it has been revoked.
    placer_.ExplainLoss(node, internal::Annotate(why, "cannot connect to it"));
  }
  if (entry.answer) {
    std::exchange(entry.answer, nullptr)(CannotReach(entry.address, why));
  }
  if (!entry.has_left) {
    SetAlarm(node,
             std::min(kLongestPause,
                      kFirstPause * (1 << std::min(entry.failures++, 8))));
  }
  if (connected_) FinishConnecting();
  return session;
}

Instant Membership::Advance(Instant now) {
  while (!alarms_.empty() && alarms_.begin()->first <= now) {
    const int node = alarms_.extract(alarms_.begin()).mapped();
    Entry& entry = entries_[node];
    if (entry.due > now) continue;
    entry.due = internal::kNever;
    if (entry.peer == 0) {
      Dial(node);
    } else {
      network_.Drop(entry.peer,
                    absl::UnavailableError("it does not answer as a node"));
    }
  }
  return alarms_.empty() ? internal::kNever : alarms_.begin()->first;
}

std::optional<int> Membership::Find(const HostPort& address) const {
  const auto found = std::ranges::find(entries_, address, &Entry::address);
  if (found == entries_.end()) return std::nullopt;
  return static_cast<int>(found - entries_.begin());
}

void Membership::Dial(int node) {
  Entry& entry = entries_[node];
  entry.peer = network_.Dial(entry.address);
  node_of_[entry.peer] = node;
}

void Membership::AddNode(int node) {
  Entry& entry = entries_[node];
  entry.session = std::make_shared<NodeSession>(NodeSession{entry.peer, node});
  entry.absence = absl::OkStatus();
  entry.has_left = false;
  entry.failures = 0;
  placer_.AddNode(node, entry.address.ToString(), entry.devices,
                  std::exchange(entry.readings, {}));
  if (entry.answer) std::exchange(entry.answer, nullptr)(absl::OkStatus());
}

void Membership::SetAlarm(int node, absl::Duration delay) {
  entries_[node].due = internal::Later(internal::Clock::now(), delay);
  alarms_.emplace(entries_[node].due, node);
}

void Membership::FinishConnecting() {
  if (std::ranges::any_of(entries_, [](const Entry& entry) {
        return entry.readings.empty() && entry.failures == 0;
      })) {
    return;
  }
  absl::Status status;
  std::vector<std::string> failures;
  for (int node = 0; node < size(); ++node) {
    const Entry& entry = entries_[node];
    if (!entry.readings.empty()) {
      AddNode(node);
      continue;
    }
    const absl::Status why = CannotReach(entry.address, entry.absence);
    failures.emplace_back(why.message());
    // Only Unavailable can be cured by retrying; any other error fails Connect.
    if (!absl::IsUnavailable(why)) status.Update(why);
  }
  if (failures.size() == entries_.size()) {
    status.Update(absl::UnavailableError(absl::StrJoin(failures, "; ")));
  }
  std::exchange(connected_, nullptr)(std::move(status));
}

}  // namespace berth::cluster
