#include "berth/service.h"

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "actors/runtime/caf_runtime.h"
#include "core/errors.h"
#include "core/fork.h"
#include "core/ready.h"
#include "core/status_macros.h"
#include "service/device_list.h"
#include "service/migration.h"
#include "service/runtime.h"

namespace berth {
namespace {

using internal::Door;
using internal::StatePtr;
using internal::View;

absl::Status MovedFromError() {
  return absl::FailedPreconditionError("this Service was moved from");
}

template <typename T>
StatePtr<T> MovedFrom() {
  return internal::Ready<T>(MovedFromError());
}

}  // namespace

absl::StatusOr<Service> Service::Start(const Options& options) {
  BERTH_ASSIGN_OR_RETURN(
      auto runtime,
      internal::Runtime::Start(options, internal::MakeCafRuntime()));
  return Service(std::move(runtime));
}

Service& Service::operator=(Service&& other) noexcept {
  Service replaced(std::move(other));
  runtime_.swap(replaced.runtime_);
  return *this;
}

Service::~Service() { Shutdown(); }

int Service::device_count() const {
  return runtime_ ? runtime_->device_count() : 0;
}

Device Service::device(int index) const { return {runtime_, index}; }

absl::StatusOr<Device> Service::FindDevice(std::string_view name) const {
  if (!runtime_) return MovedFromError();
  const absl::string_view text(name.data(), name.size());
  BERTH_ASSIGN_OR_RETURN(const internal::DeviceEntry entry,
                         internal::ParseDeviceName(text));
  const internal::DeviceHandle* found =
      runtime_->door().FindDevice(entry.backend, entry.ordinal);
  if (found != nullptr) return device(found->device());
  return absl::NotFoundError(
      absl::StrFormat("none of the service's %d devices is on \"%s\"",
                      device_count(), absl::CHexEscape(text)));
}

absl::StatusOr<PointerInfo> Service::Locate(const void* pointer) const {
  if (!runtime_) return MovedFromError();
  return runtime_->pointers().Locate(pointer);
}

std::string Service::fallback_reason() const {
  return runtime_ ? runtime_->fallback_reason() : "";
}

Future<void> Service::CopyMany(CopyList list, CopyOptions options) const {
  return Future<void>(runtime_
                          ? runtime_->door().CopyMany(std::move(list), options)
                          : MovedFrom<void>());
}

Future<Reservation> Service::Reserve(uint64_t bytes,
                                     AllocateOptions options) const {
  return Future<Reservation>(
      runtime_ ? runtime_->door().claims().Reserve(bytes, options)
               : MovedFrom<View>());
}

Future<std::vector<Reservation>> Service::ReserveGroup(
    std::span<const uint64_t> bytes, Spread spread,
    AllocateOptions options) const {
  return Future<std::vector<Reservation>>(
      runtime_ ? runtime_->door().claims().ReserveGroup(bytes, spread, options)
               : MovedFrom<std::vector<View>>());
}

Future<int> Service::Choose(AllocateOptions hints) const {
  return Future<int>(runtime_ ? runtime_->door().claims().Choose(hints)
                              : MovedFrom<int>());
}

Future<void> Service::Drain(int device, absl::Duration timeout) const {
  const absl::Status known = this->device(device).status();
  return Future<void>(known.ok() ? runtime_->door().DrainDevice(device, timeout)
                                 : internal::Ready<void>(known));
}

absl::Status Service::Resume(int device) const {
  BERTH_RETURN_IF_ERROR(this->device(device).status());
  return runtime_->door().Resume(device);
}

Future<MemoryStats> Service::HostMemoryStats() const {
  return Future<MemoryStats>(runtime_
                                 ? runtime_->door().GetMemoryStats(Door::kHost)
                                 : MovedFrom<MemoryStats>());
}

Future<void> Service::ResetHostPeakStats() const {
  return Future<void>(runtime_ ? runtime_->door().ResetStats(
                                     Door::kHost, internal::Reset::kPeaks)
                               : MovedFrom<void>());
}

Future<void> Service::ResetHostAccumulatedStats() const {
  return Future<void>(runtime_ ? runtime_->door().ResetStats(
                                     Door::kHost, internal::Reset::kAccumulated)
                               : MovedFrom<void>());
}

Future<std::vector<LiveBuffer>> Service::HostSnapshot() const {
  return Future<std::vector<LiveBuffer>>(
      runtime_ ? runtime_->door().GetSnapshot(Door::kHost)
               : MovedFrom<std::vector<LiveBuffer>>());
}

Future<void> Service::EmptyHostCache() const {
  return Future<void>(runtime_ ? runtime_->door().EmptyCache(Door::kHost)
                               : MovedFrom<void>());
}

std::vector<DeviceState> Service::Health() const {
  std::vector<DeviceState> states;
  states.reserve(device_count());
  for (int i = 0; i < device_count(); ++i) states.push_back(device(i).Health());
  return states;
}

absl::StatusOr<Subscription> Service::Subscribe(
    std::function<void(std::span<const DeviceState>)> callback) const {
  if (!runtime_) return MovedFromError();
  if (!callback) return absl::InvalidArgumentError("the callback is null");
  const Door& door = runtime_->door();
  BERTH_RETURN_IF_ERROR(door.admission().CheckOpen());
  Subscription subscription;
  subscription.subscriber_ = internal::LeakInChild(
      std::make_shared<internal::Subscriber>(std::move(callback)));
  if (!subscription.subscriber_->Prepare())
    return internal::NoThread("a subscriber");
  subscription.subscriber_->Offer(internal::StatesOf(door.devices()));
  internal::SupervisorHandle& supervisor =
      door.handle(Door::kHost)->supervisor();
  supervisor.AddSubscriber(subscription.subscriber_);
  // In case of a change between those two.
  supervisor.NoteActivity();
  return subscription;
}

Subscription::~Subscription() {
  if (subscriber_ != nullptr) subscriber_->Stop();
}

absl::Status Service::Shutdown(absl::Time deadline) {
  return runtime_ ? runtime_->Shutdown(deadline) : absl::OkStatus();
}

void Service::Shutdown() { Shutdown(absl::InfiniteFuture()).IgnoreError(); }

StatePtr<View> Service::AllocateBytes(internal::Elements elements,
                                      const AllocateOptions& options) const {
  return runtime_ ? runtime_->door().claims().Allocate(std::nullopt, elements,
                                                       options)
                  : MovedFrom<View>();
}

StatePtr<std::vector<View>> Service::AllocateGroupBytes(
    std::span<const size_t> counts, internal::Elements element, Spread spread,
    const AllocateOptions& options) const {
  return runtime_ ? runtime_->door().claims().AllocateGroup(counts, element,
                                                            spread, options)
                  : MovedFrom<std::vector<View>>();
}

Future<Explanation> Service::ExplainBytes(
    internal::Elements elements, const AllocateOptions& options) const {
  return Future<Explanation>(
      runtime_ ? runtime_->door().claims().Explain(elements, options)
               : MovedFrom<Explanation>());
}

StatePtr<View> Service::MigrateBytes(const View& buffer, size_t alignment,
                                     const AllocateOptions& options) const {
  return runtime_
             ? internal::Migrate(runtime_->door(), buffer, alignment, options)
             : MovedFrom<View>();
}

StatePtr<View> Service::AllocatePinnedBytes(
    internal::Elements elements, const PinnedOptions& options) const {
  return runtime_ ? runtime_->door().claims().AllocatePinned(elements, options)
                  : MovedFrom<View>();
}

StatePtr<View> Service::PinBytes(std::span<const std::byte> range,
                                 bool is_const, Owner keep_alive,
                                 PinFlags flags) const {
  return runtime_ ? runtime_->pointers().Pin(range, is_const,
                                             std::move(keep_alive), flags)
                  : MovedFrom<View>();
}

Future<void> Service::FillBytes(const View& to,
                                std::span<const std::byte> value,
                                const CopyOptions& options) const {
  return Future<void>(runtime_ ? runtime_->door().Fill(to, value, options)
                               : MovedFrom<void>());
}

Future<void> Service::CopyBytes(const View& to, const View& from,
                                size_t element_bytes,
                                const CopyOptions& options) const {
  return Future<void>(
      runtime_ ? runtime_->door().Copy(to, from, element_bytes, options)
               : MovedFrom<void>());
}

}  // namespace berth
