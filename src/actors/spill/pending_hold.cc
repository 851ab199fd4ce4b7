#include "actors/spill/pending_hold.h"

#include <utility>

namespace berth::internal {

PendingHold::PendingHold(std::shared_ptr<HoldRequest> its_request, Instant now)
    : request(std::move(its_request)), arrived(now) {
  if (hold().room_bytes() != 0) parts.push_back({hold().room_device()});
  for (const BufferRange& range : hold().pages()) {
    if (parts.empty() || parts.back().device != range.buffer->device)
      parts.push_back({range.buffer->device, {&range, 0}});
    std::span<const BufferRange>& pages = parts.back().pages;
    pages = {pages.data(), pages.size() + 1};
  }
}

absl::Status PendingHold::WhyGiveUp(const SpillContext& context,
                                    Instant now) const {
  if (request->cancelled) return HoldRequest::CancelledError();
  for (const Part& part : parts) {
    auto [health, cause] = context.devices[part.device]->health.Get();
    if (health == Health::kFailed ||
        (health == Health::kStalled && now >= request->deadline &&
         hold().holder() == PageHold::Holder::kResidency)) {
      return cause;
    }
  }
  return absl::OkStatus();
}

void PendingHold::Answer(const SpillContext& context,
                         const absl::Status& status, Instant now) const {
  for (const Part& part : parts) {
    if (now != arrived)
      context.handle->counters(part.device).waits.Add(arrived, now);
  }
  absl::StatusOr<std::shared_ptr<PageHold>> result = std::move(request->hold);
  if (status.ok()) {
    (*result)->MarkWritten(SpillHandle::Lock(*context.handle));
  } else {
    (*result)->Release();
    result = status;
  }
  std::exchange(request->done, nullptr)(std::move(result));
  request->permit = {};
}

}  // namespace berth::internal
