#ifndef BERTH_CLUSTER_NODE_NODE_SERVER_H_
#define BERTH_CLUSTER_NODE_NODE_SERVER_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "berth/service.h"
#include "cluster/node/session.h"
#include "cluster/transport/network.h"
#include "cluster/transport/protocol.h"

namespace berth::cluster {

// A node's side of the protocol: it checks each request, passes it to the
// service, and reports the devices' loads. For the network thread only.
class NodeServer final : public NetworkHandler {
 public:
  using Log = std::function<void(std::string)>;

  // `service` and `network` must outlive the server. `loads` is by device.
  NodeServer(const Service& service, Network& network,
             std::vector<DeviceLoad> loads, Log log);

  void OnMessage(PeerId peer, Message message) override;
  void OnLost(PeerId peer, const absl::Status& why) override;
  void OnRefused(const absl::Status& why) override;
  Instant Advance(Instant now) override;

 private:
  using Buffers = std::vector<Session::Buffer>;
  using SessionPtr = std::shared_ptr<Session>;

  void Open(PeerId peer);
  void Handle(const SessionPtr& session, wire::Allocate& request);
  void Handle(const SessionPtr& session, wire::Free& request);
  void Handle(const SessionPtr& session, wire::Write& request,
              const std::string& data);
  void Handle(const SessionPtr& session, wire::Read& request);
  void Handle(const SessionPtr& session, wire::Move& request);
  void Handle(const SessionPtr& session, wire::GetStats& request);

  absl::Status Check(const wire::Allocate& request) const;
  void Grant(Session& session, const wire::Allocate& request,
             absl::StatusOr<Buffers> buffers);
  void Finish(Session& session, Id id, absl::Status status,
              std::string data = {});
  void Sample();

  // Wraps `next(Result)` in a callback that any thread may call, and that runs
  // `next` on the network thread.
  template <typename Next>
  auto OnNetworkThread(Next next);
  // Like OnNetworkThread for `next(Session&, Result)`, which is skipped if the
  // session has ended by then.
  template <typename Next>
  auto InSession(const SessionPtr& session, Next next);

  const Service& service_;
  Network& network_;
  const Log log_;
  std::map<PeerId, SessionPtr> sessions_;

  // The devices' loads at the last Sample.
  std::vector<DeviceLoad> loads_;
  Instant sampled_at_ = {};
  bool is_sampling_ = false;
  bool has_changed_ = false;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_NODE_NODE_SERVER_H_
