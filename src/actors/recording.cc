#include "actors/recording.h"

#include <span>

namespace berth::internal {
namespace {

Recording::Row RowOf(const AllocateRequest& request, uint64_t bytes) {
  return {request.sent, bytes, request.tenant, request.affinity_key,
          request.priority};
}

}  // namespace

Recording::Ticket::~Ticket() {
  const std::lock_guard lock(recording_->mutex_);
  if (is_linked()) recording_->End(*this, Outcome::kFreed);
}

std::unique_ptr<Recording::Ticket> Recording::AddGranted(
    const AllocateRequest& request, uint64_t bytes) {
  auto ticket = std::make_unique<Ticket>();
  ticket->recording_ = shared_from_this();
  ticket->row_ = RowOf(request, bytes);
  ticket->granted_ = Clock::now();
  const std::lock_guard lock(mutex_);
  if (!closed_) live_.push_back(*ticket);
  return ticket;
}

void Recording::AddRefused(const AllocateRequest& request) {
  const std::span<const uint64_t> sizes =
      request.group != nullptr ? std::span<const uint64_t>(request.group->sizes)
                               : std::span(&request.spec.bytes, 1);
  const std::lock_guard lock(mutex_);
  for (const uint64_t bytes : sizes) {
    // A refused request for a whole device has no size to record.
    if (!closed_ && bytes != kWholeDevice) Add(RowOf(request, bytes));
  }
}

std::vector<Recording::Row> Recording::TakeRows() {
  const std::lock_guard lock(mutex_);
  return std::exchange(rows_, {});
}

uint64_t Recording::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  while (!live_.empty()) End(live_.front(), Outcome::kLive);
  return lost_;
}

void Recording::Add(Row row) {
  if (rows_.size() >= kMaxRows && !closed_) {
    ++lost_;
    return;
  }
  rows_.push_back(std::move(row));
  if (rows_.size() == 1) wake_();
}

void Recording::End(Ticket& ticket, Outcome outcome) {
  ticket.unlink();
  ticket.row_.outcome = outcome;
  ticket.row_.duration = Clock::now() - ticket.granted_;
  Add(std::move(ticket.row_));
}

}  // namespace berth::internal
