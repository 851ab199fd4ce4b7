#include "backend/cuda/event_relays.h"

#include <algorithm>
#include <optional>

#include "absl/status/status.h"
#include "backend/cuda/cuda_event.h"
#include "backend/cuda/cuda_fence.h"
#include "core/status_macros.h"

namespace berth::internal::cuda {

// Destroying a busy stream neither waits for its work nor cancels it.
EventRelays::~EventRelays() {
  if (relays_.empty()) return;
  const ContextScope scope(*context_);
  for (const Relay& relay : relays_)
    context_->api().cuStreamDestroy(relay.stream);
}

absl::StatusOr<std::unique_ptr<Fence>> EventRelays::Capture(CUevent event) {
  if (event == nullptr) return absl::InvalidArgumentError("the event is null");
  const DriverApi& api = context_->api();
  const ContextScope scope(*context_);
  BERTH_ASSIGN_OR_RETURN(const bool done,
                         api.IsDone(api.cuEventQuery(event), "cuEventQuery"));
  if (done) return nullptr;
  if (std::unique_ptr<Fence> own = CudaEvent::FenceOf(event)) return own;

  const std::lock_guard lock(mutex_);
  BERTH_ASSIGN_OR_RETURN(const size_t index, ChooseRelay(event));
  const auto chosen = relays_.begin() + static_cast<ptrdiff_t>(index);
  std::rotate(chosen, chosen + 1, relays_.end());
  Relay& relay = relays_.back();
  relay.event = event;
  BERTH_RETURN_IF_ERROR(api.Check(api.cuStreamWaitEvent(relay.stream, event, 0),
                                  "cuStreamWaitEvent"));
  return RecordFence(context_, relay.stream);
}

// Returns an index into `relays_`, preferring an idle stream: on a busy one the
// fence also waits for earlier events. If all are busy, picks the most recently
// used, which lets the others drain and avoids one that has long been stuck.
absl::StatusOr<size_t> EventRelays::ChooseRelay(CUevent event) {
  std::optional<size_t> idle;
  size_t waiting_for_event = 0;
  size_t latest_for_event = 0;
  for (size_t i = 0; i < relays_.size(); ++i) {
    if (context_->api().cuStreamQuery(relays_[i].stream) == CUDA_SUCCESS) {
      idle = i;
    } else if (relays_[i].event == event) {
      ++waiting_for_event;
      latest_for_event = i;
    }
  }
  if (waiting_for_event >= kMaxRelaysPerEvent) return latest_for_event;
  if (idle) return *idle;
  if (relays_.size() == kMaxRelays)
    return waiting_for_event != 0 ? latest_for_event : relays_.size() - 1;
  BERTH_ASSIGN_OR_RETURN(CUstream stream,
                         context_->CreateStream(/*high_priority=*/false));
  relays_.push_back({stream, event});
  return relays_.size() - 1;
}

}  // namespace berth::internal::cuda
