#include <berth/berth.h>

#include <iostream>
#include <vector>

#if defined(CUDA_VERSION) || defined(CAF_VERSION)
#error "berth.h must include neither CUDA nor CAF"
#endif

int main() {
  absl::StatusOr<berth::Service> service =
      berth::Service::Start({.devices = "auto"});
  if (!service.ok()) {
    std::cerr << service.status() << '\n';
    return 1;
  }
  absl::StatusOr<berth::DeviceRef<float>> weights =
      service->Allocate<float>(1 << 20, {.wait = absl::Seconds(1)}).Get();
  absl::StatusOr<berth::PinnedBuf<float>> result =
      service->AllocatePinned<float>(1024).Get();
  if (!weights.ok() || !result.ok()) return 1;

  berth::Future<void> up = service->Copy(
      *weights, berth::HostBuf<float>(std::vector<float>(1 << 20, 1.5F)));
  berth::Future<void> down = service->Copy(*result, weights->Slice(0, 1024));
  absl::Status status = up.Get();
  status.Update(down.Get());
  std::cout << *weights << ": " << status << '\n';
  return status.ok() && (*result)[1023] == 1.5F ? 0 : 1;
}
