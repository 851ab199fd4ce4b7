#include "service/pointer_door.h"

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "core/errors.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

std::shared_ptr<HostRegistry> MakeTable(const Door& door) {
  std::vector<std::shared_ptr<DeviceHandle>> devices = {
      door.handle(Door::kHost)};
  for (const std::shared_ptr<DeviceHandle>& device : door.devices())
    devices.push_back(device);
  return std::make_shared<HostRegistry>(std::move(devices));
}

PointerInfo DeviceMemory(const DeviceHandle& handle, bool ours) {
  const DeviceProperties& own = handle.processor().properties();
  return {MemoryKind::kDevice, ours, handle.device(), own.backend, own.ordinal};
}

}  // namespace

PointerDoor::PointerDoor(const Door& door, TaskRunner& worker)
    : door_(door), worker_(worker), pins_(MakeTable(door)) {}

StatePtr<View> PointerDoor::Pin(std::span<const std::byte> range, bool is_const,
                                Owner keep_alive, PinFlags flags) {
  if (absl::Status open = door_.admission().Check(); !open.ok())
    return door_.admission().Answer<View>(open);
  if (flags.read_only && !is_const) {
    return door_.admission().Answer<View>(absl::InvalidArgumentError(
        "memory that is pinned as read-only needs const elements"));
  }
  AdmissionLimiter& limiter = door_.handle(Door::kHost)->queries;
  AdmissionLimiter::Permit permit = limiter.Enter();
  if (!permit)
    return door_.admission().Answer<View>(
        RefusalAt(limiter, "queries on pinned memory"));
  auto request =
      MakeRef<Request<View>>(door_.admission().callbacks(), std::move(permit));
  worker_.Post([this, request, range, flags,
                keep_alive = std::move(keep_alive)]() mutable {
    absl::StatusOr<View> pinned =
        absl::CancelledError("the request was cancelled");
    if (!request->cancelled())
      pinned = pins_->Pin(range, flags.read_only, std::move(keep_alive));
    keep_alive = nullptr;
    if (pinned.ok()) return request->Answer(std::move(pinned));
    request->Answer(
        Annotate(pinned.status(), absl::StrFormat("cannot pin %d bytes at %p",
                                                  range.size(), range.data())));
  });
  return request;
}

absl::StatusOr<PointerInfo> PointerDoor::Locate(const void* pointer) const {
  BERTH_RETURN_IF_ERROR(door_.admission().CheckOpen());
  if (door_.handle(Door::kHost)->pool.Contains(pointer) ||
      pins_->Contains(pointer)) {
    return PointerInfo{MemoryKind::kPinned, /*ours=*/true};
  }
  for (const std::shared_ptr<DeviceHandle>& device : door_.devices()) {
    if (device->pool.Contains(pointer))
      return DeviceMemory(*device, /*ours=*/true);
  }

  std::set<std::string> asked;
  for (const std::shared_ptr<DeviceHandle>& device : door_.devices()) {
    const std::string& name = device->processor().properties().backend;
    if (!asked.insert(name).second) continue;
    BERTH_ASSIGN_OR_RETURN(const backend::Location location,
                           device->CallDriver([&] {
                             return device->processor().Locate(pointer);
                           }));
    if (location.kind == MemoryKind::kPinned)
      return PointerInfo{MemoryKind::kPinned};
    if (location.kind == MemoryKind::kOrdinary) continue;
    const DeviceHandle* holder = door_.FindDevice(name, location.ordinal);
    if (holder != nullptr) return DeviceMemory(*holder, /*ours=*/false);
    return PointerInfo{.kind = MemoryKind::kDevice,
                       .backend = name,
                       .ordinal = location.ordinal};
  }
  return PointerInfo();
}

}  // namespace berth::internal
