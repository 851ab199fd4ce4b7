// The opencl back end: any OpenCL device whose buffers have addresses.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "backend/backend.h"
#include "backend/opencl/device_facts.h"
#include "backend/opencl/opencl_device.h"
#include "backend/opencl/opencl_processor.h"
#include "core/errors.h"
#include "core/status_macros.h"

namespace berth::internal::opencl {
namespace {

class OpenClBackend final : public Backend {
 public:
  backend::Identity identity() const override {
    return {.name = "opencl",
            .torch_device_type = "opencl",
            .rank = 0,
            .alias = "xpu"};
  }

  absl::StatusOr<std::vector<uint64_t>> Enumerate() override {
    BERTH_RETURN_IF_ERROR(ListDevices().status());
    std::vector<uint64_t> sizes;
    for (const DeviceFacts& device : *ListDevices())
      sizes.push_back(device.properties.physical_bytes);
    return sizes;
  }

  backend::Description Describe(int ordinal) override {
    const DeviceFacts& device = (*ListDevices())[ordinal];
    // Two drivers can offer one GPU, which must not count twice.
    const auto is_same = [&own = device.properties](const DeviceFacts& other) {
      return (!own.uuid.empty() && own.uuid == other.properties.uuid) ||
             (!own.pci_address.empty() &&
              own.pci_address == other.properties.pci_address);
    };
    const bool is_gpu =
        device.is_gpu &&
        std::none_of(ListDevices()->begin(), ListDevices()->begin() + ordinal,
                     [&](const DeviceFacts& other) {
                       return other.platform != device.platform &&
                              is_same(other);
                     });
    return {.name = device.properties.name,
            .usable = device.usable,
            .automatic = is_gpu,
            .has_alias = is_gpu && device.is_intel};
  }

  absl::StatusOr<std::vector<std::shared_ptr<Processor>>> Open(
      std::span<const int> ordinals, const OpenOptions& options) override {
    std::vector<OpenClDevice*> devices;
    for (const int ordinal : ordinals) {
      const absl::StatusOr<OpenClDevice*> device = OpenClDevice::Get(ordinal);
      BERTH_RETURN_IF_ERROR(OnDevice(ordinal, device.status()));
      devices.push_back(*device);
    }
    const bool one_context =
        std::ranges::all_of(devices, [&](const OpenClDevice* device) {
          return &device->context() == &devices.front()->context();
        });
    std::vector<std::shared_ptr<Processor>> processors;
    for (OpenClDevice* device : devices) {
      auto opened = OpenClProcessor::Open(*device, one_context, options);
      BERTH_RETURN_IF_ERROR(
          OnDevice(device->facts().properties.ordinal, opened.status()));
      processors.push_back(*std::move(opened));
    }
    return processors;
  }

 private:
  static absl::Status OnDevice(int ordinal, const absl::Status& status) {
    return Annotate(status, absl::StrCat("opencl:", ordinal));
  }
};

}  // namespace

std::unique_ptr<Backend> MakeBackend() {
  return std::make_unique<OpenClBackend>();
}

}  // namespace berth::internal::opencl
