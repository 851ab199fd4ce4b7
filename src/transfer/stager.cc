#include "transfer/stager.h"

#include <algorithm>
#include <cstring>

#include "core/copy_check.h"
#include "core/file_block.h"
#include "core/profile_range.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

constexpr uint64_t kChunkBytes = StagingBuffers::kChunkBytes;
constexpr size_t kChunksKeptForUrgent = 2;
// Files never use these chunks, so that a slow disk cannot stop other copies.
constexpr size_t kChunksKeptForMemory = 2;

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

// Copies `pieces`, which are part of `node`, on the calling thread. `scratch`
// is at least as large as any piece.
absl::Status CopyPieces(const OpNode& node, std::span<const Piece> pieces,
                        std::byte* scratch) {
  const FileBlock* const to = FileBlock::Of(*node.to);
  const FileBlock* const from = FileBlock::Of(*node.from);
  if (to == nullptr && from != nullptr) return from->Read(pieces);
  if (to != nullptr && from == nullptr) return to->Write(pieces);
  for (const Piece& piece : pieces) {
    if (to == nullptr) {
      std::memcpy(piece.to, piece.from, piece.bytes);
      continue;
    }
    BERTH_RETURN_IF_ERROR(from->Read({{{scratch, piece.from, piece.bytes}}}));
    BERTH_RETURN_IF_ERROR(to->Write({{{piece.to, scratch, piece.bytes}}}));
  }
  return absl::OkStatus();
}

}  // namespace

Stager::Stager(StagingBuffers buffers, StreamSet& streams, TaskRunner& workers,
               TaskRunner& file_workers, std::function<void()> wake)
    : buffers_(std::move(buffers)),
      streams_(streams),
      workers_(workers),
      file_workers_(file_workers),
      wake_(std::move(wake)) {
  for (size_t i = 0; i < buffers_.chunks(); ++i) {
    spare_.push_back(
        chunks_.emplace_back(std::make_unique<StagingChunk>()).get());
    spare_.back()->is_chunk = true;
  }
}

void Stager::Push(OpNode& node) {
  const Traffic traffic{node.op->kind, node.source_batcher,
                        FileBlock::Of(*node.to) != nullptr ||
                            FileBlock::Of(*node.from) != nullptr};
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

  // Start chunks round-robin from the queues (one for each kind of Traffic).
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
  if (traffic.has_file) {
    if (file_chunks_ + kChunksKeptForMemory + kept >= chunks_.size())
      return false;
    ++file_chunks_;
  }
  StagingChunk& chunk = *spare_.back();
  spare_.pop_back();
  chunk.traffic = traffic;
  chunk.memory = buffers_.Take();
  chunk.draining = false;
  Pack(queue.TakeTurn(), chunk);
  CountBytes(chunk);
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
  const OpKind kind = chunk.traffic.kind;
  uint64_t used = 0;
  while (!jobs.empty() && used + 2 * kWordBytes < limit &&
         chunk.nodes.size() < Batch::kMaxKernelPieces) {
    auto& node = static_cast<OpNode&>(jobs.front());
    const Piece& next = node.pieces.front();
    const uintptr_t on_device =
        AddressOf(kind == OpKind::kStagedUp ? next.to : next.from) +
        node.cut_bytes;
    used += (on_device - used) % kWordBytes;
    const Piece piece = node.Cut(limit - used);
    if (kind == OpKind::kOnHost) {
      chunk.inbound.push_back(piece);
    } else {
      chunk.inbound.push_back({chunk.memory + used, piece.from, piece.bytes});
      chunk.outbound.push_back({piece.to, chunk.memory + used, piece.bytes});
    }
    chunk.nodes.push_back(&node);
    chunk.transfers.push_back(&node.part->transfer->whole());
    used += piece.bytes;
    ++node.submissions_in_flight;
    if (node.pieces.empty()) jobs.pop_front();
  }
  chunk.bytes = used;
  // Let the stream merge the adjacent pieces of one copy, such as its rows.
  const OpNode& first = *chunk.nodes.front();
  const bool may_merge = chunk.nodes.size() > 1 && &first == chunk.nodes.back();
  chunk.to = may_merge ? first.to : nullptr;
  chunk.from = may_merge ? first.from : nullptr;
}

void Stager::CountBytes(const StagingChunk& chunk) const {
  EngineCounters& counters = streams_.counters();
  for (size_t i = 0; i < chunk.nodes.size(); ++i) {
    const uint64_t bytes = chunk.inbound[i].bytes;
    if (!chunk.outbound.empty()) counters.staged_bytes.Add(bytes);
    if (!chunk.traffic.has_file) continue;
    if (FileBlock::Of(*chunk.nodes[i]->from) != nullptr)
      counters.file_read_bytes.Add(bytes);
    if (FileBlock::Of(*chunk.nodes[i]->to) != nullptr)
      counters.file_written_bytes.Add(bytes);
  }
}

void Stager::RunStage(StagingChunk& chunk, Progress& progress) {
  const OpKind host_kind =
      chunk.draining ? OpKind::kStagedDown : OpKind::kStagedUp;
  const auto [kind, source, has_file] = chunk.traffic;
  if (kind != host_kind && kind != OpKind::kOnHost) {
    chunk.pieces = chunk.draining ? chunk.outbound : chunk.inbound;
    chunk.cut_bytes = 0;
    if (kind == OpKind::kBounce && !chunk.draining) return source->Push(chunk);
    const Direction way = chunk.draining ? Direction::kUp : Direction::kDown;
    return streams_.For(way, chunk.urgent, chunk.bytes).Push(chunk);
  }
  if (!has_file && chunk.bytes <= kInlineBytes &&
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
  TaskRunner& workers = has_file ? file_workers_ : workers_;
  // Only small chunks jump the queue, or urgent copies could starve the rest.
  if (chunk.urgent && chunk.bytes < kLeastChunkBytes) {
    workers.PostFirst(std::move(task));
  } else {
    workers.Post(std::move(task));
  }
}

void Stager::EndStage(StagingChunk& chunk, Progress& progress) {
  progress.moved = true;
  if (!chunk.draining && chunk.status.ok() && !chunk.outbound.empty()) {
    chunk.draining = true;
    return RunStage(chunk, progress);
  }
  for (OpNode* node : chunk.nodes) {
    // A file's error fails its own request alone. Skip the rest of that one.
    if (node->is_linked() && node->part->transfer->whole().failed()) {
      node->pieces = {};
      node->unlink();
    }
    if (node->EndSubmission(chunk.status)) progress.finished.push_back(node);
  }
  if (chunk.traffic.has_file) --file_chunks_;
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
  const std::span<const Piece> all =
      chunk.draining ? chunk.outbound : chunk.inbound;
  // Takes each copy's pieces together, so that a file can combine them.
  for (size_t begin = 0, end = 0; begin < all.size(); begin = end) {
    while (end < all.size() && chunk.nodes[end] == chunk.nodes[begin]) ++end;
    const std::span<const Piece> pieces = all.subspan(begin, end - begin);
    Transfer& transfer = *chunk.transfers[begin];
    if (transfer.BeginHostAccess()) {
      const absl::Status copied =
          CopyPieces(*chunk.nodes[begin], pieces, chunk.memory);
      transfer.EndHostAccess();
      if (copied.ok()) continue;
      transfer.Fail(copied);
    }
    if (chunk.traffic.kind != OpKind::kStagedUp) continue;
    // The copy failed or was abandoned. Do not upload another's stale bytes.
    for (const Piece& piece : pieces) std::memset(piece.to, 0, piece.bytes);
  }
}

}  // namespace berth::internal
