// Lists and queries the process's back ends, without starting a service. To add
// a back end, see <berth/backend.h>.

#ifndef BERTH_REGISTRY_H_
#define BERTH_REGISTRY_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/internal/access.h"

namespace berth {
namespace internal {
struct RegisteredBackend;
}  // namespace internal

// A cheap, thread-safe handle on a back end, valid until the process ends. None
// of these calls creates a context on any device.
class Accelerator {
 public:
  // Every back end, the most preferred first: the built-in ones, even if this
  // build left them out, and those that the application registered.
  static std::vector<Accelerator> All();
  // Looks up a name such as "cuda" or "cuda:1". InvalidArgument if the back end
  // is unknown, or is available but has no device with that ordinal. "xpu" and
  // "xpu:1" give opencl with the ordinal of that Intel GPU, or NotFound.
  static absl::StatusOr<Accelerator> Find(std::string_view name);
  // The back end that Options::devices = "auto" selects: the most preferred
  // one that has a usable GPU, or else cpu. A driver that is installed but
  // broken is an error.
  static absl::StatusOr<Accelerator> Detect();

  const std::string& name() const;
  // The back end's device type, as torch.device spells it.
  const std::string& torch_device_type() const;
  // The back end's memory type, as NIXL spells it: "VRAM" or "DRAM".
  const std::string& nixl_memory_type() const;
  // The ordinal in the name given to Find, such as 1 for "cuda:1", if any.
  std::optional<int> ordinal() const { return ordinal_; }

  bool is_available() const { return availability().ok(); }
  // OK if the back end is available, NotFound if its driver or hardware is
  // absent, and another error if the driver is broken.
  absl::Status availability() const;
  // The number of devices that the driver reports; 0 if it is unavailable.
  int device_count() const;

  struct ListedDevice {
    // The product's name. Empty unless the back end knows it without a context.
    std::string name;
    // OK, or why Berth cannot use the device.
    absl::Status usable;
  };
  // The devices that the driver reports, by ordinal.
  std::vector<ListedDevice> ListDevices() const;

 private:
  friend struct internal::Access;

  explicit Accelerator(const internal::RegisteredBackend* entry,
                       std::optional<int> ordinal = std::nullopt)
      : entry_(entry), ordinal_(ordinal) {}

  const internal::RegisteredBackend* entry_;
  std::optional<int> ordinal_;
};

}  // namespace berth

#endif  // BERTH_REGISTRY_H_
