#include "cluster/client/drain_requests.h"

#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace berth::cluster {

void DrainRequests::Start(Ticket ticket, const DrainRequest& request,
                          Answer<void> answer) {
  std::optional<int> node;
  int32_t device = wire::kAllDevices;
  std::string name;
  if (const auto* address = std::get_if<HostPort>(&request.target)) {
    name = "node " + address->ToString();
    node = membership_.Find(*address);
  } else {
    const int index = std::get<int>(request.target);
    name = absl::StrCat("device ", index);
    if (index >= 0 && index < ledger_.device_count()) {
      const ClusterLedger::Node& owner =
          ledger_.nodes()[ledger_.node_of(index)];
      // A node that came back with other devices has new numbers.
      if (index >= owner.first && index < owner.end)
        node = ledger_.node_of(index);
      device = index - owner.first;
    }
  }
  if (!node || membership_.member(*node).has_left)
    return answer(absl::NotFoundError("the cluster has no " + name));
  const Membership::Member& member = membership_.member(*node);
  if (!member.session) {
    return answer(absl::UnavailableError(
        absl::StrCat(name, " is down: ", member.absence.message())));
  }
  const PeerId peer = member.session->peer;
  if (request.timeout) {
    network_.Send(peer,
                  {wire::Drain{ticket, device,
                               absl::ToInt64Nanoseconds(*request.timeout)}});
  } else {
    network_.Send(peer, {wire::Resume{ticket, device}});
  }
  pending_.emplace(
      ticket, Pending{peer, request.timeout.has_value(), std::move(answer)});
  if (waits_ended_) EndWaits();
}

void DrainRequests::Cancel(Ticket ticket) {
  Finish(ticket, absl::CancelledError("the wait for the node was cancelled"));
}

void DrainRequests::EndWaits() {
  waits_ended_ = true;
  for (auto next = pending_.begin(); next != pending_.end();) {
    const auto& [ticket, pending] = *next++;
    if (pending.waits) Cancel(ticket);
  }
}

void DrainRequests::OnReply(PeerId peer, const wire::DrainReply& reply) {
  const auto entry = pending_.find(reply.id);
  if (entry != pending_.end() && entry->second.peer == peer)
    Finish(reply.id, reply.status);
}

void DrainRequests::OnLost(const NodeSession& session) {
  for (auto next = pending_.begin(); next != pending_.end();) {
    const auto& [ticket, pending] = *next++;
    if (pending.peer == session.peer)
      Finish(ticket, absl::UnavailableError(session.loss.message()));
  }
}

void DrainRequests::Finish(Ticket ticket, absl::Status status) {
  if (auto entry = pending_.extract(ticket))
    entry.mapped().answer(std::move(status));
}

}  // namespace berth::cluster
