#include "actors/device_handle.h"

#include <algorithm>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "actors/spill/page_hold.h"
#include "core/errors.h"
#include "core/status_macros.h"

namespace berth::internal {

DeviceHandle::DeviceHandle(DeviceInfo device_info, Pool memory,
                           const Options& options,
                           std::shared_ptr<PlacementHandle> placement_handle,
                           std::shared_ptr<SupervisorHandle> supervisor_handle,
                           std::shared_ptr<SpillHandle> spill_handle,
                           Instant now)
    : info(std::move(device_info)),
      placement(std::move(placement_handle)),
      supervisor(std::move(supervisor_handle)),
      spill(std::move(spill_handle)),
      pool(std::move(memory)),
      inbox(options.max_queued_requests,
            std::min(options.max_queued_bytes, AdmissionLimiter::kNoLimit)),
      random{.seed = static_cast<uint64_t>(info.index)},
      sampled_at_(now) {}

void DeviceHandle::AwaitStreamFunctionsAfter(const absl::Status& status) const {
  while (absl::IsDataLoss(status) && !stream_functions->Close())
    absl::SleepFor(absl::Milliseconds(1));
}

// A Cancel that runs before `offered_to` is set cannot reach this pool. It is
// not lost, as the pool's actor checks each arriving request's cancelled flag.
void DeviceHandle::Offer(RefPtr<AllocateRequest> request, uint64_t booked_bytes,
                         const BackfillCounters& counters) {
  if (request->tenant != nullptr || !counters.empty()) {
    request->charge =
        Charge(request->tenant, pool.BytesTakenBy(request->spec), counters);
  }
  request->offered_to = info.slot();
  inbox.Send(message::Allocate{std::move(request), booked_bytes});
}

absl::Status DeviceHandle::RecordUse(StreamView stream,
                                     std::span<const View> buffers,
                                     std::shared_ptr<PageHold> hold) {
  if (info.forked()) return ForkedError();
  BERTH_RETURN_IF_ERROR(CheckCanWaitFor(*info.processor, stream));
  AdmissionLimiter::Permit permit = inbox.recorded_uses.Enter();
  if (!permit) {
    return AdmissionError(inbox.recorded_uses,
                          absl::StrCat("recorded uses on ", info.name));
  }
  BERTH_ASSIGN_OR_RETURN(std::unique_ptr<Fence> fence, CallDriver([&] {
                           return info.processor->Capture(stream);
                         }));
  if (fence == nullptr) return absl::OkStatus();
  using Use = message::KeepUntil::Use;
  auto use = std::make_shared<Use>(Use{
      std::move(fence), {buffers.begin(), buffers.end()}, std::move(permit)});
  // A Residency can span devices, so its stream may be another GPU's.
  use->followed = hold != nullptr;
  use->hold = hold != nullptr ? std::move(hold)
                              : PageHold::ExtendResidencies(spill, buffers);
  inbox.Send(message::KeepUntil{std::move(use)});
  return absl::OkStatus();
}

void DeviceHandle::KeepUntilAfter(Transfer& transfer) {
  auto use = std::make_shared<message::KeepUntil::Use>();
  use->fence = transfer.after;
  use->followed = true;
  use->permit = inbox.recorded_uses.Enter();
  for (const CopyOp& op : transfer.ops) {
    if (op.device != info.index || op.ended) continue;
    for (Block* block : {op.to.block(), op.from.block()}) {
      if (block == nullptr) continue;
      block->AddUser();
      use->buffers.emplace_back(block, nullptr, 0);
    }
  }
  inbox.Send(message::KeepUntil{std::move(use)});
}

LoadSnapshot DeviceHandle::ReadLoad(bool count_dropped_as_free) const {
  // A health change raises `room_version`, so read that first to miss neither.
  const SynchronizedPool::Load memory = pool.ReadLoad(count_dropped_as_free);
  auto [state, cause] = health.Get();
  LoadSnapshot snapshot = {.arrived_bytes = memory.arrived_bytes,
                           .room_version = memory.room_version,
                           .failure = std::move(cause),
                           .vacant = memory.vacant,
                           .outside_bytes = memory.outside_bytes};
  DeviceLoad& load = snapshot.load;
  load.free_bytes = state == Health::kFailed ? 0 : memory.free_bytes;
  load.total_bytes = pool.capacity_bytes();
  load.queue_depth = memory.queued_requests + inbox.copies.depth();
  load.bytes_in_flight = telemetry.bytes_in_flight;
  load.launches = telemetry.launches;
  load.active_streams = telemetry.active_streams + (load.launches != 0 ? 1 : 0);
  load.health = state;
  if (info.is_host()) return snapshot;
  load.compute_capability = info.processor->properties().compute_capability;
  const SpillTable::Load& pages = spill->load(info.index);
  load.spillable_bytes = pages.spillable_bytes.load(std::memory_order_relaxed);
  load.spilled_bytes = pages.spilled_bytes.load(std::memory_order_relaxed);
  return snapshot;
}

DeviceState DeviceHandle::State() const {
  LoadSnapshot snapshot = ReadLoad(/*count_dropped_as_free=*/false);
  snapshot.load.taken_at = absl::Now();
  return {snapshot.load, std::move(snapshot.failure),
          /*restart_needed=*/snapshot.load.health == Health::kFailed};
}

MemoryStats DeviceHandle::ReadMemoryStats() const {
  MemoryStats stats = pool.stats();
  if (health.failed()) stats.free_bytes = 0;
  if (spill != nullptr) stats.spill = spill->ReadStats(info.index);
  return stats;
}

void DeviceHandle::ResampleIfOld(Instant now) {
  constexpr std::chrono::milliseconds kSampleLifetime(100);
  if (!pool.shared()) return;
  Instant last = sampled_at_.load(std::memory_order_relaxed);
  if (now - last >= kSampleLifetime &&
      sampled_at_.compare_exchange_strong(last, now)) {
    inbox.Send(message::Resample{});
  }
}

void DeviceHandle::NoteHealthChanged() {
  pool.NoteMoreRoom();
  inbox.Send(message::Wake{});
  placement->NoteRoom();
}

std::vector<DeviceState> StatesOf(DeviceHandles devices) {
  std::vector<DeviceState> states;
  states.reserve(devices.size());
  for (const std::shared_ptr<DeviceHandle>& device : devices)
    states.push_back(device->State());
  return states;
}

}  // namespace berth::internal
