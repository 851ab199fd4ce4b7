// Submit. A launch is an OrderingBarrier on its buffers. When earlier requests
// on them have ended, and the spillable ones are resident, a worker calls the
// application's function. The barrier is released when the GPU work that the
// function queued has ended too.

#include <array>
#include <atomic>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "actors/spill/page_hold.h"
#include "backend/stream_observer.h"
#include "berth/current.h"
#include "core/errors.h"
#include "core/profile_range.h"
#include "core/status_macros.h"
#include "core/user_code.h"
#include "service/access.h"
#include "service/ordering_barrier.h"
#include "service/residency.h"

namespace berth::internal {
namespace {

using BufferAccesses = std::span<const Planner::BufferAccess>;

// Counts one launch in a device's load for as long as it exists.
class CountedLaunch {
 public:
  explicit CountedLaunch(std::shared_ptr<DeviceHandle> device)
      : device_(std::move(device)) {
    ++device_->telemetry.launches;
  }
  CountedLaunch(const CountedLaunch&) = delete;
  CountedLaunch& operator=(const CountedLaunch&) = delete;
  ~CountedLaunch() { --device_->telemetry.launches; }

 private:
  const std::shared_ptr<DeviceHandle> device_;
};

class Launch final : public OrderingBarrier {
 public:
  Launch(Runtime& runtime, int device, BufferAccesses buffers,
         LaunchFunction function)
      : OrderingBarrier(runtime.admission().callbacks(), runtime.devices(),
                        device, buffers),
        device_(runtime.devices()[device]),
        launcher_(runtime.launcher(device)),
        function_(std::move(function)),
        counted_(device_) {
    for (const auto& [buffer, written] : buffers) {
      if (buffer->bytes() == 0 || !buffer->block()->is_spillable()) continue;
      if (hold_ == nullptr) {
        hold_ = std::make_shared<PageHold>(device_->spill,
                                           PageHold::Holder::kLaunch);
      }
      hold_->Add(*buffer, written);
      accesses_.push_back(
          {Extent::Of(buffer->data(), buffer->bytes()), written});
    }
    if (hold_ == nullptr) return;
    hold_->Seal();
    hold_request_ = std::make_shared<HoldRequest>();
    hold_request_->may_notify = runtime.pressure().MayNotifyForThisThread();
    hold_request_->number = device_->spill->NextNumber();
  }

  // The pages of the launch's spillable buffers. Null if there are none.
  const PageHold* hold() const { return hold_.get(); }

 private:
  // The buffers and captures that a launch's GPU work may still be using.
  struct InUse {
    std::vector<View> buffers;
    LaunchFunction function;
  };

  void OnCancel() override {
    if (begun_) return;
    StopWaiting();
    if (hold_request_ != nullptr) device_->spill->Withdraw(hold_request_);
  }

  void OnEarlierDone() override {
    if (hold_ == nullptr || failed() || hold_->TryTake(/*priority=*/0))
      return PostToWorker();
    hold_request_->hold = hold_;
    hold_request_->deadline = deadline;
    hold_request_->done = [self = RefPtr(this)](const auto& hold) {
      if (!hold.ok()) self->Fail(hold.status());
      self->PostToWorker();
    };
    device_->spill->Send(hold_request_);
  }

  // Call it even on failure: `function_`'s destructor is user code, which an
  // actor must not run.
  void PostToWorker() {
    launcher_.worker.Post([self = RefPtr(this)] { self->Run(); });
  }

  void Run() {
    begun_ = true;
    if (cancelled()) Fail(absl::CancelledError("the launch was cancelled"));
    std::unique_ptr<Fence> fence;
    // The function may use the caller's memory, so no timeout may reply early.
    if (!failed() && BeginHostAccess()) {
      fence = CallFunction();
      EndHostAccess();
    }
    if (fence == nullptr) return Finish();
    auto use = std::make_shared<message::KeepUntil::Use>();
    use->fence = std::move(fence);
    use->hold = std::move(hold_);
    use->then = [self = RefPtr(this),
                 kept = InUse()](const absl::Status& outcome) mutable {
      if (!outcome.ok()) self->Fail(outcome);
      if (!outcome.ok() && !absl::IsDataLoss(outcome))
        return self->FinishWhileWorkMayRun(kept);
      self->launcher_.worker.Post([self] { self->Finish(); });
    };
    device_->inbox.Send(message::KeepUntil{std::move(use)});
  }

  // Destroys `function_` only after the GPU work, which may use its captures.
  void Finish() {
    function_ = nullptr;
    hold_ = nullptr;
    counted_.reset();
    Release();
  }

  // Releases the barrier while the GPU work may still run. Moves the function
  // and buffers to `kept`, which the actor drops once the work ends. This
  // request is a poor owner: a future or deadline can keep it much longer.
  void FinishWhileWorkMayRun(InUse& kept) {
    kept.function = std::exchange(function_, nullptr);
    for (const CopyOp& op : holding_ops()) {
      Block* const block =
          op.to.block() != nullptr ? op.to.block() : op.from.block();
      if (block == nullptr) continue;
      block->AddUser();
      kept.buffers.emplace_back(block, nullptr, 0);
    }
    counted_.reset();
    Release();
  }

  // Returns a fence behind the function's GPU work, or null if none is pending.
  std::unique_ptr<Fence> CallFunction();

  const std::shared_ptr<DeviceHandle>& device_;
  Runtime::Launcher& launcher_;
  LaunchFunction function_;
  std::optional<CountedLaunch> counted_;
  std::vector<LaunchAccess> accesses_;
  std::shared_ptr<PageHold> hold_;
  std::shared_ptr<HoldRequest> hold_request_;
  std::atomic<bool> begun_ = false;
};

std::unique_ptr<Fence> Launch::CallFunction() {
  std::optional<Stream>& stream = launcher_.stream;
  const ProfileRange range("launch", 0);
  Processor& processor = *device_->info.processor;
  const absl::Status status =
      CatchAsStatus("the launch", [&]() -> absl::Status {
        if (!stream) {
          BERTH_ASSIGN_OR_RETURN(
              auto made, processor.CreateStream(/*high_priority=*/false));
          stream = Access::MakeStream(device_, WithObservers(std::move(made)));
        }
        const StreamGuard current(*stream);
        BERTH_RETURN_IF_ERROR(current.status());
        in_launch = true;
        running_launch_accesses = accesses_;
        return function_(*stream);
      });
  in_launch = false;
  running_launch_accesses = {};
  device_->ReportIfFatal(status);
  if (!status.ok()) Fail(status);
  if (!stream) return nullptr;

  // Even a function that failed may have queued work on the buffers.
  absl::StatusOr<std::unique_ptr<Fence>> fence =
      device_->CallDriver([&] { return processor.Capture(*stream); });
  if (fence.ok()) return *std::move(fence);
  const absl::Status ended = stream->Synchronize();
  device_->AwaitStreamFunctionsAfter(ended);
  if (!ended.ok()) Fail(ended);
  return nullptr;
}

absl::Status CheckLaunch(Runtime& runtime, int index, BufferAccesses buffers) {
  const DeviceInfo& device = runtime.device(index).info;
  BERTH_RETURN_IF_ERROR(runtime.admission().Check());
  BERTH_RETURN_IF_ERROR(CheckCanWaitFor(*device.processor, StreamView()));
  if (!runtime.launcher(index).worker.Prepare()) {
    // Prepare also fails after a shutdown, which is then the better error.
    BERTH_RETURN_IF_ERROR(runtime.admission().Check());
    return NoThread("launches");
  }
  std::array<size_t, 2> counts = {};
  for (const auto& [buffer, written] : buffers) {
    absl::Status status = buffer->status();
    if (status.ok())
      status = runtime.planner().CheckOwner(*buffer->block(), "buffer");
    if (status.ok() && buffer->device() != index &&
        buffer->block()->kind() != Block::Kind::kPinned) {
      status = absl::InvalidArgumentError(
          absl::StrCat(buffer->Describe("buffer", 1),
                       " is neither pinned nor on ", device.name));
    }
    const size_t number = counts[written ? 1 : 0]++;
    if (!status.ok())
      return Annotate(
          status,
          absl::StrFormat("%s[%d]", written ? "writes" : "reads", number));
  }
  return absl::OkStatus();
}

absl::StatusOr<StatePtr<void>> SendLaunch(Runtime& runtime, int device,
                                          LaunchFunction function,
                                          BufferAccesses buffers,
                                          const CopyOptions& options) {
  BERTH_RETURN_IF_ERROR(CheckLaunch(runtime, device, buffers));
  // A barrier needs at least one buffer, so use an empty one if there is none.
  const View nothing;
  const Planner::BufferAccess placeholder{&nothing, /*written=*/false};
  RefPtr<Launch> launch = MakeRef<Launch>(
      runtime, device, buffers.empty() ? std::span(&placeholder, 1) : buffers,
      std::move(function));
  if (launch->hold() != nullptr)
    BERTH_RETURN_IF_ERROR(CheckCouldBeResident(runtime, *launch->hold()));
  BERTH_RETURN_IF_ERROR(SendTransfer(runtime, launch, options));
  return StatePtr<void>(std::move(launch));
}

}  // namespace
}  // namespace berth::internal

namespace berth {

Future<void> Device::SubmitFunction(internal::LaunchFunction launch,
                                    const std::vector<AnyBuffer>& reads,
                                    const std::vector<WritableBuffer>& writes,
                                    const CopyOptions& options) const {
  if (!ok()) return Future<void>(internal::Ready<void>(status()));
  std::vector<internal::Planner::BufferAccess> buffers;
  buffers.reserve(reads.size() + writes.size());
  for (const AnyBuffer& buffer : reads)
    buffers.push_back({&internal::Access::BytesOf(buffer), /*written=*/false});
  for (const AnyBuffer& buffer : writes)
    buffers.push_back({&internal::Access::BytesOf(buffer), /*written=*/true});
  return Future<void>(
      runtime_->admission().FutureOrError<void>(internal::SendLaunch(
          *runtime_, index_, std::move(launch), buffers, options)));
}

}  // namespace berth
