#ifndef BERTH_CLUSTER_NODE_NODE_SERVER_H_
#define BERTH_CLUSTER_NODE_NODE_SERVER_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "berth/service.h"
#include "cluster/node/drain_control.h"
#include "cluster/node/session.h"
#include "cluster/node/staging.h"
#include "cluster/transport/network.h"
#include "cluster/transport/protocol.h"
#include "core/worker_pool.h"

namespace berth::cluster {

// A node's side of the protocol: it checks each request, passes it to the
// service, and reports the devices' loads. For the network thread only.
class NodeServer final : public NetworkHandler {
 public:
  using Log = std::function<void(std::string)>;

  // The references must outlive the server.
  NodeServer(const Service& service, Network& network, DrainControl& drains,
             Log log);

  // Reports the loads soon, as when a device's health has changed.
  void NoteChange() { has_changed_ = true; }

  void OnMessage(PeerId peer, Message message) override;
  void OnLost(PeerId peer, const absl::Status& why) override;
  void OnRefused(const absl::Status& why) override;
  void OnRevocationListRead(bool lacks_earlier_entries) override;
  Instant Advance(Instant now) override;

 private:
  using Buffers = std::vector<Session::Buffer>;
  using SessionPtr = std::shared_ptr<Session>;

  const internal::Runtime& runtime() const;
  void Open(PeerId peer);
  void Handle(const SessionPtr& session, wire::Allocate& request);
  void Handle(const SessionPtr& session, wire::Free& request);
  void Handle(const SessionPtr& session, wire::Write& request,
              const std::string& data);
  void Handle(const SessionPtr& session, wire::Read& request);
  void Handle(const SessionPtr& session, wire::Move& request);
  void Handle(const SessionPtr& session, wire::GetStats& request);
  void Handle(const SessionPtr& session, wire::Drain& request);
  void Handle(const SessionPtr& session, wire::Resume& request);

  // The holdings that `viewer` may know of.
  std::vector<Holder> HoldersFor(const ClientIdentity& viewer) const;
  void TrimHeapIfDue(Instant now);
  absl::Status Check(const Session& session,
                     const wire::Allocate& request) const;
  // `was_reported` is whether a load report went out while the request ran.
  void Grant(Session& session, const wire::Allocate& request,
             absl::StatusOr<Buffers> buffers, bool was_reported);
  void Finish(Session& session, Id id, absl::Status status,
              std::string data = {});
  void ReportLoads(Instant now);
  void SendLoads(const Session& session, const std::vector<DeviceLoad>& loads);

  // Wraps `next(Result)` in a callback that any thread may call, and that runs
  // `next` on the network thread.
  template <typename Next>
  auto OnNetworkThread(Next next);
  // Like OnNetworkThread for `next(Session&, Result)`, which is skipped if the
  // session has ended by then.
  template <typename Next>
  auto InSession(const SessionPtr& session, Next next);
  // A callback for any thread, which ends a Write or a Read with its data.
  auto AnswerPiece(const SessionPtr& session, Id id, uint64_t bytes,
                   const PieceStaging::Buffer& staging);

  const Service& service_;
  Network& network_;
  DrainControl& drains_;
  const Log log_;
  std::map<PeerId, SessionPtr> sessions_;
  PieceStaging staging_{service_};
  // When to return the heap memory of clients that have gone to the system.
  Instant trim_at_ = internal::kNever;
  internal::WorkerPool trimmer_{"berth-trim", 1};

  Instant reported_at_ = {};
  bool has_changed_ = false;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_NODE_NODE_SERVER_H_
