#include "cluster/client/stats_collector.h"

namespace berth::cluster {

void StatsCollector::Start(Instant deadline,
                           Answer<std::vector<NodeStats>> answer) {
  const Id id = ++last_id_;
  PendingStats pending = {deadline, std::move(answer)};
  for (int node = 0; node < membership_.size(); ++node) {
    const Membership::Member& member = membership_.member(node);
    if (member.has_left) continue;
    pending.rows.push_back({member.address.ToString(), member.absence});
    if (!member.session) continue;
    pending.rows.back().status =
        absl::DeadlineExceededError("it did not answer in time");
    pending.awaited[member.session->peer] = {node, pending.rows.size() - 1};
    network_.Send(member.session->peer, {wire::GetStats{id}});
  }
  pending_.emplace(id, std::move(pending));
  deadlines_.emplace(deadline, id);
  FinishIfComplete(id);
}

bool StatsCollector::OnStatsReply(PeerId peer, const wire::StatsReply& reply) {
  const auto entry = pending_.find(reply.id);
  // Ignore a reply to a request that has timed out.
  if (entry == pending_.end()) return true;
  PendingStats& pending = entry->second;
  const auto awaited = pending.awaited.find(peer);
  if (awaited == pending.awaited.end()) return true;

  const auto [node, row] = awaited->second;
  NodeStats& stats = pending.rows[row];
  if (reply.status.ok()) {
    const std::vector<DeviceProperties>& devices =
        membership_.member(node).devices;
    if (reply.loads.size() != devices.size() ||
        reply.memory.size() != devices.size()) {
      return false;
    }
    int index = ledger_.nodes()[node].first;
    for (size_t i = 0; i < devices.size(); ++i) {
      stats.devices.push_back(
          {index++, devices[i], reply.loads[i], reply.memory[i]});
    }
    stats.clients = reply.clients;
    stats.holders = reply.holders;
    for (Holder& holder : stats.holders) {
      if (holder.device < 0 || holder.device >= std::ssize(devices))
        return false;
      holder.device += ledger_.nodes()[node].first;
    }
  }
  stats.status = reply.status;
  pending.awaited.erase(awaited);
  FinishIfComplete(reply.id);
  return true;
}

void StatsCollector::OnLost(const NodeSession& session) {
  for (auto entry = pending_.begin(); entry != pending_.end();) {
    auto& [id, pending] = *entry++;
    if (const auto awaited = pending.awaited.extract(session.peer)) {
      pending.rows[awaited.mapped().row].status =
          membership_.member(session.node).absence;
      FinishIfComplete(id);
    }
  }
}

Instant StatsCollector::Advance(Instant now) {
  while (!deadlines_.empty()) {
    const auto [deadline, id] = *deadlines_.begin();
    if (deadline > now) return deadline;
    pending_.at(id).awaited.clear();
    FinishIfComplete(id);
  }
  return internal::kNever;
}

void StatsCollector::FinishIfComplete(Id id) {
  if (!pending_.at(id).awaited.empty()) return;
  PendingStats pending = std::move(pending_.extract(id).mapped());
  deadlines_.erase({pending.deadline, id});
  pending.answer(std::move(pending.rows));
}

}  // namespace berth::cluster
