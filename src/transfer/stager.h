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
// copies. Each chunk is filled and then drained, by the host or by a stream,
// and the fills of some chunks overlap the drains of others. A kOnHost copy
// has only the first stage, which bypasses the chunk's memory. Not thread-safe.
class Stager {
 public:
  // `file_workers` are separate from `workers`, so that a slow disk delays no
  // memcpy. `wake` is called, on a worker, when Poll has something to do.
  Stager(StagingBuffers buffers, StreamSet& streams, TaskRunner& workers,
         TaskRunner& file_workers, std::function<void()> wake);

  // Queues a kStagedUp, kStagedDown, kBounce or kOnHost node.
  void Push(OpNode& node);

  // Both methods append the nodes that have finished to `progress.finished`.
  void Poll(Progress& progress);
  void OnBatcherFinished(Job& chunk, Progress& progress);

 private:
  // What the copies that can share a chunk have in common.
  struct Traffic {
    OpKind kind = OpKind::kStagedUp;
    // For kBounce: the stream that downloads the source.
    StreamBatcher* source = nullptr;
    bool has_file = false;

    bool operator==(const Traffic&) const = default;
  };
  struct StagingChunk : Job {
    Traffic traffic;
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

  bool StartChunk(Traffic traffic, JobQueue& queue, Progress& progress);
  static void Pack(IntrusiveList<Job>& jobs, StagingChunk& chunk);
  void CountBytes(const StagingChunk& chunk) const;
  void RunStage(StagingChunk& chunk, Progress& progress);
  void EndStage(StagingChunk& chunk, Progress& progress);
  static void CopyOnHost(const StagingChunk& chunk);

  StagingBuffers buffers_;
  StreamSet& streams_;
  TaskRunner& workers_;
  TaskRunner& file_workers_;
  const std::function<void()> wake_;
  // Round-robin: the next queue to serve is first. There are only a few.
  std::list<std::pair<Traffic, JobQueue>> queues_;
  std::vector<std::unique_ptr<StagingChunk>> chunks_;
  std::vector<StagingChunk*> spare_;
  std::vector<StagingChunk*> with_workers_;
  // How many of the chunks in use are for files.
  size_t file_chunks_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_STAGER_H_
