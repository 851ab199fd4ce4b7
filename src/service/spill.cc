// Spill and Discard. Each waits for the earlier requests on its buffers, and
// then sends the spill actor a SpillRequest for each device. A Discard is a
// write, so it also holds back later requests until it has ended.

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "actors/device_blocks.h"
#include "berth/service.h"
#include "core/errors.h"
#include "core/status_macros.h"
#include "service/access.h"
#include "service/copy.h"
#include "service/ordering_barrier.h"
#include "service/residency.h"

namespace berth::internal {
namespace {

// The state of the future of a Spill or a Discard. After Start, its steps run
// on actors, one after another.
class SpillCall final : public FutureState<void> {
 public:
  // `buffers` are spillable, and none is empty.
  SpillCall(const Runtime& runtime, AdmissionLimiter::Permit permit,
            std::vector<View> buffers, bool discard)
      : FutureState(runtime.admission().callbacks()),
        runtime_(runtime),
        spill_(*runtime.spill().handle),
        permit_(std::move(permit)),
        buffers_(std::move(buffers)),
        discard_(discard) {}

  void Start();

 private:
  class Barrier;

  struct OnDevice {
    std::shared_ptr<SpillRequest> request = std::make_shared<SpillRequest>();
    std::optional<PendingCall> pending = std::nullopt;
  };

  void OnCancel() override;
  void DivideByDevice(uint64_t number);
  void SendRequests();
  void OnPagesGone();
  // The bytes to discard that share a page with other bytes.
  std::vector<View> PartialPages() const;
  bool IsDiscarded(const SpillableBuffer& buffer, Extent bytes) const;
  void Finish(const absl::Status& status);

  const Runtime& runtime_;
  SpillHandle& spill_;
  AdmissionLimiter::Permit permit_;
  std::vector<View> buffers_;
  const bool discard_;
  std::map<int, OnDevice> devices_;
  // Waits for the earlier requests. For a Discard, it is a Barrier.
  RefPtr<Transfer> wait_;
  size_t requests_left_ = 0;
  // Unset until the requests are sent.
  std::optional<absl::Status> outcome_;
};

class SpillCall::Barrier final : public OrderingBarrier {
 public:
  Barrier(SpillCall* call, std::span<const Planner::BufferAccess> buffers)
      : OrderingBarrier(nullptr, call->runtime_.devices(), /*device=*/0,
                        buffers),
        call_(call) {}

 private:
  void OnEarlierDone() override {
    failed() ? Release() : call_->SendRequests();
  }
  // A cancellation that came too late fails the barrier, but not the call.
  void Answer(absl::Status status) override {
    const RefPtr<SpillCall> call = std::move(call_);
    call->Finish(call->outcome_.value_or(status));
  }
  void AnswerEarly(const absl::Status& /*why*/) override {}

  RefPtr<SpillCall> call_;
};

void SpillCall::Start() {
  // The call can finish, and clear `buffers_`, as soon as the wait is sent.
  const std::vector<View> buffers = buffers_;
  std::vector<Planner::BufferAccess> accesses;
  accesses.reserve(buffers.size());
  for (const View& buffer : buffers)
    accesses.push_back({&buffer, /*written=*/true});

  const std::lock_guard in_order(spill_.order_mutex);
  DivideByDevice(spill_.NextNumber());
  if (discard_) {
    wait_ = MakeRef<Barrier>(this, accesses);
  } else {
    wait_ = PlanWaitForEarlier(
        accesses, [self = RefPtr(this)](const absl::Status& waited) {
          waited.ok() ? self->SendRequests() : self->Finish(waited);
        });
  }
  if (const absl::Status sent = SendTransfer(runtime_, wait_, {}); !sent.ok()) {
    wait_ = {};
    Finish(sent);
  }
}

void SpillCall::OnCancel() {
  CancelTransfer(runtime_.devices(), *wait_);
  for (const auto& [device, own] : devices_) {
    own.request->cancelled = true;
    spill_.actor.Send(message::WithdrawSpill{own.request});
  }
}

void SpillCall::DivideByDevice(uint64_t number) {
  BufferRanges ranges;
  std::map<int, std::vector<View>> buffers;
  for (const View& buffer : buffers_) {
    ranges.push_back({&SpillableOf(*buffer.block()),
                      Extent::Of(buffer.data(), buffer.bytes())});
    buffers[buffer.device()].push_back(buffer);
  }
  MergeRanges(ranges);
  for (const BufferRange& range : ranges)
    devices_[range.buffer->device].request->ranges.push_back(range);
  for (auto& [device, own] : devices_) {
    own.request->device = device;
    own.request->discard = discard_;
    own.request->number = number;
    if (discard_) continue;
    own.pending.emplace(spill_, &SpillableBuffer::pending_spills, number,
                        own.request->ranges, std::move(buffers[device]));
  }
}

void SpillCall::SendRequests() {
  outcome_ = absl::OkStatus();
  requests_left_ = devices_.size();
  for (auto& [device, own] : devices_) {
    own.request->done = [self = RefPtr(this),
                         &pending = own.pending](const absl::Status& status) {
      pending.reset();
      self->outcome_->Update(status);
      if (--self->requests_left_ == 0) self->OnPagesGone();
    };
    spill_.actor.Send(message::SpillPages{own.request});
  }
}

void SpillCall::OnPagesGone() {
  if (!discard_) return Finish(*outcome_);
  const std::vector<View> partial = PartialPages();
  if (partial.empty() || !outcome_->ok())
    return static_cast<Barrier&>(*wait_).Release();
  const RefPtr<Transfer> zeroing = MakeRef<CallbackTransfer>(
      [self = RefPtr(this)](const absl::Status& status) {
        self->outcome_->Update(status);
        static_cast<Barrier&>(*self->wait_).Release();
      });
  Planner::PlanZeroBehindBarrier(partial, *zeroing);
  runtime_.spill().SendUnordered(zeroing);
}

std::vector<View> SpillCall::PartialPages() const {
  std::vector<View> partial;
  for (const auto& [device, own] : devices_) {
    for (const auto& [buffer, range] : own.request->ranges) {
      Extent whole = buffer->PagesWithin(range);
      if (whole.empty()) whole = {range.end, range.end};
      for (const Extent rest :
           {Extent{range.begin, whole.begin}, Extent{whole.end, range.end}}) {
        if (rest.begin >= rest.end || IsDiscarded(*buffer, rest)) continue;
        buffer->block->AddUser();
        partial.emplace_back(buffer->block, buffer->OnDevice(rest.begin).data,
                             rest.bytes());
      }
    }
  }
  return partial;
}

bool SpillCall::IsDiscarded(const SpillableBuffer& buffer, Extent bytes) const {
  const SpillHandle::Lock lock(spill_);
  const auto [run, state] = SpillTable::RunAt(buffer, bytes.begin);
  return run.Covers(bytes) && state.place == SpillTable::Place::kAbsent &&
         state.backing == SpillTable::Backing::kZeros;
}

// A Canceller can keep this object alive, so let go of the buffers.
void SpillCall::Finish(const absl::Status& status) {
  for (auto& [device, own] : devices_) own.pending.reset();
  buffers_.clear();
  permit_.Release();
  Reply(status);
}

template <typename Buffer>
absl::StatusOr<StatePtr<void>> SendSpill(const Runtime& runtime,
                                         const std::vector<Buffer>& list,
                                         bool discard) {
  BERTH_RETURN_IF_ERROR(runtime.admission().Check());
  std::vector<View> buffers;
  for (size_t i = 0; i < list.size(); ++i) {
    const View& buffer = Access::BytesOf(list[i]);
    BERTH_RETURN_IF_ERROR(CheckListed(runtime, buffer, "buffers", i));
    if (buffer.bytes() == 0) continue;
    if (!buffer.block()->is_spillable()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("buffers[%d]: %s was not allocated as kSpillable", i,
                          buffer.Describe("buffer", 1)));
    }
    buffers.push_back(buffer);
  }
  if (buffers.empty())
    return runtime.admission().Answer<void>(absl::OkStatus());
  AdmissionLimiter& limiter = runtime.spill().handle->immediate;
  AdmissionLimiter::Permit permit = limiter.Enter();
  if (!permit) return AdmissionError(limiter, "residencies and spills");
  auto call = MakeRef<SpillCall>(runtime, std::move(permit), std::move(buffers),
                                 discard);
  call->Start();
  return StatePtr<void>(std::move(call));
}

}  // namespace
}  // namespace berth::internal

namespace berth {

Future<void> Service::Spill(const std::vector<AnyBuffer>& buffers) const {
  return Future<void>(internal::SendOrRefuse<void>(
      runtime_, [&](const internal::Runtime& runtime) {
        return internal::SendSpill(runtime, buffers, /*discard=*/false);
      }));
}

Future<void> Service::Discard(
    const std::vector<WritableBuffer>& buffers) const {
  return Future<void>(internal::SendOrRefuse<void>(
      runtime_, [&](const internal::Runtime& runtime) {
        return internal::SendSpill(runtime, buffers, /*discard=*/true);
      }));
}

}  // namespace berth
