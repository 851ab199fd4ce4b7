#ifndef BERTH_CLUSTER_CLIENT_COPY_SCHEDULER_H_
#define BERTH_CLUSTER_CLIENT_COPY_SCHEDULER_H_

#include <cstdint>
#include <deque>
#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "cluster/client/host_conflicts.h"
#include "cluster/client/remote_block.h"
#include "cluster/client/requests.h"
#include "cluster/transport/network.h"
#include "core/worker_pool.h"

namespace berth::cluster {

// Runs a client's copies by splitting them into pieces, with a bounded window
// of pieces in flight on each route. For the network thread only.
//
// A node's service runs pieces in the order that they arrive. So a copy waits
// only until earlier copies on its remote buffers have been sent, not finished.
// Host memory is different: an upload reads it until its last piece is sent,
// and a download writes it until its last piece has come back.
class CopyScheduler {
 public:
  // Limits on what is in flight between one source and destination. They cover
  // a 3 ms round trip at 10 Gb/s, and bound the data ahead of a small request.
  static constexpr uint64_t kWindowBytes = 4 * kPieceBytes;
  static constexpr int kWindowPieces = 256;

  // The arguments must outlive this object. `releaser` drops a host buffer when
  // doing so could be slow or run the application's code.
  CopyScheduler(Network& network, internal::TaskRunner& releaser)
      : network_(network), releaser_(releaser) {}

  void Start(Ticket ticket, RemoteCopyRequest request);
  void Cancel(Ticket ticket);
  // Makes later copies on `block` wait for the copy with `ticket`, which has
  // yet to be started. Follow it with Start or Unreserve.
  void Reserve(Ticket ticket, const RemoteBlock* block) {
    unsent_[block].insert(ticket);
  }
  void Unreserve(Ticket ticket, const RemoteBlock* block) {
    LeaveQueues(ticket, {block});
  }
  // Returns false if the reply is malformed.
  bool OnDone(PeerId peer, const wire::Done& done, std::string data);
  void OnLost(const NodeSession& session);
  Instant Advance(Instant now);

  // Finds a copy from before `ticket` that holds a buffer with no handles left,
  // on a device for which `matters` is true.
  std::optional<Ticket> FindCopyOfDroppedBuffer(
      Ticket ticket, absl::FunctionRef<bool(int device)> matters) const;
  // Posts `task` once `copy` has ended and released its buffers.
  void After(Ticket copy, internal::Task task) {
    copies_.at(copy).afterwards.push_back(std::move(task));
  }
  // The number of copies that have ended.
  uint64_t ended() const { return ended_; }

 private:
  // A source and a destination peer, where 0 is this host. Each route has its
  // own window, so a frozen node stalls only the routes that include it.
  using Route = std::pair<PeerId, PeerId>;

  struct RouteQueue {
    // Copies that are ready to send a piece, served round-robin.
    std::deque<Ticket> urgent;
    std::deque<Ticket> normal;
    uint64_t bytes = 0;
    int pieces = 0;
  };

  struct ScheduledCopy : RemoteCopyRequest {
    Route route() const { return {from.peer(), to.peer()}; }

    // Bytes started, bytes sent to the last node involved, and bytes completed.
    uint64_t begun = 0;
    uint64_t sent = 0;
    uint64_t done = 0;
    bool is_ready = false;
    std::vector<internal::Task> afterwards = {};
  };

  struct Piece {
    Ticket ticket;
    Route route;
    uint64_t offset;
    uint64_t bytes;
    // The node whose reply is awaited, and whether that reply carries data.
    PeerId peer;
    bool is_read;
  };

  void MakeReadyIfFirst(Ticket ticket);
  void TakeTurn(Ticket ticket, const ScheduledCopy& copy);
  void LeaveQueues(Ticket ticket,
                   std::initializer_list<const RemoteBlock*> blocks);
  void LeaveHostMemory(Ticket ticket);
  void Pump(Route route);
  void Begin(Ticket ticket, ScheduledCopy& copy, RouteQueue& queue);
  void Write(Piece piece, ScheduledCopy& copy, std::string data);
  void NoteSent(Ticket ticket, ScheduledCopy& copy, uint64_t bytes);
  Id Track(const Piece& piece);
  void Retire(const Piece& piece);
  void Finish(Ticket ticket, absl::Status status);

  Network& network_;
  internal::TaskRunner& releaser_;
  std::map<Ticket, ScheduledCopy> copies_;
  // For each remote buffer, the copies on it that have pieces left to send.
  absl::flat_hash_map<const RemoteBlock*, absl::btree_set<Ticket>> unsent_;
  HostConflicts host_conflicts_;
  std::map<Route, RouteQueue> route_queues_;
  // Routes that may have room for more pieces. Advance sends the pieces.
  std::set<Route> routes_to_pump_;
  absl::flat_hash_map<Id, Piece> pieces_;
  std::set<std::pair<Instant, Ticket>> deadlines_;
  Id last_piece_ = 0;
  uint64_t ended_ = 0;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_COPY_SCHEDULER_H_
