// MakeResident. If the pages are resident and no request is using them, the
// caller's thread takes the hold. Otherwise the request waits for earlier
// copies on its buffers, and then goes to the spill actor.

#include "service/residency.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "actors/device_blocks.h"
#include "berth/residency.h"
#include "berth/service.h"
#include "core/errors.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "service/access.h"
#include "service/copy.h"

namespace berth::internal {
namespace {

// The state of MakeResident's future, when it cannot be ready at once.
class ResidencyRequest final : public FutureState<Residency> {
 public:
  ResidencyRequest(const Runtime& runtime, AdmissionLimiter::Permit permit,
                   std::shared_ptr<PageHold> hold,
                   const ResidencyOptions& options)
      : FutureState(runtime.admission().callbacks()),
        runtime_(runtime),
        permit_(std::move(permit)) {
    request_->hold = std::move(hold);
    request_->priority = options.priority;
    request_->may_notify = runtime.pressure().MayNotifyForThisThread();
    if (options.wait > absl::ZeroDuration())
      request_->deadline = runtime.admission().DeadlineAfter(options.wait);
  }

  // `conflicting` is empty if there are no earlier requests to wait for.
  void Start(std::span<const Planner::BufferAccess> conflicting) {
    SpillHandle& spill = *runtime_.spill().handle;
    const std::span<const View> buffers = request_->hold->buffers();
    const std::lock_guard in_order(spill.order_mutex);
    request_->number = spill.NextNumber();
    pending_.emplace(spill, &SpillableBuffer::pending_residencies,
                     request_->number, request_->hold->pages(),
                     std::vector(buffers.begin(), buffers.end()));
    if (conflicting.empty()) return TakeHold(absl::OkStatus());
    wait_ = PlanWaitForEarlier(
        conflicting, [self = RefPtr(this)](const absl::Status& waited) {
          self->TakeHold(waited);
        });
    ListOrderedWaits();
    if (absl::Status sent = SendTransfer(runtime_, wait_, {}); !sent.ok()) {
      wait_ = {};
      TakeHold(sent);
    }
  }

 private:
  void OnCancel() override {
    if (wait_) CancelTransfer(runtime_.devices(), *wait_);
    runtime_.spill().handle->Withdraw(request_);
  }

  void ListOrderedWaits() {
    give_up_ = std::make_shared<const std::function<void()>>(
        [self = RefPtr(this)] { self->GiveUp(); });
    const PageHold& hold = *request_->hold;
    SpillHandle& spill = *runtime_.spill().handle;
    for (const bool written : {false, true}) {
      const SpillHandle::Lock lock(spill);
      for (const auto& [buffer, pages] :
           written ? hold.written() : hold.pages()) {
        ordered_waits_.emplace_back(
            &buffer->ordered_waits,
            buffer->ordered_waits.emplace(
                request_->deadline,
                OrderedWait{request_->number, pages, written, give_up_}));
      }
    }
    spill.NoteChange();
  }

  void UnlistOrderedWaits() {
    if (give_up_ == nullptr) return;
    {
      const SpillHandle::Lock lock(*runtime_.spill().handle);
      for (const auto& [list, entry] : ordered_waits_) list->erase(entry);
    }
    give_up_ = nullptr;
  }

  void GiveUp() {
    if (gave_up_.exchange(true)) return;
    // Waits until Start has sent the transfer.
    const std::lock_guard in_order(runtime_.spill().handle->order_mutex);
    if (wait_) CancelTransfer(runtime_.devices(), *wait_);
  }

  // Why the wait for earlier requests was cancelled.
  absl::Status WhyCancelled() const {
    if (!gave_up_) return HoldRequest::CancelledError();
    const int device = request_->hold->pages().front().buffer->device;
    const std::string holds = runtime_.spill().handle->DescribeHolds(device);
    return {request_->deadline == kAtOnce ? absl::StatusCode::kResourceExhausted
                                          : absl::StatusCode::kDeadlineExceeded,
            absl::StrCat("cannot make the pages resident, since an earlier "
                         "Discard or Submit of them is waiting for a Residency "
                         "to end",
                         holds.empty() ? "" : ": ", holds)};
  }

  void TakeHold(const absl::Status& waited) {
    UnlistOrderedWaits();
    if (!waited.ok()) {
      const bool is_ours =
          absl::IsCancelled(waited) && (gave_up_ || cancelled());
      const absl::Status why = is_ours ? WhyCancelled() : waited;
      request_->hold = nullptr;
      return Finish(why);
    }
    request_->done =
        [self = RefPtr(this)](absl::StatusOr<std::shared_ptr<PageHold>> hold) {
          if (!hold.ok()) return self->Finish(hold.status());
          self->Finish(Residency(*std::move(hold)));
        };
    runtime_.spill().handle->Send(request_);
  }

  void Finish(absl::StatusOr<Residency> result) {
    pending_.reset();
    permit_.Release();
    Reply(std::move(result));
  }

  const Runtime& runtime_;
  AdmissionLimiter::Permit permit_;
  const std::shared_ptr<HoldRequest> request_ = std::make_shared<HoldRequest>();
  std::optional<PendingCall> pending_;
  RefPtr<Transfer> wait_;
  // Set while `wait_` is unfinished.
  OrderedWait::GiveUp give_up_;
  std::vector<std::pair<OrderedWaits*, OrderedWaits::iterator>> ordered_waits_;
  std::atomic<bool> gave_up_ = false;
};

bool IsListedInRunningLaunch(const Planner::BufferAccess& access) {
  const Extent bytes =
      Extent::Of(access.buffer->data(), access.buffer->bytes());
  return std::ranges::any_of(running_launch_accesses,
                             [&](const LaunchAccess& listed) {
                               return listed.bytes.Covers(bytes) &&
                                      (listed.written || !access.written);
                             });
}

absl::StatusOr<StatePtr<Residency>> SendResidency(
    const Runtime& runtime, const std::vector<AnyBuffer>& reads,
    const std::vector<WritableBuffer>& writes,
    const ResidencyOptions& options) {
  const Admission& admission = runtime.admission();
  BERTH_RETURN_IF_ERROR(admission.Check());
  const std::shared_ptr<SpillHandle>& spill = runtime.spill().handle;
  auto hold = std::make_shared<PageHold>(spill, PageHold::Holder::kResidency);
  absl::InlinedVector<Planner::BufferAccess, 2> accesses;
  const auto add = [&](const auto& list, bool written) -> absl::Status {
    for (size_t i = 0; i < list.size(); ++i) {
      const View& buffer = Access::BytesOf(list[i]);
      BERTH_RETURN_IF_ERROR(
          CheckListed(runtime, buffer, written ? "writes" : "reads", i));
      if (buffer.bytes() == 0 || !buffer.block()->is_spillable()) continue;
      hold->Add(buffer, written);
      accesses.push_back({&buffer, written});
    }
    return absl::OkStatus();
  };
  BERTH_RETURN_IF_ERROR(add(reads, /*written=*/false));
  BERTH_RETURN_IF_ERROR(add(writes, /*written=*/true));
  if (accesses.empty()) return admission.Answer<Residency>(Residency());
  hold->Seal();

  // A Submit function must not wait for its own launch, or for a request that
  // is waiting for that launch.
  accesses.erase(
      std::ranges::remove_if(accesses, IsListedInRunningLaunch).begin(),
      accesses.end());
  if (accesses.empty()) {
    hold->Take(SpillHandle::Lock(*spill), /*overtakes=*/false);
    return admission.Answer<Residency>(Residency(std::move(hold)));
  }
  if (!hold->HasConflictingRequests()) accesses.clear();
  if (accesses.empty() && hold->TryTake(options.priority))
    return admission.Answer<Residency>(Residency(std::move(hold)));

  BERTH_RETURN_IF_ERROR(CheckCouldBeResident(runtime, *hold));
  const bool waits = options.wait > absl::ZeroDuration();
  AdmissionLimiter& limiter = waits ? spill->waiting : spill->immediate;
  AdmissionLimiter::Permit permit = limiter.Enter();
  if (!permit) {
    return AdmissionError(limiter, waits ? "residencies that may wait"
                                         : "residencies and spills");
  }
  auto request = MakeRef<ResidencyRequest>(runtime, std::move(permit),
                                           std::move(hold), options);
  request->Start(accesses);
  return StatePtr<Residency>(std::move(request));
}

}  // namespace

absl::StatusOr<Residency> ShareOrMakeResident(const Runtime& runtime,
                                              const View& buffer,
                                              bool written) {
  if (runtime.forked()) return ForkedError();
  if (buffer.bytes() == 0) return Residency();
  auto hold = std::make_shared<PageHold>(runtime.spill().handle,
                                         PageHold::Holder::kResidency);
  hold->Add(buffer, written);
  if (hold->TryShare()) return Residency(std::move(hold));

  std::vector<AnyBuffer> reads;
  std::vector<WritableBuffer> writes;
  if (written) {
    writes.emplace_back(DeviceRef<std::byte>(buffer));
  } else {
    reads.emplace_back(DeviceRef<std::byte>(buffer));
  }
  BERTH_ASSIGN_OR_RETURN(StatePtr<Residency> reply,
                         SendResidency(runtime, reads, writes, {}));
  return Future<Residency>(std::move(reply)).Get();
}

absl::Status CheckCouldBeResident(const Runtime& runtime,
                                  const PageHold& hold) {
  std::vector<uint64_t> bytes(runtime.device_count());
  for (const auto& [buffer, pages] : hold.pages())
    bytes[buffer->device] += pages.bytes();
  for (const std::shared_ptr<DeviceHandle>& device : runtime.devices()) {
    const uint64_t needed = bytes[device->info.index];
    if (needed <= device->pool.capacity_bytes()) continue;
    return NeverFits(absl::StrFormat(
        "%d bytes (%s) can never be resident at once. %s: %d bytes in all",
        needed, FormatSize(needed), device->info.name,
        device->pool.capacity_bytes()));
  }
  return absl::OkStatus();
}

absl::Status CheckListed(const Runtime& runtime, const View& buffer,
                         const char* list, size_t index) {
  absl::Status status = buffer.status();
  if (status.ok())
    status = runtime.planner().CheckOwner(*buffer.block(), "buffer");
  if (status.ok()) return status;
  return Annotate(status, absl::StrFormat("%s[%d]", list, index));
}

RefPtr<Transfer> PlanWaitForEarlier(
    std::span<const Planner::BufferAccess> buffers,
    CallbackTransfer::Done done) {
  RefPtr<Transfer> wait = MakeRef<CallbackTransfer>(std::move(done));
  Planner::PlanWaits(/*device=*/0, buffers, *wait);
  wait->Seal();
  // The wait accesses nothing, so no MakeResident needs to wait for it.
  wait->registrations = nullptr;
  return wait;
}

PendingCall::PendingCall(SpillHandle& spill, List list, uint64_t number,
                         std::span<const BufferRange> ranges,
                         std::vector<View> buffers)
    : spill_(spill),
      list_(list),
      number_(number),
      buffers_(std::move(buffers)) {
  const SpillHandle::Lock lock(spill_);
  for (const auto& [buffer, range] : ranges)
    (buffer->*list_).emplace(number_, buffer->PagesAround(range));
}

PendingCall::~PendingCall() {
  {
    const SpillHandle::Lock lock(spill_);
    for (const View& buffer : buffers_)
      (SpillableOf(*buffer.block()).*list_).erase(number_);
  }
  spill_.NoteChange();
}

}  // namespace berth::internal

namespace berth {

Future<Residency> Service::MakeResident(
    const std::vector<AnyBuffer>& reads,
    const std::vector<WritableBuffer>& writes, ResidencyOptions options) const {
  return Future<Residency>(internal::SendOrRefuse<Residency>(
      runtime_, [&](const internal::Runtime& runtime) {
        return internal::SendResidency(runtime, reads, writes, options);
      }));
}

absl::Status Residency::RecordUse(StreamView stream) const {
  if (hold_ == nullptr) return absl::OkStatus();
  // Any device of the stream's back end can follow the stream. As for a copy,
  // a default stream means a GPU's if the buffers are on both kinds of device.
  internal::DeviceHandle* chosen = nullptr;
  for (const internal::View& buffer : hold_->buffers()) {
    internal::DeviceHandle& device = internal::DeviceOf(*buffer.block());
    const internal::Processor& processor = *device.info.processor;
    const bool follows = internal::CanWaitFor(processor, stream);
    if (follows || chosen == nullptr) chosen = &device;
    if (follows && !processor.properties().capabilities.host_addressable) break;
  }
  return chosen->RecordUse(stream, {}, hold_);
}

}  // namespace berth
