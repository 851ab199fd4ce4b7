// Copy, CopyMany and Fill. Each is checked, planned, admitted and sent on the
// caller's thread.

#include "service/copy.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "berth/host_buf.h"
#include "berth/service.h"
#include "core/errors.h"
#include "core/object_cache.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

// The request behind the future of a Copy, CopyMany or Fill.
class CopyRequest final : public Transfer {
 public:
  explicit CopyRequest(const Runtime& runtime)
      : Transfer(runtime.admission().callbacks()),
        service_(runtime.number()),
        runtime_(runtime) {}

  static void* operator new(size_t /*bytes*/) {
    return ObjectCache<CopyRequest>::Allocate();
  }
  static void operator delete(void* storage) {
    ObjectCache<CopyRequest>::Free(storage);
  }

  // Null unless the copy belongs to `service`; any other Runtime may be gone.
  const Runtime* RuntimeIfOwnedBy(uint64_t service) const {
    return service == service_ ? &runtime_ : nullptr;
  }

 private:
  void OnCancel() override { CancelTransfer(runtime_.devices(), *this); }

  const uint64_t service_;
  const Runtime& runtime_;
};

bool TryAdmit(const Runtime& runtime, DevicePart& part) {
  part.permit = runtime.device(part.device).inbox.copies.Enter(part.bytes);
  part.ticket = part.permit.ticket();
  return static_cast<bool>(part.permit);
}

// Like TrySend, for a transfer that involves several devices, or may share host
// memory with another device. Admits the transfer on every device or on none.
// The lock makes all devices see these transfers in one order. Otherwise copies
// from A to B and from B to A could each wait for the other.
[[gnu::noinline]] std::optional<int> TrySendInOrder(
    const Runtime& runtime, const RefPtr<Transfer>& transfer) {
  HostAccessIndex& index = *runtime.host_accesses();
  const std::lock_guard lock(index.mutex());
  const std::vector<HostWait> waits = index.FindWaits(*transfer);
  for (DevicePart& part : transfer->parts) {
    if (TryAdmit(runtime, part)) continue;
    for (DevicePart& other : transfer->parts) other.permit.Release();
    return part.device;
  }
  index.Add(*transfer);
  transfer->AddWaits(waits);
  for (const DevicePart& part : transfer->parts)
    runtime.device(part.device).inbox.Send(message::Copy{transfer});
  return std::nullopt;
}

// Returns the device whose queue is full, or nothing if the transfer was sent.
std::optional<int> TrySend(const Runtime& runtime,
                           const RefPtr<Transfer>& transfer) {
  if (transfer->parts.size() == 1) {
    DevicePart& only = transfer->parts.front();
    if (!TryAdmit(runtime, only)) return only.device;
    const HostAccessIndex* const index = runtime.host_accesses();
    if (index == nullptr || index->MaySkip(*transfer)) {
      runtime.device(only.device).inbox.Send(message::Copy{transfer});
      return std::nullopt;
    }
    only.permit.Release();
  }
  return TrySendInOrder(runtime, transfer);
}

absl::Status CaptureAfter(const Runtime& runtime, After after,
                          Transfer& transfer) {
  // In a copy between a GPU and a cpu device, a default stream means the GPU's.
  Processor* processor = nullptr;
  for (const DevicePart& part : transfer.parts) {
    processor = runtime.device(part.device).info.processor.get();
    if (CanWaitFor(*processor, after) &&
        !processor->properties().capabilities.host_addressable)
      break;
  }
  if (!CanWaitFor(*processor, after)) {
    if (const DeviceHandle* other =
            runtime.FindDevice(after.backend(), std::nullopt))
      processor = other->info.processor.get();
  }
  BERTH_RETURN_IF_ERROR(CheckCanWaitFor(*processor, after));
  BERTH_ASSIGN_OR_RETURN(transfer.after, runtime.host()->CallDriver([&] {
    return processor->Capture(after);
  }));
  return absl::OkStatus();
}

// The slow path of SendTransfer: for a deadline, `after`, or a full queue.
[[gnu::noinline]] absl::Status SendWithOptions(const Runtime& runtime,
                                               const RefPtr<Transfer>& transfer,
                                               const CopyOptions& options) {
  if (options.deadline != absl::InfiniteFuture()) {
    const absl::Duration left =
        options.deadline - runtime.admission().environment().WallTime();
    if (left <= absl::ZeroDuration()) {
      return absl::DeadlineExceededError(
          absl::StrCat("the copy's deadline passed ",
                       absl::FormatDuration(-left), " before it was sent"));
    }
    transfer->deadline = Later(transfer->sent, left);
  }
  if (options.after.kind() != After::Kind::kNothing) {
    BERTH_RETURN_IF_ERROR(CaptureAfter(runtime, options.after, *transfer));
  }

  std::optional<Instant> give_up;
  while (const std::optional<int> refused = TrySend(runtime, transfer)) {
    DeviceHandle& device = runtime.device(*refused);
    if (!give_up)
      give_up =
          std::min(transfer->deadline,
                   runtime.admission().DeadlineAfter(options.wait_for_room));
    if (options.wait_for_room > absl::ZeroDuration() &&
        device.inbox.copies.AwaitRoom(transfer->PartOf(*refused).bytes,
                                      *give_up))
      continue;
    absl::Status full = AdmissionError(
        device.inbox.copies, absl::StrCat("copies on ", device.info.name));
    if (!device.health.stalled() || device.inbox.copies.closed()) return full;
    return Unavailable(
        Reason::kStalled,
        absl::StrCat(device.info.name, " is stalled, and ", full.message()));
  }
  if (transfer->deadline != kNever) {
    runtime.admission().deadlines().Add(
        transfer, transfer->deadline + Admission::kDeadlineSlack,
        [late = transfer.get()] { return late->ReplyEarly(PastDeadline()); });
  }
  return absl::OkStatus();
}

// `plan(planner, transfer)` fills in the new request, and returns a status.
template <typename Plan>
Future<void> SendCopy(const Runtime* runtime, const CopyOptions& options,
                      Plan plan) {
  if (runtime == nullptr) return Future<void>(Ready<void>(MovedFromError()));
  const Admission& admission = runtime->admission();
  if (absl::Status open = admission.Check(); !open.ok())
    return Future<void>(admission.Answer<void>(std::move(open)));
  RefPtr<Transfer> transfer = MakeRef<CopyRequest>(*runtime);
  if (absl::Status planned = plan(runtime->planner(), *transfer); !planned.ok())
    return Future<void>(admission.Answer<void>(std::move(planned)));
  if (absl::Status sent = SendTransfer(*runtime, transfer, options); !sent.ok())
    return Future<void>(admission.Answer<void>(std::move(sent)));
  return Future<void>(std::move(transfer));
}

// Returns copies that fill `to`: an upload of a few elements, then device
// copies that each double the filled part. Needs no kernel, for any value size.
CopyList MakeFillList(const View& to, std::span<const std::byte> value) {
  constexpr size_t kSeedBytes = 16 * kKiB;
  const DeviceRef<std::byte> whole(to);
  std::vector<std::byte> seed(
      std::min(to.bytes(),
               std::max<size_t>(kSeedBytes / value.size(), 1) * value.size()));
  for (size_t at = 0; at < seed.size(); at += value.size())
    std::memcpy(&seed[at], value.data(), value.size());
  size_t done = seed.size();
  CopyList list;
  list.Add(whole.Slice(0, done), HostBuf(std::move(seed)));
  for (; done < whole.size(); done *= 2) {
    const size_t more = std::min(done, whole.size() - done);
    list.Add(whole.Slice(done, more), whole.Slice(0, more));
  }
  return list;
}

}  // namespace

absl::Status SendTransfer(const Runtime& runtime,
                          const RefPtr<Transfer>& transfer,
                          const CopyOptions& options) {
  if (transfer->ops.empty()) {
    transfer->Reply(absl::OkStatus());
    return absl::OkStatus();
  }
  transfer->priority = options.priority;
  transfer->sent = runtime.admission().environment().Now();
  if (options.deadline == absl::InfiniteFuture() &&
      options.after.kind() == After::Kind::kNothing &&
      !TrySend(runtime, transfer)) {
    return absl::OkStatus();
  }
  return SendWithOptions(runtime, transfer, options);
}

Future<void> SendCopyList(const Runtime* runtime, CopyList list,
                          const CopyOptions& options) {
  return SendCopy(runtime, options,
                  [&](const Planner& planner, Transfer& transfer) {
                    return planner.Plan(std::move(list), transfer);
                  });
}

void CancelTransfer(DeviceHandles devices, Transfer& transfer) {
  for (const DevicePart& part : transfer.parts)
    devices[part.device]->inbox.Send(message::CancelCopy{RefPtr(&transfer)});
}

bool MakeStreamWait(FutureCore& request, backend::Stream& stream,
                    DeviceHandle& device) {
  auto* const copy = dynamic_cast<CopyRequest*>(&request);
  // Holding a queue slot delays shutdown, and so keeps Berth's streams alive.
  const AdmissionLimiter::Permit permit = device.inbox.queries.Enter();
  const Runtime* const runtime =
      copy != nullptr && permit ? copy->RuntimeIfOwnedBy(device.info.service)
                                : nullptr;
  if (runtime == nullptr) return false;
  for (const DevicePart& part : copy->parts) {
    const auto query = MakeRef<Request<std::vector<StreamView>>>(
        nullptr, AdmissionLimiter::Permit());
    runtime->device(part.device)
        .inbox.Send(message::AwaitQueued{RefPtr<Transfer>(copy), query});
    // Also stop if the copy has replied, as a stalled device may never answer.
    while (!query->WaitFor(absl::Milliseconds(1))) {
      if (copy->ready()) return false;
    }
    const absl::StatusOr<std::vector<StreamView>> queued_in = query->Take();
    if (!queued_in.ok()) return false;
    for (const StreamView other : *queued_in) {
      if (!CanWaitFor(*device.info.processor, other) ||
          !stream.Wait(other).ok())
        return false;
    }
  }
  return true;
}

}  // namespace berth::internal

namespace berth {

using internal::Planner;
using internal::Transfer;

// Inlines all callees, as call overhead is 10% of a small copy's instructions.
[[gnu::flatten]] Future<void> Service::CopyBytes(
    const internal::View& to, const internal::View& from, size_t element_bytes,
    const CopyOptions& options) const {
  return internal::SendCopy(
      runtime_.get(), options, [&](const Planner& planner, Transfer& transfer) {
        return planner.Plan(to, from, element_bytes, transfer);
      });
}

Future<void> Service::CopyMany(CopyList list, CopyOptions options) const {
  return internal::SendCopyList(runtime_.get(), std::move(list), options);
}

Future<void> Service::FillBytes(const internal::View& to,
                                std::span<const std::byte> value,
                                const CopyOptions& options) const {
  const auto plan = [&](const Planner& planner,
                        Transfer& transfer) -> absl::Status {
    BERTH_RETURN_IF_ERROR(internal::Annotate(to.status(), "destination"));
    BERTH_RETURN_IF_ERROR(planner.CheckOwner(*to.block(), "destination"));
    if (to.bytes() == 0) return absl::OkStatus();
    if (std::ranges::count(value, std::byte{0}) != std::ssize(value))
      return planner.Plan(internal::MakeFillList(to, value), transfer);
    const std::span all(to.data(), to.bytes());
    Planner::PlanZero(*to.block(), {&all, 1}, transfer);
    return absl::OkStatus();
  };
  return internal::SendCopy(runtime_.get(), options, plan);
}

}  // namespace berth
