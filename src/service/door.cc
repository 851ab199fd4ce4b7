#include "service/door.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <type_traits>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "actors/device_blocks.h"
#include "berth/device_ref.h"
#include "berth/host_buf.h"
#include "core/errors.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "service/copy_request.h"

namespace berth::internal {
namespace {

// Uploads a few elements, and then doubles them on the device. That takes any
// element size, and needs nothing of a back end but copies.
CopyList Repeat(const View& to, std::span<const std::byte> value) {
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

std::shared_ptr<HostAccessIndex> MakeHostAccessIndex(
    ClaimDoor::DeviceHandles devices, const DeviceHandle& host) {
  if (devices.size() == 1) return nullptr;
  std::vector<const AdmissionLimiter*> queues;
  for (const std::shared_ptr<DeviceHandle>& device : devices)
    queues.push_back(&device->copies);
  return std::make_shared<HostAccessIndex>(
      host.service(), queues,
      [&host](const void* pointer) { return host.pool.Contains(pointer); });
}

}  // namespace

Door::Door(Setup setup, Planner planner, const Options& options)
    : devices_(std::move(setup.devices)),
      host_(std::move(setup.host)),
      planner_(std::move(planner)),
      admission_(*setup.environment, *setup.callbacks,
                 host_->supervisor().deadlines, options.max_queued_requests),
      claims_({&admission_, devices_, &host_,
               std::move(setup.pinned_source_near), setup.pressure},
              options.tenant_quotas),
      host_accesses_(MakeHostAccessIndex(devices_, *host_)) {}

DeviceHandle* Door::FindDevice(absl::string_view backend,
                               std::optional<int> ordinal) const {
  for (const std::shared_ptr<DeviceHandle>& device : devices_) {
    const DeviceProperties& own = device->processor().properties();
    if (own.backend == backend && own.ordinal == ordinal.value_or(own.ordinal))
      return device.get();
  }
  return nullptr;
}

View Door::Wrap(int device, const void* data, Elements elements,
                std::shared_ptr<const void> owner) {
  if (admission_.closed()) return View::Invalid(admission_.CheckOpen());
  const absl::StatusOr<uint64_t> bytes =
      BytesOf(elements.count, elements.element_bytes);
  if (!bytes.ok()) return View::Invalid(bytes.status());
  if (*bytes > Pool::kMaxCapacity) {
    return View::Invalid(absl::InvalidArgumentError(
        absl::StrFormat("%d bytes are more than any device has", *bytes)));
  }
  if (*bytes != 0 && data == nullptr) {
    return View::Invalid(absl::InvalidArgumentError(
        absl::StrFormat("cannot wrap %d bytes at a null pointer", *bytes)));
  }
  if (*bytes != 0) {
    DeviceHandle& handle = *devices_[device];
    absl::Status status = handle.CallDriver(
        [&] { return handle.processor().CheckRange(data, *bytes); });
    if (!status.ok()) return View::Invalid(std::move(status));
  }
  const Block::Ownership ownership = Block::OwnershipOf(owner);
  return MakeWrappedView(devices_[device], data, *bytes, std::move(owner),
                         ownership);
}

template <typename Plan>
StatePtr<void> Door::SendCopy(const CopyOptions& options, Plan plan) {
  if (absl::Status open = admission_.Check(); !open.ok())
    return admission_.Answer<void>(std::move(open));
  RefPtr<Transfer> transfer =
      MakeRef<CopyRequest>(admission_.callbacks(), devices_);
  if (absl::Status planned = plan(*transfer); !planned.ok())
    return admission_.Answer<void>(std::move(planned));
  if (absl::Status sent = SendTransfer(transfer, options); !sent.ok())
    return admission_.Answer<void>(std::move(sent));
  return transfer;
}

// Flattened, because calls would be a tenth of a small copy's instructions.
[[gnu::flatten]] StatePtr<void> Door::Copy(const View& to, const View& from,
                                           size_t element_bytes,
                                           const CopyOptions& options) {
  return SendCopy(options, [&](Transfer& transfer) {
    return planner_.Plan(to, from, element_bytes, transfer);
  });
}

StatePtr<void> Door::CopyMany(CopyList list, const CopyOptions& options) {
  return SendCopy(options, [&](Transfer& transfer) {
    return planner_.Plan(std::move(list), transfer);
  });
}

StatePtr<void> Door::Fill(const View& to, std::span<const std::byte> value,
                          const CopyOptions& options) {
  absl::Status status = admission_.Check();
  if (status.ok()) status = Annotate(to.status(), "destination");
  if (status.ok()) status = planner_.CheckOwner(*to.block(), "destination");
  if (!status.ok() || to.bytes() == 0)
    return admission_.Answer<void>(std::move(status));
  if (std::any_of(value.begin(), value.end(),
                  [](std::byte byte) { return byte != std::byte{0}; })) {
    return CopyMany(Repeat(to, value), options);
  }
  return SendCopy(options, [&](Transfer& transfer) {
    const std::span all(to.data(), to.bytes());
    Planner::PlanZero(*to.block(), {&all, 1}, transfer);
    return absl::OkStatus();
  });
}

StatePtr<DeviceLoad> Door::GetLoad(int device) {
  StatePtr<DeviceLoad> reply = SendQuery<message::GetLoad, DeviceLoad>(
      device, &DeviceHandle::queries, "queries");
  if (reply->ready()) return reply;
  // The actor's answer is better, since it follows the requests before it.
  constexpr absl::Duration kPatience = absl::Milliseconds(100);
  admission_.deadlines().Add(
      reply, admission_.In(kPatience),
      [state = reply.get(), handle = devices_[device].get()] {
        state->Reply(handle->State().load);
        return true;
      });
  return reply;
}

StatePtr<MemoryStats> Door::GetMemoryStats(int device) {
  return SendQuery<message::GetMemoryStats, MemoryStats>(
      device, &DeviceHandle::queries, "queries");
}

StatePtr<std::vector<LiveBuffer>> Door::GetSnapshot(int device) {
  return SendQuery<message::GetSnapshot, std::vector<LiveBuffer>>(
      device, &DeviceHandle::queries, "queries");
}

StatePtr<void> Door::ResetStats(int device, Reset reset) {
  return SendQuery<message::ResetStats, void>(device, &DeviceHandle::queries,
                                              "queries", reset);
}

StatePtr<void> Door::EmptyCache(int device) {
  return SendQuery<message::EmptyCache, void>(device, &DeviceHandle::queries,
                                              "queries");
}

// It queues with the copies, and its ticket says which of them came before.
StatePtr<void> Door::Synchronize(int device) {
  return SendQuery<message::Synchronize, void>(device, &DeviceHandle::copies,
                                               "copies");
}

StatePtr<void> Door::DrainDevice(int device, absl::Duration timeout) {
  const Instant deadline = admission_.In(timeout);
  StatePtr<void> reply = SendQuery<message::Drain, void>(
      device, &DeviceHandle::queries, "queries", deadline,
      devices_[device]->pool.resumes());
  if (!reply->ready()) admission_.KeepDeadline(*reply, deadline);
  return reply;
}

// Here and not by message, so that the very next placement sees it.
absl::Status Door::Resume(int device) {
  BERTH_RETURN_IF_ERROR(admission_.CheckOpen());
  DeviceHandle& handle = *devices_[device];
  handle.pool.Resume();
  handle.pool_address.Send(message::Wake{});
  handle.placement().NoteRoom();
  return handle.pool.failure();
}

void Door::Close() {
  if (!admission_.Close()) return;
  for (AdmissionLimiter* limiter : Limiters()) limiter->Close();
  devices_.front()->placement().address.Send(message::EndWaits{});
  host_->placement().address.Send(message::EndWaits{});
  for (const auto& device : devices_)
    device->pool_address.Send(message::EndWaits{});
}

bool Door::idle() const {
  const std::vector<AdmissionLimiter*> limiters = Limiters();
  return std::all_of(
      limiters.begin(), limiters.end(),
      [](const AdmissionLimiter* limiter) { return limiter->depth() == 0; });
}

void Door::Drain() const {
  for (AdmissionLimiter* limiter : Limiters()) {
    // Another thread's Close may not have come this far.
    limiter->Close();
    limiter->Drain();
  }
}

absl::Status Door::SendTransfer(const RefPtr<Transfer>& transfer,
                                const CopyOptions& options) {
  if (transfer->ops.empty()) {
    transfer->Reply(absl::OkStatus());
    return absl::OkStatus();
  }
  transfer->priority = options.priority;
  transfer->sent = admission_.environment().Now();
  if (options.deadline == absl::InfiniteFuture() &&
      options.after.kind() == After::Kind::kNothing && !TrySend(transfer)) {
    return absl::OkStatus();
  }
  return SendWithOptions(transfer, options);
}

[[gnu::noinline]] absl::Status Door::SendWithOptions(
    const RefPtr<Transfer>& transfer, const CopyOptions& options) {
  if (options.deadline != absl::InfiniteFuture()) {
    const absl::Duration left =
        options.deadline - admission_.environment().WallTime();
    if (left <= absl::ZeroDuration()) {
      return absl::DeadlineExceededError(
          absl::StrCat("the copy's deadline passed ",
                       absl::FormatDuration(-left), " before it was sent"));
    }
    transfer->deadline = Later(transfer->sent, left);
  }
  if (options.after.kind() != After::Kind::kNothing) {
    BERTH_RETURN_IF_ERROR(CaptureAfter(options.after, *transfer));
  }

  std::optional<Instant> give_up;
  while (const std::optional<int> refused = TrySend(transfer)) {
    DeviceHandle& handle = *devices_[*refused];
    // It has no share on a device that it would only wait for.
    const auto* const part =
        std::ranges::find(transfer->parts, *refused, &DevicePart::device);
    const uint64_t bytes = part == transfer->parts.end() ? 0 : part->bytes;
    if (!give_up)
      give_up =
          std::min(transfer->deadline, admission_.In(options.wait_for_room));
    if (options.wait_for_room > absl::ZeroDuration() &&
        handle.copies.AwaitRoom(bytes, *give_up))
      continue;
    absl::Status full =
        RefusalAt(handle.copies, absl::StrCat("copies on ", handle.name()));
    if (!handle.pool.stalled() || handle.copies.closed()) return full;
    return Unavailable(
        Reason::kStalled,
        absl::StrCat(handle.name(), " is stalled, and ", full.message()));
  }
  if (transfer->deadline != kNever) {
    admission_.deadlines().Add(
        transfer, transfer->deadline + Admission::kSlack,
        [late = transfer.get()] { return late->ReplyEarly(PastDeadline()); });
  }
  return absl::OkStatus();
}

std::optional<int> Door::TrySend(const RefPtr<Transfer>& transfer) {
  if (transfer->parts.size() == 1) {
    DevicePart& only = transfer->parts.front();
    if (!TryAdmit(only)) return only.device;
    if (host_accesses_ == nullptr || host_accesses_->MaySkip(*transfer)) {
      SendPart(transfer, only);
      return std::nullopt;
    }
    only.permit.Release();
  }
  return TrySendInOrder(transfer);
}

// It is admitted on every device or on none.
[[gnu::noinline]] std::optional<int> Door::TrySendInOrder(
    const RefPtr<Transfer>& transfer) {
  const std::lock_guard lock(host_accesses_->mutex());
  const std::vector<HostWait> waits = host_accesses_->FindWaits(*transfer);
  transfer->AddPartsFor(waits);
  for (DevicePart& part : transfer->parts) {
    if (TryAdmit(part)) continue;
    const int full = part.device;
    for (DevicePart& other : transfer->parts) other.permit.Release();
    transfer->RemovePartsThatOnlyWait();
    return full;
  }
  host_accesses_->Add(*transfer);
  transfer->AddWaits(waits);
  for (const DevicePart& part : transfer->parts) SendPart(transfer, part);
  return std::nullopt;
}

bool Door::TryAdmit(DevicePart& part) {
  part.permit = devices_[part.device]->copies.Enter(part.bytes);
  part.ticket = part.permit.ticket();
  return static_cast<bool>(part.permit);
}

void Door::SendPart(const RefPtr<Transfer>& transfer, const DevicePart& part) {
  DeviceHandle& handle = *devices_[part.device];
  message::Copy copy{transfer};
  if (!handle.TryPush(copy)) handle.copy_address.Send(std::move(copy));
}

absl::Status Door::CaptureAfter(After after, Transfer& transfer) const {
  // Where a GPU and a cpu device share the copy, a default stream is the GPU's.
  Processor* processor = nullptr;
  for (const DevicePart& part : transfer.parts) {
    processor = &devices_[part.device]->processor();
    if (CanFollow(*processor, after) &&
        !processor->properties().capabilities.host_addressable)
      break;
  }
  if (!CanFollow(*processor, after)) {
    if (const DeviceHandle* other = FindDevice(after.backend(), std::nullopt))
      processor = &other->processor();
  }
  BERTH_RETURN_IF_ERROR(CheckFollows(*processor, after));
  BERTH_ASSIGN_OR_RETURN(transfer.after, host_->CallDriver([&] {
    return processor->Capture(after);
  }));
  return absl::OkStatus();
}

template <typename Message, typename T, typename... More>
StatePtr<T> Door::SendQuery(int device, AdmissionLimiter DeviceHandle::*limiter,
                            const char* queue, More... more) {
  if (absl::Status open = admission_.Check(); !open.ok())
    return admission_.Answer<T>(open);
  DeviceHandle& target = *handle(device);
  AdmissionLimiter::Permit permit = (target.*limiter).Enter();
  if (!permit) {
    return admission_.Answer<T>(
        RefusalAt(target.*limiter, absl::StrCat(queue, " on ", target.name())));
  }
  auto request = MakeRef<Request<T>>(admission_.callbacks(), std::move(permit));
  if (std::is_same_v<Message, message::Drain> ||
      target.placement().is_routing()) {
    target.placement().Route(
        message::Forward{target.slot(), Message{request, more...}});
  } else {
    target.pool_address.Send(Message{request, more...});
  }
  return request;
}

std::vector<AdmissionLimiter*> Door::Limiters() const {
  std::vector<AdmissionLimiter*> limiters;
  for (PlacementHandle* actor_handle :
       {&devices_.front()->placement(), &host_->placement()}) {
    limiters.push_back(&actor_handle->immediate);
    limiters.push_back(&actor_handle->waiting);
  }
  limiters.push_back(&host_->queries);
  for (const std::shared_ptr<DeviceHandle>& device : devices_) {
    limiters.push_back(&device->copies);
    limiters.push_back(&device->queries);
    limiters.push_back(&device->recorded_uses);
  }
  return limiters;
}

}  // namespace berth::internal
