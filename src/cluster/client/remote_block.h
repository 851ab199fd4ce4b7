#ifndef BERTH_CLUSTER_CLIENT_REMOTE_BLOCK_H_
#define BERTH_CLUSTER_CLIENT_REMOTE_BLOCK_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "berth/internal/view.h"
#include "cluster/transport/network.h"
#include "cluster/transport/protocol.h"
#include "cluster/transport/task_queue.h"
#include "core/block.h"
#include "core/inherited_options.h"
#include "core/size.h"
#include "memory/tenant.h"

namespace berth::cluster {

// A client's session with one node. Reconnecting starts a new session.
struct NodeSession {
  PeerId peer = 0;
  // The ClusterLedger's number for the node.
  int node = 0;
  // DataLoss once the session has ended. For the network thread only.
  absl::Status loss = {};
};

// The shared state behind RemoteRefs. The last release frees the node's buffer.
class RemoteBlock final : public internal::Block {
 public:
  // What a migration keeps of the options that a buffer was allocated with.
  struct Inherited {
    bool operator==(const Inherited&) const = default;

    internal::InheritedOptions options = {};
    std::string tenant = {};
    std::string label = {};
  };

  struct Buffer {
    std::shared_ptr<const NodeSession> session;
    Id id = 0;
    // The ClusterLedger's number for the device.
    int device = 0;
    uint64_t bytes = 0;
    // Counts the bytes against the waiting requests that this buffer overtook.
    internal::Charge charge = {};
    // Null if the buffer was allocated with the default of each.
    std::shared_ptr<const Inherited> inherited = nullptr;
  };

  // Frees released buffers, on the network thread.
  class Owner {
   public:
    virtual ~Owner() = default;
    virtual void Free(Buffer buffer) = 0;
  };

  // Returns a view that owns `buffer`. `owner` must live until `tasks` closes.
  static internal::View Make(Buffer buffer, Owner& owner,
                             std::shared_ptr<TaskQueue> tasks) {
    const uint64_t bytes = buffer.bytes;
    return {new RemoteBlock(std::move(buffer), owner, std::move(tasks)),
            reinterpret_cast<std::byte*>(kBase), bytes};
  }

  // Null unless `view` is remote.
  static const RemoteBlock* Of(const internal::View& view) {
    return dynamic_cast<const RemoteBlock*>(view.block());
  }

  Id id() const { return buffer_.id; }
  const Inherited* inherited() const { return buffer_.inherited.get(); }
  const NodeSession& session() const { return *buffer_.session; }
  bool BelongsTo(const TaskQueue& tasks) const {
    return tasks_.get() == &tasks;
  }
  // The buffer id and offset at which `view`, a view of this block, starts.
  BufferPosition PositionOf(const internal::View& view) const {
    return {buffer_.id, reinterpret_cast<uintptr_t>(view.data()) - kBase};
  }
  // Whether the last handle is gone, and only requests keep the block alive.
  bool is_dropped() const { return !in_use(); }

 private:
  // A View needs a pointer, but remote memory has no local address. Views use
  // this fake base, aligned for any type, so `data() - kBase` is the offset in
  // the buffer.
  static constexpr uintptr_t kBase = internal::kGiB;

  RemoteBlock(Buffer buffer, Owner& owner, std::shared_ptr<TaskQueue> tasks)
      : Block({.kind = Kind::kDevice, .device = buffer.device}),
        buffer_(std::move(buffer)),
        owner_(owner),
        tasks_(std::move(tasks)) {}

  void OnReleased() override {
    tasks_->Post([owner = &owner_, buffer = std::move(buffer_)]() mutable {
      owner->Free(std::move(buffer));
    });
    delete this;
  }

  Buffer buffer_;
  Owner& owner_;
  const std::shared_ptr<TaskQueue> tasks_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_REMOTE_BLOCK_H_
