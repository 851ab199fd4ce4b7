// Keeps a buffer alive for a DLPack consumer, whose streams Berth cannot see.

#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "actors/device_blocks.h"
#include "berth/internal/tensor.h"
#include "berth/residency.h"
#include "core/leak.h"
#include "core/log.h"
#include "core/status_macros.h"
#include "service/access.h"
#include "service/await_fence.h"
#include "service/pending_requests.h"
#include "service/residency.h"

namespace berth::internal {
namespace {

// Buffers released when no fence (a GPU event) could be recorded, as in a graph
// capture. They are freed after the fence of their device's next release.
class UnfencedBuffers {
 public:
  // Never destroyed, as Python may free tensors after static destructors run.
  static UnfencedBuffers& Get() {
    static auto* const buffers = new UnfencedBuffers();
    return *buffers;
  }

  void Add(const DeviceHandle& handle, const std::vector<View>& buffers) {
    const std::lock_guard lock(mutex_);
    std::vector<View>& kept = by_device_[&handle];
    kept.insert(kept.end(), buffers.begin(), buffers.end());
  }
  std::vector<View> Take(const DeviceHandle& handle) {
    const std::lock_guard lock(mutex_);
    auto node = by_device_.extract(&handle);
    return node.empty() ? std::vector<View>() : std::move(node.mapped());
  }

 private:
  std::mutex mutex_;
  // The buffers keep their DeviceHandle alive, so the keys stay valid.
  std::map<const DeviceHandle*, std::vector<View>> by_device_;
};

void ReleaseAfterAllWork(DeviceHandle& handle, View buffer) {
  if (handle.info.forked()) return;
  std::vector<View> buffers = UnfencedBuffers::Get().Take(handle);
  buffers.push_back(std::move(buffer));
  absl::StatusOr<std::unique_ptr<Fence>> fence =
      handle.CallDriver([&] { return handle.info.processor->CaptureAll(); });
  if (!fence.ok()) {
    Log(LogLevel::kWarning,
        absl::StrCat("an exported tensor's memory is kept until the next one "
                     "is released: ",
                     fence.status().message()));
    return UnfencedBuffers::Get().Add(handle, buffers);
  }
  if (*fence == nullptr) return;
  if (AdmissionLimiter::Permit permit = handle.inbox.recorded_uses.Enter()) {
    using Use = message::KeepUntil::Use;
    handle.inbox.Send(message::KeepUntil{
        std::make_shared<Use>(Use{*std::move(fence),
                                  {buffers.begin(), buffers.end()},
                                  std::move(permit)})});
  } else if (!AwaitFence(**fence)) {
    LeakOnPurpose(std::move(buffers));
  }
}

// Holds a buffer, and frees it after all GPU work queued before the destructor.
class ExportedBuffer {
 public:
  ExportedBuffer(std::shared_ptr<DeviceHandle> handle, View buffer)
      : device_(std::move(handle)), buffer_(std::move(buffer)) {}
  ExportedBuffer(const ExportedBuffer&) = delete;
  ExportedBuffer& operator=(const ExportedBuffer&) = delete;
  ~ExportedBuffer() { ReleaseAfterAllWork(*device_, std::move(buffer_)); }

 private:
  const std::shared_ptr<DeviceHandle> device_;
  View buffer_;
};

}  // namespace

absl::StatusOr<Owner> HoldForConsumer(const View& buffer, const Device& device,
                                      const ConsumerOptions& options) {
  if (options.synchronize)
    BERTH_RETURN_IF_ERROR(AwaitRequestsOn(buffer, options.check_interrupt));
  const auto held = std::make_shared<std::pair<View, Residency>>();
  held->first = buffer;
  if (!device.ok()) return Owner(held);
  if (options.keep_resident && buffer.block()->is_spillable()) {
    BERTH_ASSIGN_OR_RETURN(
        held->second, ShareOrMakeResident(Access::RuntimeOf(device), buffer,
                                          /*written=*/!options.read_only));
  }
  return OutlastQueuedWork(device, held);
}

absl::StatusOr<Owner> OutlastQueuedWork(const Device& device, Owner owner) {
  // A consumer of host memory has finished with it when it drops the owner.
  if (device.properties().capabilities.host_addressable) return owner;
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<DeviceHandle> handle,
                         Access::HandleOf(device));
  View carrier = MakeWrappedView(handle, nullptr, 0, std::move(owner));
  return Owner(
      std::make_shared<ExportedBuffer>(std::move(handle), std::move(carrier)));
}

}  // namespace berth::internal
