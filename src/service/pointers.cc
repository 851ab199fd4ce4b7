// Wrap, Pin and Locate: the requests about memory that the application has
// allocated itself.

#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "actors/device_blocks.h"
#include "berth/service.h"
#include "core/errors.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "service/runtime.h"

namespace berth::internal {
namespace {

absl::StatusOr<View> Wrap(const Runtime& runtime, int index, const void* data,
                          Elements elements, Owner owner) {
  BERTH_RETURN_IF_ERROR(runtime.admission().CheckOpen());
  BERTH_ASSIGN_OR_RETURN(const uint64_t bytes,
                         BytesOf(elements.count, elements.element_bytes));
  if (bytes > Pool::kMaxCapacity) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%d bytes are more than any device has", bytes));
  }
  if (bytes != 0 && data == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrFormat("cannot wrap %d bytes at a null pointer", bytes));
  }
  const std::shared_ptr<DeviceHandle>& device = runtime.devices()[index];
  if (bytes != 0) {
    BERTH_RETURN_IF_ERROR(device->CallDriver(
        [&] { return device->info.processor->CheckRange(data, bytes); }));
  }
  const Block::Ownership ownership = Block::OwnershipOf(owner);
  return MakeWrappedView(device, data, bytes, std::move(owner), ownership);
}

// The device, or the pinned pool, whose memory contains `pointer`, or null.
const DeviceHandle* FindPool(const Runtime& runtime, const void* pointer) {
  if (runtime.host()->pool.Contains(pointer)) return runtime.host().get();
  for (const std::shared_ptr<DeviceHandle>& device : runtime.devices()) {
    if (device->pool.Contains(pointer)) return device.get();
  }
  return nullptr;
}

// Registers `range` with the drivers. Blocks, so it runs on a worker.
absl::StatusOr<View> Pin(const Runtime& runtime,
                         std::span<const std::byte> range, bool read_only,
                         Owner keep_alive) {
  HostRegistry& registry = runtime.host_registry();
  BERTH_RETURN_IF_ERROR(registry.CheckSupported(read_only));
  if (!range.empty()) {
    if (range.data() == nullptr || range.size() > Pool::kMaxCapacity)
      return absl::InvalidArgumentError("that is no range of memory");
    for (const std::byte* end : {&range.front(), &range.back()}) {
      if (const DeviceHandle* pool = FindPool(runtime, end)) {
        return absl::InvalidArgumentError(
            absl::StrCat("it is in the pool of ", pool->info.name));
      }
    }
  }
  const Block::Ownership ownership = Block::OwnershipOf(keep_alive);
  BERTH_ASSIGN_OR_RETURN(Owner pin, runtime.host()->CallDriver([&] {
    return registry.Pin(range, read_only, std::move(keep_alive));
  }));
  return MakeWrappedView(runtime.host(), range.data(), range.size(),
                         std::move(pin), ownership);
}

absl::StatusOr<StatePtr<View>> SendPin(const Runtime& runtime,
                                       std::span<const std::byte> range,
                                       bool is_const, Owner keep_alive,
                                       PinFlags flags) {
  BERTH_RETURN_IF_ERROR(runtime.admission().Check());
  if (flags.read_only && !is_const) {
    return absl::InvalidArgumentError(
        "memory that is pinned as read-only needs const elements");
  }
  AdmissionLimiter& limiter = runtime.host()->inbox.queries;
  AdmissionLimiter::Permit permit = limiter.Enter();
  if (!permit) return AdmissionError(limiter, "queries on pinned memory");
  auto request = MakeRef<Request<View>>(runtime.admission().callbacks(),
                                        std::move(permit));
  runtime.pinning_worker().Post([&runtime, request, range, flags,
                                 keep_alive = std::move(keep_alive)]() mutable {
    absl::StatusOr<View> pinned =
        absl::CancelledError("the request was cancelled");
    if (!request->cancelled())
      pinned = Pin(runtime, range, flags.read_only, std::move(keep_alive));
    keep_alive = nullptr;
    if (pinned.ok()) return request->Answer(std::move(pinned));
    request->Answer(
        Annotate(pinned.status(), absl::StrFormat("cannot pin %d bytes at %p",
                                                  range.size(), range.data())));
  });
  return StatePtr<View>(std::move(request));
}

PointerInfo DescribeDeviceMemory(const DeviceInfo& device, bool ours) {
  const DeviceProperties& own = device.processor->properties();
  return {MemoryKind::kDevice, ours, device.index, own.backend, own.ordinal};
}

absl::StatusOr<PointerInfo> Locate(const Runtime& runtime,
                                   const void* pointer) {
  BERTH_RETURN_IF_ERROR(runtime.admission().CheckOpen());
  const DeviceHandle* const pool = FindPool(runtime, pointer);
  if (pool == runtime.host().get() || runtime.host_registry().Contains(pointer))
    return PointerInfo{MemoryKind::kPinned, /*ours=*/true};
  if (pool != nullptr) return DescribeDeviceMemory(pool->info, /*ours=*/true);

  std::set<std::string> asked;
  for (const std::shared_ptr<DeviceHandle>& device : runtime.devices()) {
    const std::string& name = device->info.processor->properties().backend;
    if (!asked.insert(name).second) continue;
    BERTH_ASSIGN_OR_RETURN(const backend::Location location,
                           device->CallDriver([&] {
                             return device->info.processor->Locate(pointer);
                           }));
    if (location.kind == MemoryKind::kPinned)
      return PointerInfo{MemoryKind::kPinned};
    if (location.kind == MemoryKind::kOrdinary) continue;
    const DeviceHandle* holder = runtime.FindDevice(name, location.ordinal);
    if (holder != nullptr)
      return DescribeDeviceMemory(holder->info, /*ours=*/false);
    return PointerInfo{.kind = MemoryKind::kDevice,
                       .backend = name,
                       .ordinal = location.ordinal};
  }
  return PointerInfo();
}

}  // namespace
}  // namespace berth::internal

namespace berth {

using internal::View;

View Device::WrapBytes(const void* pointer, internal::Elements elements,
                       std::shared_ptr<const void> owner) const {
  if (!ok()) return View::Invalid(status());
  absl::StatusOr<View> view =
      internal::Wrap(*runtime_, index_, pointer, elements, std::move(owner));
  return view.ok() ? *std::move(view) : View::Invalid(view.status());
}

internal::StatePtr<View> Service::PinBytes(std::span<const std::byte> range,
                                           bool is_const, Owner keep_alive,
                                           PinFlags flags) const {
  return internal::SendOrRefuse<View>(runtime_, [&](const auto& runtime) {
    return internal::SendPin(runtime, range, is_const, std::move(keep_alive),
                             flags);
  });
}

absl::StatusOr<PointerInfo> Service::Locate(const void* pointer) const {
  if (!runtime_) return internal::MovedFromError();
  return internal::Locate(*runtime_, pointer);
}

}  // namespace berth
