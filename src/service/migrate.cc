// Migrate. The copy cannot be sent until the destination is allocated, but must
// be ordered as of the call. So the call sends a barrier, which waits for
// earlier writes to the source, and holds back later ones until the copy ends.

#include <array>
#include <atomic>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "actors/device_blocks.h"
#include "berth/service.h"
#include "core/status_macros.h"
#include "service/allocate.h"
#include "service/ordering_barrier.h"

namespace berth::internal {
namespace {

// The state of Migrate's future. Its steps run on different actors, ordered by
// messages. Only the allocation and the barrier's wait run concurrently.
class Migration final : public FutureState<View> {
 public:
  Migration(const Runtime& runtime, const View& source,
            RefPtr<AllocateRequest> allocation)
      : FutureState(runtime.admission().callbacks()),
        runtime_(runtime),
        source_(source.block()),
        piece_{nullptr, source.data(), source.bytes()},
        allocation_(std::move(allocation)) {}

  absl::Status Start(const View& source);

 private:
  class SourceBarrier;
  class Copy;

  void OnCancel() override { allocation_->Cancel(); }

  enum class Allocation : uint8_t { kPending, kGranted, kRefused };

  void OnAllocated(Result<View> target);
  void OnDeadline();
  void CopyIfReady();
  void ReleaseBarrier(const absl::Status& outcome);
  void Finish(const absl::Status& barrier_outcome);

  const Runtime& runtime_;
  // The source allocation, which `barrier_` keeps alive.
  Block* const source_;
  const Piece piece_;
  const RefPtr<AllocateRequest> allocation_;
  RefPtr<OrderingBarrier> barrier_;
  // Counts down as the allocation and the wait for earlier writes end.
  std::atomic<int> steps_before_copy_ = 2;
  std::atomic<Allocation> allocation_state_ = Allocation::kPending;
  Result<View> target_;
  bool copied_ = false;
};

class Migration::SourceBarrier final : public OrderingBarrier {
 public:
  SourceBarrier(Migration* owner, const View& source)
      : OrderingBarrier(
            nullptr, owner->runtime_.devices(), source.device(),
            std::array{Planner::BufferAccess{&source, /*written=*/false}}),
        owner_(owner) {}

 private:
  void OnEarlierDone() override { owner_->CopyIfReady(); }
  void Answer(absl::Status status) override {
    std::exchange(owner_, {})->Finish(status);
  }
  void AnswerEarly(const absl::Status& why) override {
    owner_->Reply(StillRunning(why));
  }

  RefPtr<Migration> owner_;
};

class Migration::Copy final : public Transfer {
 public:
  explicit Copy(Migration* owner) : Transfer(nullptr), owner_(owner) {}

 private:
  void Answer(absl::Status status) override {
    owner_->copied_ = status.ok();
    owner_->ReleaseBarrier(status);
  }

  const RefPtr<Migration> owner_;
};

absl::Status Migration::Start(const View& source) {
  barrier_ = MakeRef<SourceBarrier>(this, source);
  if (absl::Status sent = SendTransfer(runtime_, barrier_, {}); !sent.ok()) {
    barrier_ = {};
    allocation_->Answer(sent);
    return sent;
  }
  allocation_->redirect = [self = RefPtr(this)](Result<View> target) {
    // Release the temporary extra quota here, because the supervisor's deadline
    // list can keep this request alive long after the reply.
    self->allocation_->allowance = nullptr;
    self->OnAllocated(std::move(target));
  };
  if (const Instant deadline = allocation_->deadline.value_or(kNever);
      deadline != kNever) {
    runtime_.admission().deadlines().Add(
        RefPtr<FutureCore>(this), deadline + Admission::kDeadlineSlack, [this] {
          OnDeadline();
          return true;
        });
  }
  SendAllocation(runtime_, allocation_);
  return absl::OkStatus();
}

// The supervisor calls this at the deadline if the destination's actor, or the
// source's actor (which releases the barrier), is blocked in the driver.
void Migration::OnDeadline() {
  OnAllocated(Admission::WaitEndedError());
  if (allocation_state_ == Allocation::kGranted) return;
  allocation_->Cancel();
  Reply(Admission::WaitEndedError());
}

void Migration::OnAllocated(Result<View> target) {
  // Only the first call counts, so memory granted after the deadline is freed.
  Allocation pending = Allocation::kPending;
  if (!allocation_state_.compare_exchange_strong(
          pending, target.ok() ? Allocation::kGranted : Allocation::kRefused))
    return;
  // With no destination, there is no need to wait for the earlier writes.
  if (!target.ok()) barrier_->StopWaiting();
  target_ = std::move(target);
  CopyIfReady();
}

void Migration::CopyIfReady() {
  if (--steps_before_copy_ != 0) return;
  if (!target_.ok() || barrier_->failed())
    return ReleaseBarrier(absl::OkStatus());
  const RefPtr<Transfer> copy = MakeRef<Copy>(this);
  copied_ = piece_.bytes == 0;
  if (copied_) return ReleaseBarrier(absl::OkStatus());
  runtime_.planner().PlanBehindBarrier(*target_, *source_, piece_.from, *copy);
  if (absl::Status sent = SendTransfer(runtime_, copy, {}); !sent.ok()) {
    copy->ops.clear();
    ReleaseBarrier(
        absl::IsFailedPrecondition(sent)
            ? absl::CancelledError(
                  "the service shut down before the migration's copy began")
            : sent);
  }
}

void Migration::ReleaseBarrier(const absl::Status& outcome) {
  if (!outcome.ok()) target_ = outcome;
  barrier_->Release();
}

void Migration::Finish(const absl::Status& barrier_outcome) {
  barrier_ = {};
  if (!copied_ && target_.ok()) target_ = barrier_outcome;
  Reply(std::move(target_));
}

absl::StatusOr<StatePtr<View>> SendMigration(const Runtime& runtime,
                                             const View& source,
                                             size_t alignment,
                                             AllocateOptions options) {
  BERTH_RETURN_IF_ERROR(source.status());
  BERTH_RETURN_IF_ERROR(
      runtime.planner().CheckOwner(*source.block(), "buffer"));
  options = InheritOptions(source, options);
  options.devices.Remove(source.device());
  bool has_destination = false;
  for (int device = 0; device < runtime.device_count(); ++device)
    has_destination |= options.devices.contains(device);
  if (!has_destination) {
    return absl::InvalidArgumentError(
        absl::StrCat("the buffer is on device ", source.device(),
                     ", and the request allows no other"));
  }
  options.zeroed = false;
  BERTH_ASSIGN_OR_RETURN(
      RefPtr<AllocateRequest> allocation,
      AdmitAllocation(runtime, {source.bytes(), 1, alignment}, options));
  if (allocation->has_quota())
    allocation->allowance = AllowanceFor(source, allocation->tenant);
  auto migration = MakeRef<Migration>(runtime, source, std::move(allocation));
  BERTH_RETURN_IF_ERROR(migration->Start(source));
  return StatePtr<View>(std::move(migration));
}

}  // namespace
}  // namespace berth::internal

namespace berth {

internal::StatePtr<internal::View> Service::MigrateBytes(
    const internal::View& buffer, size_t alignment,
    const AllocateOptions& options) const {
  return internal::SendOrRefuse<internal::View>(
      runtime_, [&](const auto& runtime) {
        return internal::SendMigration(runtime, buffer, alignment, options);
      });
}

}  // namespace berth
