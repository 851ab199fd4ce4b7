#include "service/door.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "actors/station_blocks.h"
#include "core/errors.h"
#include "core/ready.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

using Stations = std::span<const std::shared_ptr<Station>>;

// The two kinds of request that can be cancelled. Each knows whom to tell.

class CancellableAllocation final : public AllocateRequest {
 public:
  CancellableAllocation(CallbackRunner* callbacks, Gate::Pass pass,
                        Stations all)
      : AllocateRequest(callbacks, std::move(pass)), stations_(all) {}

 private:
  void OnCancel() override {
    const message::Withdraw withdraw{RefPtr<AllocateRequest>(this)};
    stations_.front()->placement().address.Send(withdraw);
    if (const int slot = offered_to; slot >= 0) {
      stations_[slot]->pool_address.Send(withdraw);
    }
  }

  const Stations stations_;
};

class CancellableTransfer final : public Transfer {
 public:
  CancellableTransfer(CallbackRunner* callbacks, Stations devices)
      : Transfer(callbacks), devices_(devices.data()) {}

 private:
  void OnCancel() override {
    for (const Share& share : shares) {
      devices_[share.device]->copy_address.Send(
          message::CancelCopy{RefPtr<Transfer>(this)});
    }
  }

  const std::shared_ptr<Station>* const devices_;
};

absl::StatusOr<Demand> MakeDemand(Elements elements, size_t alignment) {
  if (!std::has_single_bit(alignment) || alignment > kGiB) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the alignment is %d, and must be a power of two up to %d", alignment,
        kGiB));
  }
  BERTH_ASSIGN_OR_RETURN(const uint64_t bytes,
                         BytesOf(elements.count, elements.element_bytes));
  return Demand{bytes, std::max<uint64_t>({alignment, elements.alignment,
                                           RangeAllocator::kQuantum})};
}

bool Offers(const Station& station, AllocationKind kind) {
  return kind != AllocationKind::kShareable ||
         station.processor().properties().capabilities.shareable_memory;
}

// No wait can help a request that fails this.
absl::Status CheckPossible(Stations stations, const Demand& demand) {
  bool offered = false;
  for (const std::shared_ptr<Station>& station : stations) {
    if (!Offers(*station, demand.kind)) continue;
    if (station->pool.CouldEverFit(demand)) return absl::OkStatus();
    offered = true;
  }
  if (!offered) {
    return absl::UnimplementedError(
        "no device that was asked can make shareable memory");
  }
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%d bytes (%s), aligned to %d, can never fit. %s", demand.bytes,
      FormatSize(demand.bytes), demand.alignment,
      absl::StrJoin(stations, "; ", [](std::string* out, const auto& station) {
        absl::StrAppendFormat(out, "%s: %d bytes in all", station->name(),
                              station->pool.capacity_bytes());
      })));
}

template <typename T>
StatePtr<T> OrRefusal(absl::StatusOr<StatePtr<T>> sent) {
  return sent.ok() ? *std::move(sent) : Ready<T>(std::move(sent).status());
}

}  // namespace

Door::Door(std::vector<std::shared_ptr<Station>> devices,
           std::shared_ptr<Station> host,
           std::vector<size_t> pinned_source_near, Planner planner,
           CallbackRunner& callbacks)
    : devices_(std::move(devices)),
      host_(std::move(host)),
      pinned_source_near_(std::move(pinned_source_near)),
      planner_(std::move(planner)),
      callbacks_(callbacks),
      max_callbacks_(std::max<size_t>(Options().max_queued_requests,
                                      host_->queries.limit())) {}

StatePtr<View> Door::Allocate(std::optional<int> device, Elements elements,
                              const AllocateOptions& options) {
  absl::StatusOr<Demand> demand = MakeDemand(elements, options.alignment);
  if (!demand.ok()) return Ready<View>(demand.status());
  demand->kind = options.kind;
  return OrRefusal<View>(
      SendAllocation(devices_, device, *demand, options.wait, options.zeroed));
}

StatePtr<View> Door::AllocatePinned(Elements elements,
                                    const PinnedOptions& options) {
  absl::StatusOr<Demand> demand = MakeDemand(elements, elements.alignment);
  if (!demand.ok()) return Ready<View>(demand.status());
  const int near = options.near_device.value_or(0);
  if (near < 0 || std::cmp_greater_equal(near, devices_.size())) {
    return Ready<View>(absl::OutOfRangeError(absl::StrFormat(
        "near_device is %d, and there are %d devices", near, devices_.size())));
  }
  demand->source = pinned_source_near_[near];

  if (!closed_ && !host_->placement().has_waiters() &&
      demand->bytes <= host_->pool.capacity_bytes()) {
    if (std::optional<Lease> lease = host_->pool.TryAllocate(*demand)) {
      return Ready<View>(MakeLeasedView(host_, *std::move(lease)));
    }
  }
  return OrRefusal<View>(
      SendAllocation({&host_, 1}, 0, *demand, options.wait, /*zeroed=*/false));
}

View Door::Wrap(int device, const void* data, Elements elements,
                std::shared_ptr<const void> owner) {
  if (closed_) return View::Invalid(ShutDownError());
  const absl::StatusOr<uint64_t> bytes =
      BytesOf(elements.count, elements.element_bytes);
  if (!bytes.ok()) return View::Invalid(bytes.status());
  if (*bytes > Pool::kMaxCapacity) {
    return View::Invalid(absl::InvalidArgumentError(
        absl::StrFormat("%d bytes are more than any device has", *bytes)));
  }
  if (*bytes != 0) {
    absl::Status status =
        devices_[device]->processor().CheckRange(data, *bytes);
    if (!status.ok()) return View::Invalid(std::move(status));
  }
  return MakeWrappedView(devices_[device], data, *bytes, std::move(owner));
}

StatePtr<void> Door::Copy(const View& to, const View& from,
                          size_t element_bytes, const CopyOptions& options) {
  RefPtr<Transfer> transfer =
      MakeRef<CancellableTransfer>(&callbacks_, devices_);
  absl::Status status = CheckOpen();
  if (status.ok()) status = planner_.Plan(to, from, element_bytes, *transfer);
  if (status.ok()) status = SendTransfer(transfer, options);
  if (!status.ok()) return Ready<void>(std::move(status));
  return transfer;
}

StatePtr<void> Door::CopyMany(CopyList list, const CopyOptions& options) {
  RefPtr<Transfer> transfer =
      MakeRef<CancellableTransfer>(&callbacks_, devices_);
  absl::Status status = CheckOpen();
  if (status.ok()) status = planner_.Plan(std::move(list), *transfer);
  if (status.ok()) status = SendTransfer(transfer, options);
  if (!status.ok()) return Ready<void>(std::move(status));
  return transfer;
}

StatePtr<DeviceLoad> Door::GetLoad(int device) {
  return SendQuery<message::GetLoad, DeviceLoad>(device, &Station::queries,
                                                 "queries");
}

StatePtr<MemoryStats> Door::GetMemoryStats(int device) {
  return SendQuery<message::GetMemoryStats, MemoryStats>(
      device, &Station::queries, "queries");
}

StatePtr<void> Door::EmptyCache(int device) {
  return SendQuery<message::EmptyCache, void>(device, &Station::queries,
                                              "queries");
}

// It queues with the copies, and its ticket says which of them came before.
StatePtr<void> Door::Synchronize(int device) {
  return SendQuery<message::Synchronize, void>(device, &Station::copies,
                                               "copies");
}

void Door::Close() {
  if (closed_.exchange(true)) return;
  for (Gate* gate : Gates()) gate->Close();
  devices_.front()->placement().address.Send(message::EndWaits{});
  host_->placement().address.Send(message::EndWaits{});
}

void Door::Drain() const {
  for (Gate* gate : Gates()) {
    // Another thread's Close may not have come this far.
    gate->Close();
    gate->Drain();
  }
}

absl::Status Door::CheckOpen() const {
  if (closed_.load(std::memory_order_relaxed)) return ShutDownError();
  if (callbacks_.backlog() < max_callbacks_) return absl::OkStatus();
  return Unavailable(
      Reason::kQueueFull,
      absl::StrFormat("the queue of callbacks is at its limit of %d",
                      max_callbacks_));
}

absl::StatusOr<StatePtr<View>> Door::SendAllocation(Stations all,
                                                    std::optional<int> slot,
                                                    const Demand& demand,
                                                    absl::Duration wait,
                                                    bool zeroed) {
  BERTH_RETURN_IF_ERROR(CheckOpen());
  BERTH_RETURN_IF_ERROR(
      CheckPossible(slot ? all.subspan(*slot, 1) : all, demand));
  PlacementPort& placement = all.front()->placement();
  const bool waits = wait > absl::ZeroDuration();
  Gate& gate = waits ? placement.patient : placement.hasty;
  Gate::Pass pass = gate.Enter();
  if (!pass) {
    return RefusalAt(gate, waits ? "allocations that may wait" : "allocations");
  }

  RefPtr<AllocateRequest> request =
      MakeRef<CancellableAllocation>(&callbacks_, std::move(pass), all);
  request->demand = demand;
  request->zeroed = zeroed;
  request->bytes = demand.bytes;
  request->only_device = slot;
  if (waits) request->deadline = Later(Clock::now(), wait);
  if (slot && !placement.is_routing() && !placement.has_waiters()) {
    all[*slot]->Offer(request, /*booked_bytes=*/0);
  } else {
    placement.Route(message::Place{request});
  }
  return StatePtr<View>(std::move(request));
}

// Admitted on every device or on none: a refusal drops the passes taken.
absl::Status Door::SendTransfer(const RefPtr<Transfer>& transfer,
                                const CopyOptions& options) {
  if (transfer->legs.empty()) {
    transfer->Reply(absl::OkStatus());
    return absl::OkStatus();
  }
  transfer->priority = options.priority;
  if (options.deadline != absl::InfiniteFuture()) {
    const absl::Duration left = options.deadline - absl::Now();
    if (left <= absl::ZeroDuration()) {
      return absl::DeadlineExceededError(
          absl::StrCat("the copy's deadline passed ",
                       absl::FormatDuration(-left), " before it was sent"));
    }
    transfer->deadline = Later(Clock::now(), left);
  }
  if (options.after.kind() != After::Kind::kNothing) {
    BERTH_RETURN_IF_ERROR(CaptureAfter(options.after, *transfer));
  }

  std::unique_lock in_one_order(shared_requests_, std::defer_lock);
  if (transfer->shares.size() > 1) in_one_order.lock();
  for (Share& share : transfer->shares) {
    Station& station = *devices_[share.device];
    share.pass = station.copies.Enter();
    if (!share.pass) {
      return RefusalAt(station.copies,
                       absl::StrCat("copies on ", station.name()));
    }
    share.ticket = share.pass.ticket();
  }
  for (const Share& share : transfer->shares) {
    devices_[share.device]->copy_address.Send(message::Copy{transfer});
  }
  return absl::OkStatus();
}

absl::Status Door::CaptureAfter(After after, Transfer& transfer) const {
  // Where a GPU and a cpu device share the copy, the stream is the GPU's.
  Processor* processor = nullptr;
  for (const Share& share : transfer.shares) {
    processor = &devices_[share.device]->processor();
    if (processor->properties().capabilities.cuda_streams) break;
  }
  BERTH_ASSIGN_OR_RETURN(transfer.after, processor->Capture(after));
  return absl::OkStatus();
}

template <typename Message, typename T>
StatePtr<T> Door::SendQuery(int device, Gate Station::*gate,
                            const char* queue) {
  if (absl::Status open = CheckOpen(); !open.ok()) return Ready<T>(open);
  Station& target = *station(device);
  Gate::Pass pass = (target.*gate).Enter();
  if (!pass) {
    return Ready<T>(
        RefusalAt(target.*gate, absl::StrCat(queue, " on ", target.name())));
  }
  auto request = MakeRef<Request<T>>(&callbacks_, std::move(pass));
  if (target.placement().is_routing()) {
    target.placement().Route(message::Relay{target.slot(), Message{request}});
  } else {
    target.pool_address.Send(Message{request});
  }
  return request;
}

std::vector<Gate*> Door::Gates() const {
  std::vector<Gate*> gates;
  for (PlacementPort* port :
       {&devices_.front()->placement(), &host_->placement()}) {
    gates.push_back(&port->hasty);
    gates.push_back(&port->patient);
  }
  gates.push_back(&host_->queries);
  for (const std::shared_ptr<Station>& device : devices_) {
    gates.push_back(&device->copies);
    gates.push_back(&device->queries);
    gates.push_back(&device->recorded_uses);
  }
  return gates;
}

}  // namespace berth::internal
