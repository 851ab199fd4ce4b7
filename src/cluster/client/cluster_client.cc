#include "cluster/client/cluster_client.h"

#include <algorithm>
#include <random>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cluster/client/renumber.h"

namespace berth::cluster {

ClusterClient::ClusterClient(Network& network, internal::TaskRunner& releaser,
                             DrainNotifier& drain_notifier,
                             std::shared_ptr<Policy> policy,
                             absl::Duration silence_timeout)
    : network_(network),
      drain_notifier_(drain_notifier),
      // Not `policy_seed`, which clients with the same options would share.
      placer_(std::move(policy), /*explain=*/true, std::random_device()()),
      membership_(network, placer_, silence_timeout),
      copy_scheduler_(network, releaser),
      allocator_(network, membership_, placer_, copy_scheduler_),
      stats_collector_(network, membership_, placer_.ledger()),
      drain_requests_(network, membership_, placer_.ledger()) {}

void ClusterClient::Migrate(Ticket ticket, internal::View source,
                            RemoteAllocationRequest request,
                            Answer<internal::View> answer) {
  using internal::View;
  const RemoteBlock* const block = RemoteBlock::Of(source);
  if (!block->session().loss.ok()) return answer(block->session().loss);
  copy_scheduler_.Reserve(ticket, block);
  request.replaces = block;
  request.excluded_device = source.device();
  request.answer = [this, ticket, block, source = std::move(source),
                    answer = std::move(answer)](
                       absl::StatusOr<std::vector<View>> granted) mutable {
    // Drop `source` before any reply, so that the caller's handle is the last.
    if (!granted.ok()) {
      copy_scheduler_.Unreserve(ticket, block);
      source = {};
      return answer(granted.status());
    }
    RemoteCopyRequest copy = {CopyEnd(granted->front()), CopyEnd(source),
                              source.bytes()};
    source = {};
    copy.answer = [target = std::move(granted->front()),
                   answer = std::move(answer)](absl::Status status) mutable {
      if (status.ok()) return answer(std::move(target));
      target = {};
      answer(std::move(status));
    };
    copy_scheduler_.Start(ticket, std::move(copy));
  };
  allocator_.Start(ticket, std::move(request));
}

void ClusterClient::OnMessage(PeerId peer, Message message) {
  if (membership_.Knows(peer) && Deliver(peer, message)) return;
  network_.Drop(peer, absl::UnavailableError(absl::StrCat(
                          "it sent a message of kind ", message.header.index(),
                          " that makes no sense")));
}

void ClusterClient::OnLost(PeerId peer, const absl::Status& why) {
  if (!membership_.Knows(peer)) return;
  if (const std::shared_ptr<const NodeSession> session =
          membership_.OnLost(peer, why)) {
    copy_scheduler_.OnLost(*session);
    allocator_.OnLost(*session);
    stats_collector_.OnLost(*session);
    drain_requests_.OnLost(*session);
  }
}

Instant ClusterClient::Advance(Instant now) {
  return std::min({membership_.Advance(now), allocator_.Advance(now),
                   copy_scheduler_.Advance(now),
                   stats_collector_.Advance(now)});
}

bool ClusterClient::Deliver(PeerId peer, Message& message) {
  Header* const header = &message.header;
  const int node = membership_.NodeOf(peer);
  const bool has_session = membership_.member(node).session != nullptr;
  std::visit(
      [&](auto& reply) {
        if constexpr (requires { reply.status; }) {
          if (!has_session || reply.status.ok()) return;
          reply.status = RenumberDevices(reply.status,
                                         placer_.ledger().nodes()[node].first);
        }
      },
      *header);
  if (const auto* done = std::get_if<wire::Done>(header)) {
    return copy_scheduler_.OnDone(peer, *done, std::move(message.data));
  }
  if (const auto* granted = std::get_if<wire::Granted>(header)) {
    return allocator_.OnGranted(peer, *granted);
  }
  if (auto* report = std::get_if<wire::LoadReport>(header)) {
    if (has_session)
      drain_notifier_.OnReport(placer_.ledger(), node, report->readings);
    return membership_.OnReport(peer, std::move(*report));
  }
  if (const auto* reply = std::get_if<wire::StatsReply>(header)) {
    return stats_collector_.OnStatsReply(peer, *reply);
  }
  if (const auto* reply = std::get_if<wire::DrainReply>(header)) {
    drain_requests_.OnReply(peer, *reply);
    return true;
  }
  auto* welcome = std::get_if<wire::Welcome>(header);
  return welcome != nullptr && membership_.OnWelcome(peer, std::move(*welcome));
}

}  // namespace berth::cluster
