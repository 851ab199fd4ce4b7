#ifndef BERTH_SERVICE_POINTER_DOOR_H_
#define BERTH_SERVICE_POINTER_DOOR_H_

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "berth/pointers.h"
#include "service/door.h"
#include "service/host_registry.h"

namespace berth::internal {

// Where requests about the application's own addresses come in. Thread-safe.
class PointerDoor {
 public:
  // `worker` has one thread. Both arguments must outlive this.
  PointerDoor(const Door& door, TaskRunner& worker);

  StatePtr<View> Pin(std::span<const std::byte> range, bool is_const,
                     Owner keep_alive, PinFlags flags);
  absl::StatusOr<PointerInfo> Locate(const void* pointer) const;

 private:
  const Door& door_;
  TaskRunner& worker_;
  const std::shared_ptr<HostRegistry> pins_;
};

}  // namespace berth::internal

#endif  // BERTH_SERVICE_POINTER_DOOR_H_
