#include "cluster/client/stats_collector.h"

namespace berth::cluster {

void StatsCollector::Start(Instant deadline,
                           Answer<std::vector<NodeStats>> answer) {
  const Id id = ++last_id_;
  Inquiry inquiry = {deadline, std::move(answer)};
  for (int node = 0; node < membership_.size(); ++node) {
    const Membership::Member& member = membership_.member(node);
    if (member.has_left) continue;
    inquiry.rows.push_back({member.address.ToString(), member.absence});
    if (!member.link) continue;
    inquiry.rows.back().status =
        absl::DeadlineExceededError("it did not answer in time");
    inquiry.awaited[member.link->peer] = {node, inquiry.rows.size() - 1};
    network_.Send(member.link->peer, {wire::Inquire{id}});
  }
  inquiries_.emplace(id, std::move(inquiry));
  deadlines_.emplace(deadline, id);
  FinishIfComplete(id);
}

bool StatsCollector::OnFigures(PeerId peer, const wire::Figures& figures) {
  const auto entry = inquiries_.find(figures.id);
  // It came too late.
  if (entry == inquiries_.end()) return true;
  Inquiry& inquiry = entry->second;
  const auto awaited = inquiry.awaited.find(peer);
  if (awaited == inquiry.awaited.end()) return true;

  const auto [node, row] = awaited->second;
  NodeStats& stats = inquiry.rows[row];
  if (figures.status.ok()) {
    const std::vector<DeviceProperties>& devices =
        membership_.member(node).devices;
    if (figures.loads.size() != devices.size() ||
        figures.memory.size() != devices.size()) {
      return false;
    }
    int index = ledger_.nodes()[node].first;
    for (size_t i = 0; i < devices.size(); ++i) {
      stats.devices.push_back(
          {index++, devices[i], figures.loads[i], figures.memory[i]});
    }
    stats.clients = figures.clients;
  }
  stats.status = figures.status;
  inquiry.awaited.erase(awaited);
  FinishIfComplete(figures.id);
  return true;
}

void StatsCollector::OnLost(const Link& link) {
  for (auto entry = inquiries_.begin(); entry != inquiries_.end();) {
    auto& [id, inquiry] = *entry++;
    if (const auto awaited = inquiry.awaited.extract(link.peer)) {
      inquiry.rows[awaited.mapped().row].status =
          membership_.member(link.node).absence;
      FinishIfComplete(id);
    }
  }
}

Instant StatsCollector::Advance(Instant now) {
  while (!deadlines_.empty()) {
    const auto [deadline, id] = *deadlines_.begin();
    if (deadline > now) return deadline;
    inquiries_.at(id).awaited.clear();
    FinishIfComplete(id);
  }
  return internal::kNever;
}

void StatsCollector::FinishIfComplete(Id id) {
  if (!inquiries_.at(id).awaited.empty()) return;
  Inquiry inquiry = std::move(inquiries_.extract(id).mapped());
  deadlines_.erase({inquiry.deadline, id});
  inquiry.answer(std::move(inquiry.rows));
}

}  // namespace berth::cluster
