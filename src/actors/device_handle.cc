#include "actors/device_handle.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/errors.h"
#include "core/status_macros.h"

namespace berth::internal {

DeviceHandle::DeviceHandle(Setup setup, Pool memory)
    : pool(std::move(memory)),
      copies(setup.max_queued, setup.max_queued_bytes),
      queries(setup.max_queued),
      recorded_uses(setup.max_queued),
      random{.seed = static_cast<uint64_t>(setup.device)},
      setup_(std::move(setup)),
      name_(is_host() ? "pinned memory" : absl::StrCat("device ", device())),
      sampled_at_(setup_.now) {}

// The actor looks for a cancel on arrival, so one that comes before
// `offered_to` is set is not lost.
void DeviceHandle::Offer(RefPtr<AllocateRequest> request, uint64_t booked_bytes,
                         const BackfillCounters& counters) {
  if (request->tenant != nullptr || !counters.empty()) {
    request->charge =
        Charge(request->tenant, pool.BytesTakenBy(request->spec), counters);
  }
  request->offered_to = slot();
  message::Allocate allocate{std::move(request), booked_bytes};
  if (!TryPush(allocate)) pool_address.Send(std::move(allocate));
}

absl::Status DeviceHandle::KeepFor(StreamView stream,
                                   std::span<const View> buffers) {
  if (forked()) return ForkedError();
  BERTH_RETURN_IF_ERROR(CheckFollows(processor(), stream));
  AdmissionLimiter::Permit permit = recorded_uses.Enter();
  if (!permit)
    return RefusalAt(recorded_uses, absl::StrCat("recorded uses on ", name_));
  BERTH_ASSIGN_OR_RETURN(std::unique_ptr<Fence> fence, CallDriver([&] {
                           return processor().Capture(stream);
                         }));
  if (fence == nullptr) return absl::OkStatus();
  using Use = message::KeepUntil::Use;
  copy_address.Send(message::KeepUntil{std::make_shared<Use>(Use{
      std::move(fence), {buffers.begin(), buffers.end()}, std::move(permit)})});
  return absl::OkStatus();
}

void DeviceHandle::AwaitStreamFunctionsAfter(const absl::Status& status) const {
  while (absl::IsDataLoss(status) && !stream_functions->Close())
    absl::SleepFor(absl::Milliseconds(1));
}

void DeviceHandle::PublishActivity(uint64_t bytes_in_flight,
                                   uint32_t active_streams) {
  bytes_in_flight_.store(bytes_in_flight, std::memory_order_relaxed);
  active_streams_.store(active_streams, std::memory_order_relaxed);
}

LoadSnapshot DeviceHandle::Measure(bool for_placement) const {
  LoadSnapshot snapshot = pool.Measure(for_placement);
  DeviceLoad& load = snapshot.load;
  load.queue_depth += copies.depth();
  load.bytes_in_flight = bytes_in_flight_.load(std::memory_order_relaxed);
  load.active_streams = active_streams_.load(std::memory_order_relaxed);
  if (!is_host()) {
    load.compute_capability = processor().properties().compute_capability;
  }
  return snapshot;
}

DeviceState DeviceHandle::State() const {
  LoadSnapshot snapshot = Measure(/*for_placement=*/false);
  snapshot.load.taken_at = absl::Now();
  return {snapshot.load, std::move(snapshot.failure),
          /*restart_needed=*/snapshot.load.health == Health::kFailed};
}

void DeviceHandle::ResampleIfOlder(Instant now, Clock::duration age) {
  if (!pool.shared()) return;
  Instant last = sampled_at_.load(std::memory_order_relaxed);
  if (now - last >= age && sampled_at_.compare_exchange_strong(last, now)) {
    pool_address.Send(message::Resample{});
  }
}

void DeviceHandle::AddReclaimable(std::weak_ptr<Reclaimable> reclaimable) {
  const std::lock_guard lock(reclaimables_mutex_);
  std::erase_if(reclaimables_, [](const auto& old) { return old.expired(); });
  reclaimables_.push_back(std::move(reclaimable));
}

std::vector<std::shared_ptr<Reclaimable>> DeviceHandle::Reclaimables() {
  const std::lock_guard lock(reclaimables_mutex_);
  std::vector<std::shared_ptr<Reclaimable>> reclaimables;
  for (const std::weak_ptr<Reclaimable>& weak : reclaimables_) {
    std::shared_ptr<Reclaimable> reclaimable = weak.lock();
    if (reclaimable != nullptr && reclaimable->MayHaveSpare())
      reclaimables.push_back(std::move(reclaimable));
  }
  return reclaimables;
}

std::vector<DeviceState> StatesOf(
    std::span<const std::shared_ptr<DeviceHandle>> devices) {
  std::vector<DeviceState> states;
  states.reserve(devices.size());
  for (const std::shared_ptr<DeviceHandle>& device : devices)
    states.push_back(device->State());
  return states;
}

}  // namespace berth::internal
