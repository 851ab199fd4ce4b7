#include "cluster/client/copy_scheduler.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_format.h"

namespace berth::cluster {
namespace {

using internal::Extent;
using internal::Side;

uint64_t CostOf(std::pair<PeerId, PeerId> route, uint64_t bytes) {
  // A copy within one node sends no data over the network.
  return route.first == route.second ? 0 : bytes;
}

}  // namespace

void CopyScheduler::Start(Ticket ticket, RemoteCopyRequest request) {
  const ScheduledCopy& kept =
      copies_.emplace(ticket, ScheduledCopy{std::move(request)}).first->second;
  for (const RemoteBlock* block : {kept.to.remote, kept.from.remote}) {
    if (block == nullptr) continue;
    if (!block->session().loss.ok())
      return Finish(ticket, block->session().loss);
    unsent_[block].insert(ticket);
  }
  if (kept.bytes == 0) return Finish(ticket, absl::OkStatus());
  if (kept.deadline != internal::kNever) {
    deadlines_.emplace(kept.deadline, ticket);
  }
  if (kept.from.remote == nullptr) {
    host_conflicts_.Add(ticket, Side::kRead,
                        Extent::Of(kept.from.data, kept.bytes));
  } else if (kept.to.remote == nullptr) {
    host_conflicts_.Add(ticket, Side::kWritten,
                        Extent::Of(kept.to.data, kept.bytes));
  }
  MakeReadyIfFirst(ticket);
}

void CopyScheduler::Cancel(Ticket ticket) {
  if (!copies_.contains(ticket)) return;
  Finish(ticket, absl::CancelledError("the copy was cancelled"));
}

bool CopyScheduler::OnDone(PeerId peer, const wire::Done& done,
                           std::string data) {
  const auto entry = pieces_.find(done.id);
  // Ignore a reply that belongs to an earlier session.
  if (entry == pieces_.end() || entry->second.peer != peer) return true;
  const Piece piece = entry->second;
  if (done.status.ok() && data.size() != (piece.is_read ? piece.bytes : 0)) {
    return false;
  }
  pieces_.erase(entry);

  const auto live = copies_.find(piece.ticket);
  if (live == copies_.end() || !done.status.ok()) {
    Retire(piece);
    if (live != copies_.end()) Finish(piece.ticket, done.status);
    return true;
  }
  ScheduledCopy& copy = live->second;
  if (piece.is_read && copy.to.remote != nullptr) {
    Write(piece, copy, std::move(data));
    return true;
  }
  if (piece.is_read) {
    std::memcpy(copy.to.data + piece.offset, data.data(), data.size());
  }
  Retire(piece);
  copy.done += piece.bytes;
  if (copy.done == copy.bytes) Finish(piece.ticket, absl::OkStatus());
  return true;
}

void CopyScheduler::OnLost(const NodeSession& session) {
  for (auto entry = pieces_.begin(); entry != pieces_.end();) {
    const auto piece = entry++;
    if (piece->second.peer != session.peer) continue;
    Retire(piece->second);
    pieces_.erase(piece);
  }
  for (auto entry = copies_.begin(); entry != copies_.end();) {
    const auto& [ticket, copy] = *entry++;
    if (copy.to.peer() == session.peer || copy.from.peer() == session.peer) {
      Finish(ticket, session.loss);
    }
  }
}

Instant CopyScheduler::Advance(Instant now) {
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    const Ticket ticket = deadlines_.begin()->second;
    const ScheduledCopy& copy = copies_.at(ticket);
    Finish(ticket, absl::DeadlineExceededError(absl::StrFormat(
                       "the deadline passed with %d of %d bytes copied",
                       copy.done, copy.bytes)));
  }
  while (!routes_to_pump_.empty())
    Pump(routes_to_pump_.extract(routes_to_pump_.begin()).value());
  return deadlines_.empty() ? internal::kNever : deadlines_.begin()->first;
}

std::optional<Ticket> CopyScheduler::FindCopyOfDroppedBuffer(
    Ticket ticket, absl::FunctionRef<bool(int device)> matters) const {
  const auto is_dropped = [matters](const CopyEnd& end) {
    return end.remote != nullptr && end.remote->is_dropped() &&
           matters(end.remote->origin().device);
  };
  for (const auto& [earlier, copy] : copies_) {
    if (earlier > ticket) break;
    if (is_dropped(copy.to) || is_dropped(copy.from)) return earlier;
  }
  return std::nullopt;
}

void CopyScheduler::MakeReadyIfFirst(Ticket ticket) {
  const auto started = copies_.find(ticket);
  // The ticket may only be reserved so far.
  if (started == copies_.end()) return;
  ScheduledCopy& copy = started->second;
  for (const RemoteBlock* block : {copy.to.remote, copy.from.remote}) {
    if (block != nullptr && *unsent_.at(block).begin() != ticket) return;
  }
  if (host_conflicts_.IsBlocked(ticket)) return;
  if (std::exchange(copy.is_ready, true)) return;
  TakeTurn(ticket, copy);
  routes_to_pump_.insert(copy.route());
}

void CopyScheduler::TakeTurn(Ticket ticket, const ScheduledCopy& copy) {
  RouteQueue& queue = route_queues_[copy.route()];
  (copy.priority == Priority::kUrgent ? queue.urgent : queue.normal)
      .push_back(ticket);
}

void CopyScheduler::LeaveQueues(
    Ticket ticket, std::initializer_list<const RemoteBlock*> blocks) {
  std::vector<Ticket> next;
  for (const RemoteBlock* block : blocks) {
    const auto queue = unsent_.find(block);
    if (queue == unsent_.end() || queue->second.erase(ticket) == 0) continue;
    if (queue->second.empty()) {
      unsent_.erase(queue);
    } else {
      next.push_back(*queue->second.begin());
    }
  }
  for (const Ticket first : next) MakeReadyIfFirst(first);
}

void CopyScheduler::LeaveHostMemory(Ticket ticket) {
  for (const Ticket next : host_conflicts_.Remove(ticket)) {
    MakeReadyIfFirst(next);
  }
}

// Sends pieces until the route's in-flight limit is reached. Copies take turns
// piece by piece, so a small copy overtakes a large one.
void CopyScheduler::Pump(Route route) {
  RouteQueue& queue = route_queues_[route];
  while (queue.bytes < kWindowBytes && queue.pieces < kWindowPieces) {
    std::deque<Ticket>& turns =
        queue.urgent.empty() ? queue.normal : queue.urgent;
    if (turns.empty()) break;
    const Ticket ticket = turns.front();
    turns.pop_front();
    const auto live = copies_.find(ticket);
    if (live == copies_.end()) continue;
    ScheduledCopy& copy = live->second;
    Begin(ticket, copy, queue);
    if (copy.begun < copy.bytes) TakeTurn(ticket, copy);
  }
  if (queue.pieces == 0) route_queues_.erase(route);
}

void CopyScheduler::Begin(Ticket ticket, ScheduledCopy& copy,
                          RouteQueue& queue) {
  const auto [source, destination] = copy.route();
  const uint64_t offset = copy.begun;
  const uint64_t bytes = source == destination
                             ? copy.bytes
                             : std::min(kPieceBytes, copy.bytes - offset);
  copy.begun += bytes;
  queue.bytes += CostOf(copy.route(), bytes);
  ++queue.pieces;

  const Piece piece = {ticket, copy.route(), offset,
                       bytes,  source,       source != destination};
  if (source == 0) {
    return Write(piece, copy, std::string(copy.from.data + offset, bytes));
  }
  const Id id = Track(piece);
  if (source == destination) {
    network_.Send(source, {wire::Move{id, copy.to.start, copy.from.start, bytes,
                                      copy.priority}});
  } else {
    network_.Send(source,
                  {wire::Read{id, copy.from.at(offset), bytes, copy.priority}});
  }
  if (source == destination || destination == 0) NoteSent(ticket, copy, bytes);
}

void CopyScheduler::Write(Piece piece, ScheduledCopy& copy, std::string data) {
  piece.peer = copy.to.peer();
  piece.is_read = false;
  network_.Send(piece.peer, {wire::Write{Track(piece), copy.to.at(piece.offset),
                                         copy.priority},
                             std::move(data)});
  NoteSent(piece.ticket, copy, piece.bytes);
}

void CopyScheduler::NoteSent(Ticket ticket, ScheduledCopy& copy,
                             uint64_t bytes) {
  copy.sent += bytes;
  if (copy.sent != copy.bytes) return;
  LeaveQueues(ticket, {copy.to.remote, copy.from.remote});
  if (copy.from.remote == nullptr) LeaveHostMemory(ticket);
}

Id CopyScheduler::Track(const Piece& piece) {
  pieces_.emplace(++last_piece_, piece);
  return last_piece_;
}

void CopyScheduler::Retire(const Piece& piece) {
  RouteQueue& queue = route_queues_.at(piece.route);
  queue.bytes -= CostOf(piece.route, piece.bytes);
  --queue.pieces;
  routes_to_pump_.insert(piece.route);
}

// Ends a copy. Its pieces in flight still count against the route's limit, but
// their replies are discarded. Releases the buffers, then answers the caller.
void CopyScheduler::Finish(Ticket ticket, absl::Status status) {
  ScheduledCopy copy = std::move(copies_.extract(ticket).mapped());
  ++ended_;
  deadlines_.erase({copy.deadline, ticket});
  LeaveQueues(ticket, {copy.to.remote, copy.from.remote});
  LeaveHostMemory(ticket);
  const bool to_is_released = copy.to.hold.TryRelease();
  const bool from_is_released = copy.from.hold.TryRelease();
  // Posted now, so the tasks run after any free that the releases have posted.
  for (internal::Task& task : std::exchange(copy.afterwards, {})) {
    network_.tasks()->Post(std::move(task));
  }
  if (to_is_released && from_is_released) return copy.answer(std::move(status));
  releaser_.Post(
      [copy = std::move(copy), status = std::move(status)]() mutable {
        copy.to.hold = {};
        copy.from.hold = {};
        copy.answer(std::move(status));
      });
}

}  // namespace berth::cluster
