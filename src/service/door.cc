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
#include "actors/station_blocks.h"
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
    ClaimDoor::Stations devices, const Station& host) {
  if (devices.size() == 1) return nullptr;
  std::vector<const Gate*> queues;
  for (const std::shared_ptr<Station>& device : devices)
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
      entrance_(*setup.environment, *setup.callbacks,
                host_->supervisor().deadlines, options.max_queued_requests),
      claims_({&entrance_, devices_, &host_,
               std::move(setup.pinned_source_near), setup.pressure},
              options.tenant_quotas),
      host_accesses_(MakeHostAccessIndex(devices_, *host_)) {}

Station* Door::FindStation(absl::string_view backend,
                           std::optional<int> ordinal) const {
  for (const std::shared_ptr<Station>& device : devices_) {
    const DeviceProperties& own = device->processor().properties();
    if (own.backend == backend && own.ordinal == ordinal.value_or(own.ordinal))
      return device.get();
  }
  return nullptr;
}

View Door::Wrap(int device, const void* data, Elements elements,
                std::shared_ptr<const void> owner) {
  if (entrance_.closed()) return View::Invalid(entrance_.CheckOpen());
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
    Station& station = *devices_[device];
    absl::Status status = station.Ask(
        [&] { return station.processor().CheckRange(data, *bytes); });
    if (!status.ok()) return View::Invalid(std::move(status));
  }
  const Block::Ownership ownership = Block::OwnershipOf(owner);
  return MakeWrappedView(devices_[device], data, *bytes, std::move(owner),
                         ownership);
}

template <typename Plan>
StatePtr<void> Door::SendCopy(const CopyOptions& options, Plan plan) {
  if (absl::Status open = entrance_.Check(); !open.ok())
    return entrance_.Answer<void>(std::move(open));
  RefPtr<Transfer> transfer =
      MakeRef<CopyRequest>(entrance_.callbacks(), devices_);
  if (absl::Status planned = plan(*transfer); !planned.ok())
    return entrance_.Answer<void>(std::move(planned));
  if (absl::Status sent = SendTransfer(transfer, options); !sent.ok())
    return entrance_.Answer<void>(std::move(sent));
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
  absl::Status status = entrance_.Check();
  if (status.ok()) status = Annotate(to.status(), "destination");
  if (status.ok()) status = planner_.CheckOwner(*to.block(), "destination");
  if (!status.ok() || to.bytes() == 0)
    return entrance_.Answer<void>(std::move(status));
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
      device, &Station::queries, "queries");
  if (reply->ready()) return reply;
  // The actor's answer is better, since it follows the requests before it.
  constexpr absl::Duration kPatience = absl::Milliseconds(100);
  entrance_.deadlines().Add(
      reply, entrance_.In(kPatience),
      [state = reply.get(), station = devices_[device].get()] {
        state->Reply(station->State().load);
        return true;
      });
  return reply;
}

StatePtr<MemoryStats> Door::GetMemoryStats(int device) {
  return SendQuery<message::GetMemoryStats, MemoryStats>(
      device, &Station::queries, "queries");
}

StatePtr<std::vector<LiveBuffer>> Door::GetSnapshot(int device) {
  return SendQuery<message::GetSnapshot, std::vector<LiveBuffer>>(
      device, &Station::queries, "queries");
}

StatePtr<void> Door::ResetStats(int device, Reset reset) {
  return SendQuery<message::ResetStats, void>(device, &Station::queries,
                                              "queries", reset);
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

StatePtr<void> Door::DrainDevice(int device, absl::Duration timeout) {
  const Instant deadline = entrance_.In(timeout);
  StatePtr<void> reply = SendQuery<message::Drain, void>(
      device, &Station::queries, "queries", deadline,
      devices_[device]->pool.resumes());
  if (!reply->ready()) entrance_.KeepDeadline(*reply, deadline);
  return reply;
}

// Here and not by message, so that the very next placement sees it.
absl::Status Door::Resume(int device) {
  BERTH_RETURN_IF_ERROR(entrance_.CheckOpen());
  Station& station = *devices_[device];
  station.pool.Resume();
  station.pool_address.Send(message::Wake{});
  station.placement().NoteRoom();
  return station.pool.failure();
}

void Door::Close() {
  if (!entrance_.Close()) return;
  for (Gate* gate : Gates()) gate->Close();
  devices_.front()->placement().address.Send(message::EndWaits{});
  host_->placement().address.Send(message::EndWaits{});
  for (const auto& device : devices_)
    device->pool_address.Send(message::EndWaits{});
}

bool Door::idle() const {
  const std::vector<Gate*> gates = Gates();
  return std::all_of(gates.begin(), gates.end(),
                     [](const Gate* gate) { return gate->depth() == 0; });
}

void Door::Drain() const {
  for (Gate* gate : Gates()) {
    // Another thread's Close may not have come this far.
    gate->Close();
    gate->Drain();
  }
}

absl::Status Door::SendTransfer(const RefPtr<Transfer>& transfer,
                                const CopyOptions& options) {
  if (transfer->legs.empty()) {
    transfer->Reply(absl::OkStatus());
    return absl::OkStatus();
  }
  transfer->priority = options.priority;
  transfer->sent = entrance_.environment().Now();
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
        options.deadline - entrance_.environment().WallTime();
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
    Station& station = *devices_[*refused];
    // It has no share on a device that it would only wait for.
    const auto* const share =
        std::ranges::find(transfer->shares, *refused, &Share::device);
    const uint64_t bytes = share == transfer->shares.end() ? 0 : share->bytes;
    if (!give_up)
      give_up =
          std::min(transfer->deadline, entrance_.In(options.wait_for_room));
    if (options.wait_for_room > absl::ZeroDuration() &&
        station.copies.AwaitRoom(bytes, *give_up))
      continue;
    absl::Status full =
        RefusalAt(station.copies, absl::StrCat("copies on ", station.name()));
    if (!station.pool.stalled() || station.copies.closed()) return full;
    return Unavailable(
        Reason::kStalled,
        absl::StrCat(station.name(), " is stalled, and ", full.message()));
  }
  if (transfer->deadline != kNever) {
    entrance_.deadlines().Add(
        transfer, transfer->deadline + Entrance::kSlack,
        [late = transfer.get()] { return late->ReplyEarly(PastDeadline()); });
  }
  return absl::OkStatus();
}

std::optional<int> Door::TrySend(const RefPtr<Transfer>& transfer) {
  if (transfer->shares.size() == 1) {
    Share& only = transfer->shares.front();
    if (!TryAdmit(only)) return only.device;
    if (host_accesses_ == nullptr || host_accesses_->MaySkip(*transfer)) {
      SendShare(transfer, only);
      return std::nullopt;
    }
    only.pass.Release();
  }
  return TrySendInOrder(transfer);
}

// It is admitted on every device or on none.
[[gnu::noinline]] std::optional<int> Door::TrySendInOrder(
    const RefPtr<Transfer>& transfer) {
  const std::lock_guard lock(host_accesses_->mutex());
  const std::vector<HostWait> waits = host_accesses_->FindWaits(*transfer);
  transfer->AddSharesFor(waits);
  for (Share& share : transfer->shares) {
    if (TryAdmit(share)) continue;
    const int full = share.device;
    for (Share& other : transfer->shares) other.pass.Release();
    transfer->RemoveSharesThatOnlyWait();
    return full;
  }
  host_accesses_->Add(*transfer);
  transfer->AddWaits(waits);
  for (const Share& share : transfer->shares) SendShare(transfer, share);
  return std::nullopt;
}

bool Door::TryAdmit(Share& share) {
  share.pass = devices_[share.device]->copies.Enter(share.bytes);
  share.ticket = share.pass.ticket();
  return static_cast<bool>(share.pass);
}

void Door::SendShare(const RefPtr<Transfer>& transfer, const Share& share) {
  Station& station = *devices_[share.device];
  message::Copy copy{transfer};
  if (!station.TryPush(copy)) station.copy_address.Send(std::move(copy));
}

absl::Status Door::CaptureAfter(After after, Transfer& transfer) const {
  // Where a GPU and a cpu device share the copy, a default stream is the GPU's.
  Processor* processor = nullptr;
  for (const Share& share : transfer.shares) {
    processor = &devices_[share.device]->processor();
    if (CanFollow(*processor, after) &&
        !processor->properties().capabilities.host_addressable)
      break;
  }
  if (!CanFollow(*processor, after)) {
    if (const Station* other = FindStation(after.backend(), std::nullopt))
      processor = &other->processor();
  }
  BERTH_RETURN_IF_ERROR(CheckFollows(*processor, after));
  BERTH_ASSIGN_OR_RETURN(transfer.after,
                         host_->Ask([&] { return processor->Capture(after); }));
  return absl::OkStatus();
}

template <typename Message, typename T, typename... More>
StatePtr<T> Door::SendQuery(int device, Gate Station::*gate, const char* queue,
                            More... more) {
  if (absl::Status open = entrance_.Check(); !open.ok())
    return entrance_.Answer<T>(open);
  Station& target = *station(device);
  Gate::Pass pass = (target.*gate).Enter();
  if (!pass) {
    return entrance_.Answer<T>(
        RefusalAt(target.*gate, absl::StrCat(queue, " on ", target.name())));
  }
  auto request = MakeRef<Request<T>>(entrance_.callbacks(), std::move(pass));
  if (std::is_same_v<Message, message::Drain> ||
      target.placement().is_routing()) {
    target.placement().Route(
        message::Relay{target.slot(), Message{request, more...}});
  } else {
    target.pool_address.Send(Message{request, more...});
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
