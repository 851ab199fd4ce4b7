#include "transfer/copy_engine.h"

#include <algorithm>
#include <chrono>

#include "absl/strings/str_format.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

// How long submitted work may run past its deadline (ample for a healthy
// device). Then the request is answered anyway, but its buffers stay allocated.
constexpr std::chrono::milliseconds kGrace(10);
constexpr std::chrono::milliseconds kHostAccessRetry(1);

// The status for an op that is dropped because its transfer has already failed.
absl::Status AlreadyFailed() {
  return absl::AbortedError("another part of the request failed");
}

}  // namespace

absl::Status DeviceFailed(int device, const absl::Status& cause) {
  return absl::DataLossError(
      absl::StrFormat("device %d has failed: %s", device, cause.message()));
}

absl::StatusOr<std::unique_ptr<CopyEngine>> CopyEngine::Create(Setup setup) {
  auto engine = std::make_unique<CopyEngine>(std::move(setup));
  const Setup& own = engine->setup_;
  BERTH_RETURN_IF_ERROR(engine->streams_.Open());
  BERTH_ASSIGN_OR_RETURN(
      StagingBuffers buffers,
      StagingBuffers::Create(*own.processors[own.device]->pinned_memory(),
                             own.staging_threads));
  engine->stager_.emplace(std::move(buffers), engine->streams_, *own.staging,
                          *own.files, own.wake);
  return engine;
}

CopyEngine::CopyEngine(Setup setup)
    : setup_(std::move(setup)),
      streams_(*setup_.processors[setup_.device], *setup_.counters,
               setup_.wake),
      graph_([this](OpNode& node, bool blocked) {
        OnBlockedChanged(node, blocked);
      }) {}

// Only kHoldBackLater ops can be left: the message that ends such an op can
// arrive after the transfer's reply.
CopyEngine::~CopyEngine() {
  parts_.clear_and_dispose([](DevicePart* part) { part->transfer = {}; });
}

void CopyEngine::Admit(RefPtr<Transfer> transfer) {
  DevicePart& part = transfer->PartOf(setup_.device);
  part.serial = ++last_serial_;
  // After Abandon, expire at once, even if the copy waits for another device.
  const Instant deadline = abandoned_.ok() ? transfer->deadline : kAtOnce;
  if (deadline != kNever) SetAlarm(part, deadline);
  // Check the `after` fence at once: it may have completed while the transfer
  // was queued, and an allocation may await the buffers. Poll handles errors.
  if (transfer->after != nullptr && !part.only_waits &&
      !HasPassed(*transfer->after).value_or(false)) {
    part.waits_for_application = true;
    fence_waits_.Add(transfer, transfer->after->position());
  }
  bytes_in_flight_ += part.bytes;
  part.transfer = std::move(transfer);
  parts_.push_back(part);

  for (CopyOp& op : part.transfer->ops) {
    if (op.device == setup_.device) AddNode(part, op);
  }
  if (!failure_.ok() && !part.only_waits) return Stop(part, failure_);
  if (!abandoned_.ok()) Stop(part, abandoned_);
}

void CopyEngine::OnSignal(Transfer& transfer, uint32_t op, OpState state) {
  CopyOp& successor = transfer.ops[op];
  OpNode* const node = successor.node;
  if (state == OpState::kCopied) {
    node->submissions_in_flight = 0;
    return EndNode(*node);
  }
  if (state != OpState::kDone) {
    const bool blocked = state == OpState::kBlocked;
    blocked ? ++successor.blocked_signals : --successor.blocked_signals;
    if (node != nullptr) graph_.CountBlocked(*node, blocked);
    return;
  }
  // A signal can arrive before the transfer is admitted, so `node` may be null.
  if (--successor.pending_signals != 0 || node == nullptr) return;
  graph_.ResolveDependency(*node);
  if (!transfer.failed()) return;
  StopWaitingForApplication(*node->part);
  Drop(*node, AlreadyFailed());
}

void CopyEngine::Cancel(Transfer& transfer) {
  Stop(transfer.PartOf(setup_.device),
       absl::CancelledError("the copy was cancelled"));
}

void CopyEngine::AddSyncPoint(uint64_t ticket, SyncDone done) {
  sync_points_.push_back({ticket, std::move(done)});
}

void CopyEngine::Fail(const absl::Status& why) {
  if (!failure_.ok()) return;
  failure_ = DeviceFailed(setup_.device, why);
  setup_.failed(why);
  // Stop can unlink the part that it is given, but no other.
  for (auto next = parts_.begin(); next != parts_.end();) {
    DevicePart& part = *next++;
    if (!part.only_waits) Stop(part, failure_);
  }
}

void CopyEngine::FailAfterThisPoll(const absl::Status& why) {
  if (!failure_.ok()) return;
  pending_failure_.Update(why);
  for (DevicePart& part : parts_) {
    if (!part.only_waits) part.transfer->Fail(DeviceFailed(setup_.device, why));
  }
}

void CopyEngine::Abandon(const absl::Status& why, Instant now) {
  abandoned_ = why;
  for (DevicePart& part : parts_) SetAlarm(part, std::min(part.alarm, now));
}

bool CopyEngine::Poll(Instant now) {
  now_ = now;
  progress_.moved =
      fence_waits_.Poll(now, [this](const RefPtr<Transfer>& transfer) {
        return CheckFence(*transfer);
      });
  ExpireDeadlines(now);
  streams_.Retire(now, progress_, setup_.peer_failed);
  if (!streams_.failure().ok()) Fail(streams_.failure());
  // Submitting a node can make its successors ready.
  do {
    ProcessProgress();
    streams_.Submit(now, progress_);
  } while (!progress_.submitted.empty());
  if (!pending_failure_.ok()) [[unlikely]]
    Fail(pending_failure_);
  CompleteSyncPoints();
  return progress_.moved;
}

void CopyEngine::PollApplicationStreams() {
  fence_waits_.PollAll([this](const RefPtr<Transfer>& transfer) {
    return CheckFence(*transfer);
  });
}

std::optional<std::vector<StreamView>> CopyEngine::StreamsOf(
    const Transfer& transfer) const {
  std::vector<StreamView> streams;
  for (const CopyOp& op : transfer.ops) {
    if (op.device != setup_.device || op.ended || CopiesNothing(op.kind))
      continue;
    if (op.node == nullptr || !op.node->submitted) return std::nullopt;
    const std::optional<StreamView> stream = op.node->batcher->stream();
    if (!stream) return std::nullopt;
    if (std::find(streams.begin(), streams.end(), *stream) == streams.end())
      streams.push_back(*stream);
  }
  return streams;
}

inline void CopyEngine::AddNode(DevicePart& part, CopyOp& op) {
  OpNode& node = graph_.Create();
  op.node = &node;
  node.op = &op;
  node.part = &part;
  if (!CopiesNothing(op.kind)) node.pieces = op.pieces;
  if (op.stride.more_rows != 0) [[unlikely]] {
    node.row = op.pieces.front();
    node.stride = op.stride;
    node.pieces = {&node.row, 1};
  }
  if (IsDirect(op.kind) && op.pieces.size() > 1)
    node.unchecked = op.pieces.size();
  node.to = op.to.block();
  node.from = op.from.block();
  node.urgent = part.transfer->priority == Priority::kUrgent;
  ChooseBatcher(node);
  const uint32_t fences = part.waits_for_application ? 1 : 0;
  node.blocked_by = fences + op.blocked_signals;
  node.dependencies = fences + (op.pending_signals != 0 ? 1 : 0);
  graph_.Add(node);
}

// Picks the op's stream. Stager picks the local streams of staged ops by chunk.
[[gnu::always_inline]] inline void CopyEngine::ChooseBatcher(OpNode& node) {
  const CopyOp& op = *node.op;
  const auto local = [&](Direction direction) {
    node.batcher = &streams_.For(direction, node.urgent, op.footprint.bytes);
  };
  switch (op.kind) {
    case OpKind::kUp:
      return local(Direction::kUp);
    case OpKind::kDown:
      return local(Direction::kDown);
    case OpKind::kWithin:
      return local(Direction::kWithin);
    case OpKind::kZero:
      return local(Direction::kZero);
    case OpKind::kPeer:
      node.batcher = BatcherFromSource(node, Direction::kPeer);
      return;
    case OpKind::kBounce:
      node.source_batcher = BatcherFromSource(node, Direction::kDown);
      return;
    default:
      return;
  }
}

// Returns null, and fails the transfer, if the stream cannot be created.
StreamBatcher* CopyEngine::BatcherFromSource(const OpNode& node,
                                             Direction direction) {
  const absl::StatusOr<StreamBatcher*> batcher =
      streams_.From(*setup_.processors[node.op->source_device], direction);
  if (!batcher.ok()) node.part->transfer->Fail(batcher.status());
  return batcher.value_or(nullptr);
}

// Queues a ready node for submission. Called again if the node becomes urgent,
// when some of its batches may already be in flight.
inline void CopyEngine::Start(OpNode& node) {
  if (node.part->transfer->failed()) node.pieces = {};
  if (node.pieces.empty()) {
    if (node.submissions_in_flight == 0) progress_.finished.push_back(&node);
  } else if (node.batcher != nullptr) {
    node.batcher->Push(node);
  } else {
    StartWithoutStream(node);
  }
}

[[gnu::noinline]] void CopyEngine::StartWithoutStream(OpNode& node) {
  if (node.op->kind != OpKind::kSpillable) return stager_->Push(node);
  // This keeps Drop from ending the node while the copy runs.
  node.submissions_in_flight = 1;
  const RefPtr<Transfer>& transfer = node.part->transfer;
  setup_.copy_spillable(transfer,
                        static_cast<uint32_t>(node.op - transfer->ops.data()));
}

// Returns whether the transfer no longer waits for the application's stream.
bool CopyEngine::CheckFence(Transfer& transfer) {
  DevicePart& part = transfer.PartOf(setup_.device);
  if (!part.waits_for_application) return true;
  const absl::StatusOr<bool> passed = HasPassed(*transfer.after);
  if (!passed.ok()) {
    if (absl::IsDataLoss(passed.status())) setup_.request_probe();
    if (!HasStopped(passed)) setup_.keep_buffers(transfer);
    Stop(part, passed.status());
  } else if (*passed) {
    StopWaitingForApplication(part);
  }
  return !part.waits_for_application;
}

void CopyEngine::StopWaitingForApplication(DevicePart& part) {
  if (!std::exchange(part.waits_for_application, false)) return;
  for (CopyOp& op : part.transfer->ops) {
    if (op.device != setup_.device || op.node == nullptr) continue;
    graph_.CountBlocked(*op.node, false);
    graph_.ResolveDependency(*op.node);
  }
}

// A copy can wait for an application's stream indefinitely. Meanwhile its
// buffers count as in use, so that no allocation waits for them to be freed.
void CopyEngine::OnBlockedChanged(OpNode& node, bool blocked) const {
  if (node.counts_as_user == blocked) return;
  node.counts_as_user = blocked;
  for (Block* block : {node.op->to.block(), node.op->from.block()}) {
    if (block == nullptr) continue;
    blocked ? block->AddUser() : block->DropUser();
  }
  SendSignals(*node.part->transfer, *node.op,
              blocked ? OpState::kBlocked : OpState::kUnblocked);
}

void CopyEngine::Stop(DevicePart& part, const absl::Status& why) {
  const RefPtr<Transfer> transfer = part.transfer;
  if (!transfer) return;
  StopWaitingForApplication(part);
  for (CopyOp& op : transfer->ops) {
    if (op.device == setup_.device && !op.ended) Drop(*op.node, why);
  }
}

// Cancels the pieces of the node that have not been submitted to a stream.
void CopyEngine::Drop(OpNode& node, const absl::Status& why) {
  const CopyOp& op = *node.op;
  if (!CopiesNothing(op.kind) && node.pieces.empty()) return;
  if (op.kind != OpKind::kHoldBackLater) node.part->transfer->Fail(why);
  // Another device may be using the memory, and will signal when it has ended.
  if (op.pending_signals != 0) return;
  node.pieces = {};
  node.unlink();
  if (node.submissions_in_flight == 0) EndNode(node);
}

void CopyEngine::ExpireDeadlines(Instant now) {
  while (next_alarm() <= now) {
    DevicePart& part = *alarms_.begin()->second;
    const RefPtr<Transfer> transfer = part.transfer;
    const absl::Status why = abandoned_.ok() ? PastDeadline() : abandoned_;
    if (!std::exchange(part.overdue, true)) {
      SetAlarm(part, now + kGrace);
      Stop(part, why);
    } else if (transfer->ReplyEarly(why)) {
      SetAlarm(part, kNever);
      ForgetStagedHostMemory(*transfer);
    } else {
      SetAlarm(part, now + kHostAccessRetry);
    }
  }
}

// After an early reply, stops ordering other copies behind the transfer's use
// of pageable memory, which the caller may now reuse with a healthy device.
void CopyEngine::ForgetStagedHostMemory(Transfer& transfer) {
  for (CopyOp& op : transfer.ops) {
    if (op.device != setup_.device || op.node == nullptr ||
        op.node->dependencies != 0) {
      continue;
    }
    if (op.kind == OpKind::kStagedUp) graph_.RemoveAccess(op.node->read);
    if (op.kind == OpKind::kStagedDown) graph_.RemoveAccess(op.node->write);
  }
}

void CopyEngine::SetAlarm(DevicePart& part, Instant when) {
  if (part.alarm != kNever) alarms_.erase({part.alarm, part.serial});
  part.alarm = when;
  if (when != kNever) alarms_.emplace(std::pair(when, part.serial), &part);
}

// Ends finished nodes and queues ready ones, repeating until no more finish.
void CopyEngine::ProcessProgress() {
  for (Job* job : progress_.submitted) {
    if (!job->is_chunk) graph_.MarkSubmitted(static_cast<OpNode&>(*job));
  }
  progress_.submitted.clear();
  do {
    // The list grows as it is read.
    for (size_t next = 0; next < progress_.finished.size();) {
      Job& job = *progress_.finished[next++];
      if (job.is_chunk) {
        stager_->OnBatcherFinished(job, progress_);
        continue;
      }
      EndNode(static_cast<OpNode&>(job));
      progress_.moved = true;
    }
    progress_.finished.clear();
    while (OpNode* node = graph_.TakeReady()) Start(*node);
    stager_->Poll(progress_);
  } while (!progress_.finished.empty());
}

void CopyEngine::EndNode(OpNode& node) {
  if (node.counts_as_user) OnBlockedChanged(node, false);
  CopyOp& op = *node.op;
  DevicePart& part = *node.part;
  op.node = nullptr;
  if (!node.status.ok()) {
    if (failure_.ok() && absl::IsDataLoss(node.status)) setup_.request_probe();
    part.transfer->Fail(failure_.ok() ? node.status : failure_);
  }
  graph_.Remove(node);
  EndOp(part, op);
}

[[gnu::always_inline]] inline void CopyEngine::EndOp(DevicePart& part,
                                                     CopyOp& op) {
  op.ended = true;
  bytes_in_flight_ -= op.footprint.bytes;
  RefPtr<Transfer> transfer;
  if (--part.open_ops == 0) {
    part.unlink();
    if (part.alarm != kNever) SetAlarm(part, kNever);
    if (part.bytes != 0 && part.transfer->sent != kNever &&
        !part.transfer->failed())
      setup_.counters->copies.Add(part.transfer->sent, now_);
    transfer = std::move(part.transfer);
  } else {
    transfer = part.transfer;
  }
  if ((op.to.TryRelease() || TryReleaseOnWorker(op.to)) &&
      (op.from.TryRelease() || TryReleaseOnWorker(op.from))) {
    return FinishOp(*transfer, op);
  }
  FinishOpOnReleaser(std::move(transfer), op);
}

[[gnu::noinline]] void CopyEngine::FinishOpOnReleaser(RefPtr<Transfer> transfer,
                                                      CopyOp& op) {
  ++ops_on_releaser_;
  setup_.releaser->Post([this, &op, transfer = std::move(transfer)] {
    op.to = {};
    op.from = {};
    FinishOp(*transfer, op);
    --ops_on_releaser_;
    // Wake the actor, so that it tells subscribers that the queue is shorter.
    setup_.wake();
  });
}

// Drops a block's last reference on a worker thread. Returns false, and does
// nothing, if freeing the block would run application code.
[[gnu::noinline]] bool CopyEngine::TryReleaseOnWorker(Hold& hold) const {
  if (hold.block()->origin().release == Block::Release::kUserCode) return false;
  // The application cannot observe this free, so the reply need not wait.
  const bool is_file = hold.block()->kind() == Block::Kind::kFile;
  (is_file ? setup_.files : setup_.staging)->Post([last = std::move(hold)] {});
  return true;
}

// Runs on the actor or releaser thread, after the op has released its buffers.
void CopyEngine::FinishOp(Transfer& transfer, CopyOp& op) const {
  if (op.kind != OpKind::kHoldBackLater) transfer.OpDone(op);
  if (op.signals) SendSignals(transfer, op, OpState::kDone);
}

void CopyEngine::SendSignals(Transfer& transfer, const CopyOp& predecessor,
                             OpState state) const {
  if (!predecessor.signals) return;
  const Signal own{static_cast<uint32_t>(&predecessor - transfer.ops.data()),
                   0};
  const auto [first, last] = std::equal_range(
      transfer.signals.begin(), transfer.signals.end(), own,
      [](Signal a, Signal b) { return a.predecessor < b.predecessor; });
  for (auto signal = first; signal != last; ++signal) {
    setup_.signal(RefPtr<Transfer>(&transfer), signal->successor, state);
  }
}

// Tickets number the requests in order of admission. A transfer sent before the
// Synchronize call precedes, in `parts_`, every part whose ticket is later than
// that call's, so only the front part needs checking.
void CopyEngine::CompleteSyncPoints() {
  while (!sync_points_.empty() &&
         (!abandoned_.ok() || parts_.empty() ||
          parts_.front().ticket > sync_points_.front().ticket)) {
    Task done = [done = std::move(sync_points_.front().done),
                 outcome = abandoned_]() mutable { done(outcome); };
    sync_points_.pop_front();
    if (ops_on_releaser_ == 0) {
      done();
    } else {
      setup_.releaser->Post(std::move(done));
    }
  }
}

}  // namespace berth::internal
