// The requests about a whole pool or device: statistics, health, emptying the
// cache, Synchronize and Drain.

#include <functional>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "berth/service.h"
#include "core/errors.h"
#include "core/fork.h"
#include "core/status_macros.h"
#include "service/access.h"

namespace berth {
namespace {

using internal::DeviceHandle;
using internal::Reset;
using internal::Runtime;
using internal::StatePtr;
namespace message = internal::message;

// Stands for the pinned pool where a device's index is expected.
constexpr int kPinnedPool = -1;

// Sends `Message{request, more...}` to a pool's actor.
template <typename Message, typename T, typename... More>
StatePtr<T> SendQuery(const std::shared_ptr<Runtime>& service, int index,
                      More... more) {
  const auto send = [&](const Runtime& runtime) -> absl::StatusOr<StatePtr<T>> {
    BERTH_RETURN_IF_ERROR(runtime.admission().Check());
    DeviceHandle& pool =
        index == kPinnedPool ? *runtime.host() : runtime.device(index);
    // Synchronize takes a slot in the copy queue, to be ordered among copies.
    constexpr bool kIsCopy = std::is_same_v<Message, message::Synchronize>;
    internal::AdmissionLimiter& limiter =
        kIsCopy ? pool.inbox.copies : pool.inbox.queries;
    internal::AdmissionLimiter::Permit permit = limiter.Enter();
    if (!permit) {
      return AdmissionError(
          limiter,
          absl::StrCat(kIsCopy ? "copies" : "queries", " on ", pool.info.name));
    }
    auto request = internal::MakeRef<internal::Request<T>>(
        runtime.admission().callbacks(), std::move(permit));
    // Route through the placement actor, to stay behind allocations it holds.
    if (std::is_same_v<Message, message::Drain> ||
        pool.placement->is_routing()) {
      pool.placement->Route(
          message::Forward{pool.info.slot(), Message{request, more...}});
    } else {
      pool.inbox.Send(Message{request, more...});
    }
    return StatePtr<T>(std::move(request));
  };
  return internal::SendOrRefuse<T>(service, send);
}

// SendQuery, for a Device that may be invalid.
template <typename Message, typename T, typename... More>
Future<T> AskDevice(const Device& device, More... more) {
  return Future<T>(device.ok() ? SendQuery<Message, T>(
                                     internal::Access::RuntimePtrOf(device),
                                     device.index(), more...)
                               : internal::Ready<T>(device.status()));
}

}  // namespace

Future<DeviceLoad> Device::Stats() const {
  if (!ok()) return Future<DeviceLoad>(internal::Ready<DeviceLoad>(status()));
  StatePtr<DeviceLoad> reply =
      SendQuery<message::GetLoad, DeviceLoad>(runtime_, index_);
  // Ask the actor, so that the answer reflects all earlier requests. If the
  // actor is blocked, the supervisor replies with the last published load.
  if (!reply->ready()) {
    const internal::Admission& admission = runtime_->admission();
    admission.deadlines().Add(
        reply, admission.DeadlineAfter(absl::Milliseconds(100)),
        [state = reply.get(), device = &runtime_->device(index_)] {
          state->Reply(device->State().load);
          return true;
        });
  }
  return Future<DeviceLoad>(std::move(reply));
}

Future<MemoryStats> Device::MemoryStats() const {
  return AskDevice<message::GetMemoryStats, berth::MemoryStats>(*this);
}

Future<void> Device::ResetPeakStats() const {
  return AskDevice<message::ResetStats, void>(*this, Reset::kPeaks);
}

Future<void> Device::ResetAccumulatedStats() const {
  return AskDevice<message::ResetStats, void>(*this, Reset::kAccumulated);
}

Future<std::vector<LiveBuffer>> Device::Snapshot() const {
  return AskDevice<message::GetSnapshot, std::vector<LiveBuffer>>(*this);
}

Future<void> Device::EmptyCache() const {
  return AskDevice<message::EmptyCache, void>(*this);
}

Future<void> Device::Synchronize() const {
  return AskDevice<message::Synchronize, void>(*this);
}

Future<MemoryStats> Service::HostMemoryStats() const {
  return Future<MemoryStats>(
      SendQuery<message::GetMemoryStats, MemoryStats>(runtime_, kPinnedPool));
}

Future<void> Service::ResetHostPeakStats() const {
  return Future<void>(SendQuery<message::ResetStats, void>(
      runtime_, kPinnedPool, Reset::kPeaks));
}

Future<void> Service::ResetHostAccumulatedStats() const {
  return Future<void>(SendQuery<message::ResetStats, void>(
      runtime_, kPinnedPool, Reset::kAccumulated));
}

Future<std::vector<LiveBuffer>> Service::HostSnapshot() const {
  return Future<std::vector<LiveBuffer>>(
      SendQuery<message::GetSnapshot, std::vector<LiveBuffer>>(runtime_,
                                                               kPinnedPool));
}

Future<void> Service::EmptyHostCache() const {
  return Future<void>(
      SendQuery<message::EmptyCache, void>(runtime_, kPinnedPool));
}

Future<void> Service::Drain(int device, absl::Duration timeout) const {
  if (absl::Status known = this->device(device).status(); !known.ok())
    return Future<void>(internal::Ready<void>(std::move(known)));
  const internal::Instant deadline =
      runtime_->admission().DeadlineAfter(timeout);
  StatePtr<void> reply = SendQuery<message::Drain, void>(
      runtime_, device, deadline, runtime_->device(device).health.resumes());
  if (!reply->ready()) runtime_->admission().EnforceDeadline(*reply, deadline);
  return Future<void>(std::move(reply));
}

// Sets the health with no message, so the next allocation sees the change.
absl::Status Service::Resume(int device) const {
  BERTH_RETURN_IF_ERROR(this->device(device).status());
  BERTH_RETURN_IF_ERROR(runtime_->admission().CheckOpen());
  DeviceHandle& resumed = runtime_->device(device);
  resumed.health.Resume();
  resumed.NoteHealthChanged();
  return resumed.health.failure();
}

DeviceState Device::Health() const {
  const auto device = internal::Access::HandleOf(*this);
  if (!device.ok())
    return {.load = {.health = berth::Health::kFailed},
            .cause = device.status()};
  // Start a driver query, so a later Health call sees an idle device's failure.
  (*device)->ResampleIfOld(runtime_->admission().environment().Now());
  return (*device)->State();
}

std::vector<DeviceState> Service::Health() const {
  std::vector<DeviceState> states;
  states.reserve(device_count());
  for (int i = 0; i < device_count(); ++i) states.push_back(device(i).Health());
  return states;
}

absl::StatusOr<Subscription> Service::Subscribe(
    std::function<void(std::span<const DeviceState>)> callback) const {
  if (!runtime_) return internal::MovedFromError();
  if (!callback) return absl::InvalidArgumentError("the callback is null");
  BERTH_RETURN_IF_ERROR(runtime_->admission().CheckOpen());
  Subscription subscription;
  subscription.subscriber_ = internal::LeakInChild(
      std::make_shared<internal::Subscriber>(std::move(callback)));
  if (!subscription.subscriber_->Prepare())
    return internal::NoThread("a subscriber");
  subscription.subscriber_->Offer(internal::StatesOf(runtime_->devices()));
  internal::SupervisorHandle& supervisor = *runtime_->host()->supervisor;
  supervisor.subscribers.Add(subscription.subscriber_);
  // Wake the supervisor, in case a state changed after the first snapshot.
  supervisor.NoteActivity();
  return subscription;
}

Subscription::~Subscription() {
  if (subscriber_ != nullptr) subscriber_->Stop();
}

}  // namespace berth
