#include "cluster/client/cluster_client.h"

#include <algorithm>
#include <random>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"

namespace berth::cluster {

ClusterClient::ClusterClient(Network& network, internal::TaskRunner& releaser,
                             std::shared_ptr<Policy> policy,
                             absl::Duration silence_timeout)
    : network_(network),
      // Not `policy_seed`, which clients with the same options would share.
      placer_(std::move(policy), /*explain=*/true, std::random_device()()),
      membership_(network, placer_, silence_timeout),
      copy_scheduler_(network, releaser),
      allocator_(network, membership_, placer_, copy_scheduler_),
      stats_collector_(network, membership_, placer_.ledger()) {}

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
  }
}

Instant ClusterClient::Advance(Instant now) {
  return std::min({membership_.Advance(now), allocator_.Advance(now),
                   copy_scheduler_.Advance(now),
                   stats_collector_.Advance(now)});
}

bool ClusterClient::Deliver(PeerId peer, Message& message) {
  Header* const header = &message.header;
  if (const auto* done = std::get_if<wire::Done>(header)) {
    return copy_scheduler_.OnDone(peer, *done, std::move(message.data));
  }
  if (const auto* granted = std::get_if<wire::Granted>(header)) {
    return allocator_.OnGranted(peer, *granted);
  }
  if (auto* report = std::get_if<wire::LoadReport>(header)) {
    return membership_.OnReport(peer, std::move(*report));
  }
  if (const auto* reply = std::get_if<wire::StatsReply>(header)) {
    return stats_collector_.OnStatsReply(peer, *reply);
  }
  auto* welcome = std::get_if<wire::Welcome>(header);
  return welcome != nullptr && membership_.OnWelcome(peer, std::move(*welcome));
}

}  // namespace berth::cluster
