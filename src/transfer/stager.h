#ifndef BERTH_TRANSFER_STAGER_H_
#define BERTH_TRANSFER_STAGER_H_

#include <atomic>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "core/worker_pool.h"
#include "host/staging_buffers.h"
#include "transfer/job.h"
#include "transfer/op_node.h"
#include "transfer/stream_set.h"

namespace berth::internal {

// Copies through pinned staging chunks when the hardware cannot reach the
// memory directly. A chunk carries part of one large copy, or many small
// copies. Each chunk is filled and then drained, by memcpy or by a stream, and
// the fills of some chunks overlap the drains of others. Not thread-safe.
class Stager {
 public:
  // `wake` is called, on a worker, when Poll has something to do.
  Stager(StagingBuffers buffers, StreamSet& streams, TaskRunner& workers,
         std::function<void()> wake);

  // Queues a kStagedUp, kStagedDown or kBounce node.
  void Push(OpNode& node);

  // Both methods append the nodes that have finished to `progress.finished`.
  void Poll(Progress& progress);
  void OnBatcherFinished(Job& chunk, Progress& progress);

 private:
  struct StagingChunk : Job {
    OpKind kind = OpKind::kStagedUp;
    StreamBatcher* source = nullptr;
    std::byte* memory = nullptr;
    uint64_t bytes = 0;
    // For each piece: the copy into the chunk, the copy out, and the OpNode.
    std::vector<Piece> inbound;
    std::vector<Piece> outbound;
    std::vector<OpNode*> nodes;
    std::vector<Transfer*> transfers;
    bool draining = false;
    // Set while a worker has the chunk. The worker clears it.
    std::atomic<bool> with_worker = false;
  };
  using Traffic = std::pair<OpKind, StreamBatcher*>;

  bool StartChunk(Traffic traffic, JobQueue& queue, Progress& progress);
  static void Pack(IntrusiveList<Job>& jobs, StagingChunk& chunk);
  void RunStage(StagingChunk& chunk, Progress& progress);
  void EndStage(StagingChunk& chunk, Progress& progress);
  static void CopyOnHost(const StagingChunk& chunk);

  StagingBuffers buffers_;
  StreamSet& streams_;
  TaskRunner& workers_;
  const std::function<void()> wake_;
  // Round-robin: the next queue to serve is first. There are only a few.
  std::list<std::pair<Traffic, JobQueue>> queues_;
  std::vector<std::unique_ptr<StagingChunk>> chunks_;
  std::vector<StagingChunk*> spare_;
  std::vector<StagingChunk*> with_workers_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_STAGER_H_
