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

// Moves what the hardware cannot reach through pinned chunks. A chunk's load, a
// chunk, is part of one large copy or many small ones. It is filled and then
// drained, each by a worker's memcpy or by a stream batcher; with many chunks
// under way, the two overlap. Not thread-safe.
class Stager {
 public:
  // `wake` is called, on a worker, when Poll has something to do.
  Stager(StagingBuffers reserve, StreamSet& streams, TaskRunner& workers,
         std::function<void()> wake);

  // Queues a kStagedUp, kStagedDown or kBounce node.
  void Push(OpNode& node);

  // Both add the nodes that are over to `progress`.
  void Poll(Progress& progress);
  void OnBatcherFinished(Job& chunk, Progress& progress);

 private:
  struct StagingChunk : Job {
    OpKind work = OpKind::kStagedUp;
    StreamBatcher* source = nullptr;
    std::byte* memory = nullptr;
    uint64_t bytes = 0;
    // Into the chunk, out of it, and whose each is.
    std::vector<Piece> inbound;
    std::vector<Piece> outbound;
    std::vector<OpNode*> nodes;
    std::vector<Transfer*> transfers;
    bool draining = false;
    // Cleared by the worker.
    std::atomic<bool> with_worker = false;
  };
  using Traffic = std::pair<OpKind, StreamBatcher*>;

  bool StartChunk(Traffic traffic, JobQueue& queue, Progress& progress);
  static void Pack(IntrusiveList<Job>& jobs, StagingChunk& chunk);
  void RunStage(StagingChunk& chunk, Progress& progress);
  void EndStage(StagingChunk& chunk, Progress& progress);
  static void CopyOnHost(const StagingChunk& chunk);

  StagingBuffers reserve_;
  StreamSet& streams_;
  TaskRunner& workers_;
  const std::function<void()> wake_;
  // The one whose turn is next comes first. There are few.
  std::list<std::pair<Traffic, JobQueue>> queues_;
  std::vector<std::unique_ptr<StagingChunk>> chunks_;
  std::vector<StagingChunk*> spare_;
  std::vector<StagingChunk*> with_workers_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_STAGER_H_
