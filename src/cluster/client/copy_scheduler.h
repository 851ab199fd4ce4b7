#ifndef BERTH_CLUSTER_CLIENT_COPY_SCHEDULER_H_
#define BERTH_CLUSTER_CLIENT_COPY_SCHEDULER_H_

#include <cstdint>
#include <deque>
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

// Carries out a client's copies, a few pieces at a time. For the network thread
// only.
//
// A node's service keeps the pieces that it is sent in order. So a copy need
// not wait for earlier ones on its buffers to finish, only to have been sent.
// Host memory is different: an upload reads it until its last piece is sent,
// and a download writes it until its last piece has come back.
class CopyScheduler {
 public:
  // What may be under way on one route. It covers a round trip of 3 ms at
  // 10 Gb/s, and is all that a small request can find ahead of it.
  static constexpr uint64_t kWindowBytes = 4 * kPieceBytes;
  static constexpr int kWindowPieces = 256;

  // Both must outlive it. `releaser` drops host memory where that can be slow
  // or run the application's code.
  CopyScheduler(Network& network, internal::TaskRunner& releaser)
      : network_(network), releaser_(releaser) {}

  void Start(Ticket ticket, CopyOrder order);
  void Cancel(Ticket ticket);
  // False for a message that makes no sense.
  bool OnDone(PeerId peer, const wire::Done& done, std::string data);
  void OnLost(const Link& link);
  Instant Advance(Instant now);

  // A copy from before `ticket` that holds a buffer with no handle left, on
  // a device that `matters`.
  std::optional<Ticket> FindLeaver(
      Ticket ticket, absl::FunctionRef<bool(int device)> matters) const;
  // Posts `task` when that copy has let go of its buffers.
  void After(Ticket copy, internal::Task task) {
    copies_.at(copy).afterwards.push_back(std::move(task));
  }
  // How many copies have.
  uint64_t ended() const { return ended_; }

 private:
  // From one peer to another, where 0 is this host. Each has its own window, so
  // a node that stops holds up no copy but its own.
  using Route = std::pair<PeerId, PeerId>;

  struct NodeQueue {
    // Copies that may send, in turn.
    std::deque<Ticket> urgent;
    std::deque<Ticket> normal;
    uint64_t bytes = 0;
    int pieces = 0;
  };

  struct Copy : CopyOrder {
    Route route() const { return {from.peer(), to.peer()}; }

    // Bytes whose pieces were begun, were sent to their last node, and are
    // done.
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
    // Whose answer it waits for, and whether that brings data.
    PeerId peer;
    bool is_read;
  };

  void MakeReadyIfFirst(Ticket ticket);
  void TakeTurn(Ticket ticket, const Copy& copy);
  void LeaveQueues(Ticket ticket, const Copy& copy);
  void LeaveHostMemory(Ticket ticket);
  void Pump(Route route);
  void Begin(Ticket ticket, Copy& copy, NodeQueue& node_queue);
  void Write(Piece piece, Copy& copy, std::string data);
  void NoteSent(Ticket ticket, Copy& copy, uint64_t bytes);
  Id Track(const Piece& piece);
  void Retire(const Piece& piece);
  void Finish(Ticket ticket, absl::Status status);

  Network& network_;
  internal::TaskRunner& releaser_;
  std::map<Ticket, Copy> copies_;
  // For each remote buffer, its copies that are not all sent.
  absl::flat_hash_map<const RemoteBlock*, absl::btree_set<Ticket>> unsent_;
  HostConflicts host_conflicts_;
  std::map<Route, NodeQueue> node_queues_;
  // Lanes that may be able to send.
  std::set<Route> stirred_;
  absl::flat_hash_map<Id, Piece> pieces_;
  std::set<std::pair<Instant, Ticket>> deadlines_;
  Id last_piece_ = 0;
  uint64_t ended_ = 0;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_COPY_SCHEDULER_H_
