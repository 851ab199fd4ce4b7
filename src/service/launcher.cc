#include "service/launcher.h"

#include <array>
#include <atomic>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "berth/current.h"
#include "core/errors.h"
#include "core/profile_range.h"
#include "core/status_macros.h"
#include "core/user_code.h"
#include "service/access.h"
#include "service/ordering_barrier.h"

namespace berth::internal {

namespace {

thread_local bool in_launch = false;

}  // namespace

class Launcher::Launch final : public OrderingBarrier {
 public:
  Launch(const Door& door, Launcher& launcher,
         std::span<const Planner::BufferAccess> buffers,
         LaunchFunction function)
      : OrderingBarrier(door.admission().callbacks(), door.devices(),
                        launcher.device_->device(), buffers),
        launcher_(launcher),
        function_(std::move(function)) {}

 private:
  void OnCancel() override {
    if (!begun_) StopWaiting();
  }

  // Even after a failure, since destroying the function is user code too.
  void OnEarlierDone() override {
    launcher_.worker_.Post([self = RefPtr(this)] { self->Run(); });
  }

  void Run() {
    begun_ = true;
    if (cancelled()) Fail(absl::CancelledError("the launch was cancelled"));
    std::unique_ptr<Fence> fence;
    // The function may use the caller's memory, so no early reply may pass it.
    if (!failed() && BeginHostAccess()) {
      fence = launcher_.Run(function_, *this);
      EndHostAccess();
    }
    if (fence == nullptr) return Finish();
    auto use = std::make_shared<message::KeepUntil::Use>();
    use->fence = std::move(fence);
    use->then = [self = RefPtr(this)](const absl::Status& outcome) {
      if (!outcome.ok()) self->Fail(outcome);
      if (!outcome.ok() && !absl::IsDataLoss(outcome))
        return self->FinishWhileWorkMayRun();
      self->launcher_.worker_.Post([self] { self->Finish(); });
    };
    launcher_.device_->copy_address.Send(message::KeepUntil{std::move(use)});
  }

  // What the function captured lasts as long as the work that it queued.
  void Finish() {
    function_ = nullptr;
    Release();
  }

  // The actor keeps this request until the work is known to be over, and with
  // it the function and the buffers.
  void FinishWhileWorkMayRun() {
    for (const CopyOp& op : holding_ops()) {
      Block* const block =
          op.to.block() != nullptr ? op.to.block() : op.from.block();
      if (block == nullptr) continue;
      block->AddUser();
      kept_.emplace_back(block, nullptr, 0);
    }
    Release();
  }

  Launcher& launcher_;
  LaunchFunction function_;
  std::vector<View> kept_;
  std::atomic<bool> begun_ = false;
};

StatePtr<void> Launcher::Submit(Door& door, LaunchFunction function,
                                std::span<const Planner::BufferAccess> buffers,
                                const CopyOptions& options) {
  if (absl::Status status = Check(door, buffers); !status.ok())
    return door.admission().Answer<void>(status);
  // With no buffer it still needs a place in the queue.
  const View nothing;
  const Planner::BufferAccess placeholder{&nothing, /*written=*/false};
  RefPtr<Transfer> launch = MakeRef<Launch>(
      door, *this, buffers.empty() ? std::span(&placeholder, 1) : buffers,
      std::move(function));
  if (absl::Status sent = door.SendTransfer(launch, options); !sent.ok())
    return door.admission().Answer<void>(sent);
  return launch;
}

bool Launcher::IsInLaunch() { return in_launch; }

absl::Status Launcher::Check(
    const Door& door, std::span<const Planner::BufferAccess> buffers) const {
  BERTH_RETURN_IF_ERROR(door.admission().Check());
  BERTH_RETURN_IF_ERROR(CheckFollows(device_->processor(), StreamView()));
  if (!worker_.Prepare()) {
    // It also has none after a shutdown.
    BERTH_RETURN_IF_ERROR(door.admission().Check());
    return NoThread("launches");
  }
  std::array<size_t, 2> counts = {};
  for (const auto& [buffer, written] : buffers) {
    absl::Status status = buffer->status();
    if (status.ok())
      status = door.planner().CheckOwner(*buffer->block(), "buffer");
    if (status.ok() && buffer->device() != device_->device() &&
        buffer->block()->kind() != Block::Kind::kPinned) {
      status = absl::InvalidArgumentError(
          absl::StrCat(buffer->Describe("buffer", 1),
                       " is neither pinned nor on ", device_->name()));
    }
    const size_t index = counts[written ? 1 : 0]++;
    if (!status.ok())
      return Annotate(
          status,
          absl::StrFormat("%s[%d]", written ? "writes" : "reads", index));
  }
  return absl::OkStatus();
}

std::unique_ptr<Fence> Launcher::Run(LaunchFunction& function,
                                     Transfer& request) {
  const ProfileRange range("launch", 0);
  Processor& processor = device_->processor();
  const absl::Status status =
      CatchAsStatus("the launch", [&]() -> absl::Status {
        if (!stream_) {
          BERTH_ASSIGN_OR_RETURN(
              auto stream, processor.CreateStream(/*high_priority=*/false));
          stream_ = Access::MakeStream(device_, std::move(stream));
        }
        const StreamGuard current(*stream_);
        BERTH_RETURN_IF_ERROR(current.status());
        in_launch = true;
        return function(*stream_);
      });
  in_launch = false;
  device_->ReportIfFatal(status);
  if (!status.ok()) request.Fail(status);
  if (!stream_) return nullptr;

  // Even a function that failed may have queued work on the buffers.
  absl::StatusOr<std::unique_ptr<Fence>> fence =
      device_->CallDriver([&] { return processor.Capture(*stream_); });
  if (fence.ok()) return *std::move(fence);
  const absl::Status ended = stream_->Synchronize();
  device_->AwaitStreamFunctionsAfter(ended);
  if (!ended.ok()) request.Fail(ended);
  return nullptr;
}

}  // namespace berth::internal
