#include "transfer/stager.h"

#include <algorithm>
#include <cstring>

#include "core/copy_check.h"
#include "core/profile_range.h"
#include "core/size.h"

namespace berth::internal {
namespace {

constexpr uint64_t kChunkBytes = StagingBuffers::kChunkBytes;
constexpr size_t kChunksKeptForUrgent = 2;

constexpr uint64_t kFewestChunks = 16;
constexpr uint64_t kLeastChunkBytes = 512 * kKiB;

// Copying this much takes less time than waking a worker to do it.
constexpr uint64_t kInlineBytes = 32 * kKiB;

// The copy kernel is fastest if source and destination are equal modulo this.
constexpr uint64_t kWordBytes = 16;

// Borrowed memory can be a mapped file, whose page faults would block an actor.
bool IsBorrowed(const OpNode* node) {
  return node->to->kind() == Block::Kind::kBorrowed ||
         node->from->kind() == Block::Kind::kBorrowed;
}

}  // namespace

Stager::Stager(StagingBuffers buffers, StreamSet& streams, TaskRunner& workers,
               std::function<void()> wake)
    : buffers_(std::move(buffers)),
      streams_(streams),
      workers_(workers),
      wake_(std::move(wake)) {
  for (size_t i = 0; i < buffers_.chunks(); ++i) {
    spare_.push_back(
        chunks_.emplace_back(std::make_unique<StagingChunk>()).get());
    spare_.back()->is_chunk = true;
  }
}

void Stager::Push(OpNode& node) {
  const Traffic traffic(node.op->kind, node.source_batcher);
  for (auto& [kind, queue] : queues_) {
    if (kind == traffic) return queue.Push(node);
  }
  queues_.emplace_front(traffic, JobQueue()).second.Push(node);
}

void Stager::Poll(Progress& progress) {
  for (size_t i = 0; i < with_workers_.size();) {
    StagingChunk& chunk = *with_workers_[i];
    if (chunk.with_worker.load(std::memory_order_acquire)) {
      ++i;
      continue;
    }
    with_workers_.erase(with_workers_.begin() + static_cast<ptrdiff_t>(i));
    EndStage(chunk, progress);
  }

  // Start chunks round-robin from the queues (one per op kind and source GPU).
  for (size_t passed = 0; passed < queues_.size();) {
    auto& [traffic, queue] = queues_.front();
    queues_.splice(queues_.end(), queues_, queues_.begin());
    passed = StartChunk(traffic, queue, progress) ? 0 : passed + 1;
  }
}

void Stager::OnBatcherFinished(Job& chunk, Progress& progress) {
  EndStage(static_cast<StagingChunk&>(chunk), progress);
}

bool Stager::StartChunk(Traffic traffic, JobQueue& queue, Progress& progress) {
  const size_t kept = queue.has_urgent() ? 0 : kChunksKeptForUrgent;
  if (queue.empty() || buffers_.free_chunks() <= kept) return false;
  StagingChunk& chunk = *spare_.back();
  spare_.pop_back();
  chunk.kind = traffic.first;
  chunk.source = traffic.second;
  chunk.memory = buffers_.Take();
  chunk.draining = false;
  Pack(queue.TakeTurn(), chunk);
  for (const Piece& piece : chunk.inbound)
    streams_.counters().staged_bytes.Add(piece.bytes);
  RunStage(chunk, progress);
  progress.moved = true;
  return true;
}

void Stager::Pack(IntrusiveList<Job>& jobs, StagingChunk& chunk) {
  // A medium copy is cut into smaller chunks, so that several threads share it.
  const uint64_t whole = static_cast<OpNode&>(jobs.front()).op->footprint.bytes;
  const uint64_t limit =
      whole <= kLeastChunkBytes
          ? kChunkBytes
          : std::clamp(whole / kFewestChunks, kLeastChunkBytes, kChunkBytes);
  chunk.urgent = jobs.front().urgent;
  uint64_t used = 0;
  while (!jobs.empty() && used + 2 * kWordBytes < limit &&
         chunk.nodes.size() < Batch::kMaxKernelPieces) {
    auto& node = static_cast<OpNode&>(jobs.front());
    const Piece& next = node.pieces.front();
    const uintptr_t on_device =
        AddressOf(chunk.kind == OpKind::kStagedUp ? next.to : next.from) +
        node.cut_bytes;
    used += (on_device - used) % kWordBytes;
    const Piece piece = node.Cut(limit - used);
    chunk.inbound.push_back({chunk.memory + used, piece.from, piece.bytes});
    chunk.outbound.push_back({piece.to, chunk.memory + used, piece.bytes});
    chunk.nodes.push_back(&node);
    chunk.transfers.push_back(node.part->transfer.get());
    used += piece.bytes;
    ++node.submissions_in_flight;
    if (node.pieces.empty()) jobs.pop_front();
  }
  chunk.bytes = used;
}

void Stager::RunStage(StagingChunk& chunk, Progress& progress) {
  const OpKind host_kind =
      chunk.draining ? OpKind::kStagedDown : OpKind::kStagedUp;
  if (chunk.kind != host_kind) {
    chunk.pieces = chunk.draining ? chunk.outbound : chunk.inbound;
    chunk.cut_bytes = 0;
    if (chunk.kind == OpKind::kBounce && !chunk.draining) {
      return chunk.source->Push(chunk);
    }
    const Direction way = chunk.draining ? Direction::kUp : Direction::kDown;
    return streams_.For(way, chunk.urgent, chunk.bytes).Push(chunk);
  }
  if (chunk.bytes <= kInlineBytes &&
      std::none_of(chunk.nodes.begin(), chunk.nodes.end(), IsBorrowed)) {
    CopyOnHost(chunk);
    return EndStage(chunk, progress);
  }
  chunk.with_worker.store(true, std::memory_order_relaxed);
  with_workers_.push_back(&chunk);
  // Once `with_worker` is clear the stager may be destroyed, so copy `wake_`.
  Task task = [&chunk, wake = wake_] {
    CopyOnHost(chunk);
    chunk.with_worker.store(false, std::memory_order_release);
    wake();
  };
  // Only small chunks jump the queue, or urgent copies could starve the rest.
  if (chunk.urgent && chunk.bytes < kLeastChunkBytes) {
    workers_.PostFirst(std::move(task));
  } else {
    workers_.Post(std::move(task));
  }
}

void Stager::EndStage(StagingChunk& chunk, Progress& progress) {
  progress.moved = true;
  if (!chunk.draining && chunk.status.ok()) {
    chunk.draining = true;
    return RunStage(chunk, progress);
  }
  for (OpNode* node : chunk.nodes) {
    if (node->EndSubmission(chunk.status)) progress.finished.push_back(node);
  }
  chunk.inbound.clear();
  chunk.outbound.clear();
  chunk.nodes.clear();
  chunk.transfers.clear();
  chunk.status = absl::OkStatus();
  buffers_.Give(chunk.memory);
  spare_.push_back(&chunk);
}

void Stager::CopyOnHost(const StagingChunk& chunk) {
  const ProfileRange range("stage", chunk.bytes);
  const std::vector<Piece>& pieces =
      chunk.draining ? chunk.outbound : chunk.inbound;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Piece& piece = pieces[i];
    if (chunk.transfers[i]->BeginHostAccess()) {
      std::memcpy(piece.to, piece.from, piece.bytes);
      chunk.transfers[i]->EndHostAccess();
    } else if (!chunk.draining) {
      // The copy was abandoned. Do not upload the last request's stale bytes.
      std::memset(piece.to, 0, piece.bytes);
    }
  }
}

}  // namespace berth::internal
