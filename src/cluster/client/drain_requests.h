#ifndef BERTH_CLUSTER_CLIENT_DRAIN_REQUESTS_H_
#define BERTH_CLUSTER_CLIENT_DRAIN_REQUESTS_H_

#include <map>
#include <optional>
#include <variant>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "cluster/client/cluster_ledger.h"
#include "cluster/client/membership.h"
#include "cluster/client/requests.h"
#include "cluster/transport/address.h"
#include "cluster/transport/network.h"

namespace berth::cluster {

struct DrainRequest {
  // A whole node, or one device by the client's number.
  std::variant<HostPort, int> target;
  // How long a drain may take. Unset for a resume.
  std::optional<absl::Duration> timeout = std::nullopt;
};

// Runs an operator's Drain and Resume requests. For the network thread only.
class DrainRequests {
 public:
  // The arguments must outlive this object.
  DrainRequests(Network& network, const Membership& membership,
                const ClusterLedger& ledger)
      : network_(network), membership_(membership), ledger_(ledger) {}

  void Start(Ticket ticket, const DrainRequest& request, Answer<void> answer);
  // Stops waiting for the reply. The devices go on draining.
  void Cancel(Ticket ticket);
  // For shutdown: cancels the drains that wait, now or later.
  void EndWaits();
  void OnReply(PeerId peer, const wire::DrainReply& reply);
  void OnLost(const NodeSession& session);

 private:
  struct Pending {
    PeerId peer;
    bool waits;
    Answer<void> answer;
  };

  void Finish(Ticket ticket, absl::Status status);

  Network& network_;
  const Membership& membership_;
  const ClusterLedger& ledger_;
  // A request's ticket is its id in the protocol too.
  std::map<Ticket, Pending> pending_;
  bool waits_ended_ = false;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_DRAIN_REQUESTS_H_
