#ifndef BERTH_CLUSTER_NODE_NODE_SERVER_H_
#define BERTH_CLUSTER_NODE_NODE_SERVER_H_

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "berth/service.h"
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

  // `service` and `network` must outlive the server. `loads` is by device.
  NodeServer(const Service& service, Network& network,
             std::vector<DeviceLoad> loads, Log log);

  // Reports the loads soon, as when a device's health has changed.
  void NoteChange() { has_changed_ = true; }

  // Refuses every later Resume. Any thread may call this.
  void BeginStopping() {
    const std::lock_guard lock(stopping_mutex_);
    is_stopping_ = true;
  }

  void OnMessage(PeerId peer, Message message) override;
  void OnLost(PeerId peer, const absl::Status& why) override;
  void OnRefused(const absl::Status& why) override;
  void OnRevocationListRead() override { log_("read the revocation list"); }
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
  // The devices that a Drain or Resume is for, if `session` is an operator's.
  absl::StatusOr<std::vector<int>> DevicesToOperate(const Session& session,
                                                    int device,
                                                    const char* verb);
  // Allocates, and if that finds no room, once more after `settling` have
  // finished their zeroing.
  void Allocate(const SessionPtr& session, wire::Allocate request,
                std::vector<int> settling);
  // The devices on which a freed buffer may still be held by its zeroing. A
  // client has no way to wait for that, so its requests must.
  std::vector<int> SettlingDevices();
  // An upper bound on the bytes of those buffers, for each device.
  std::vector<uint64_t> SettlingBytes();
  // Runs `next` on the network thread once `devices` have finished their
  // copies.
  void AfterSettling(const std::vector<int>& devices, const SessionPtr& session,
                     absl::AnyInvocable<void(const SessionPtr&)> next);
  void SendStats(const SessionPtr& session, Id id);
  void TrimHeapIfDue(Instant now);
  absl::Status Check(const Session& session,
                     const wire::Allocate& request) const;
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
  // A callback for any thread, which ends a Write or a Read with its data.
  auto AnswerPiece(const SessionPtr& session, Id id, uint64_t bytes,
                   const PieceStaging::Buffer& staging);

  const Service& service_;
  Network& network_;
  const Log log_;
  std::map<PeerId, SessionPtr> sessions_;
  PieceStaging staging_{service_};
  // By device, the sizes of the latest buffers that were freed during a
  // zeroing.
  std::map<int, std::deque<uint64_t>> freed_while_zeroing_;
  std::mutex stopping_mutex_;
  bool is_stopping_ = false;
  // When to return the heap memory of clients that have gone to the system.
  Instant trim_at_ = internal::kNever;
  internal::WorkerPool trimmer_{"berth-trim", 1};

  // The devices' loads at the last Sample.
  std::vector<DeviceLoad> loads_;
  Instant sampled_at_ = {};
  // To run once the clients have been sent the next Sample's loads.
  std::vector<internal::Task> after_report_;
  bool is_sampling_ = false;
  bool has_changed_ = false;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_NODE_NODE_SERVER_H_
