#include "backend/opencl/opencl_processor.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "backend/opencl/opencl_event.h"
#include "backend/opencl/opencl_memory.h"
#include "backend/opencl/opencl_queue.h"
#include "backend/opencl/opencl_stream.h"
#include "backend/self_test.h"
#include "backend/uniform.h"
#include "core/log.h"
#include "core/status_macros.h"

namespace berth::internal::opencl {
namespace {

// Whether a kernel on either device can access the other's memory. Every device
// of a context can access its SVM. OpenCL 3.0 does not report that of USM.
bool ShareSvm(const OpenClDevice& a, const OpenClDevice& b) {
  return &a.context() == &b.context() && !a.context().has_usm();
}

// Why kernels cannot access pinned memory, or OK if they can.
absl::Status CheckKernelsReachHost(const Context& context, bool one_context) {
  if (!context.has_host_allocations()) {
    return absl::UnimplementedError(
        "the driver has no host memory that kernels can access");
  }
  if (one_context) return absl::OkStatus();
  return absl::UnimplementedError(
      "the service's devices are in several OpenCL contexts, and no host "
      "memory is open to the kernels of them all");
}

}  // namespace

absl::StatusOr<std::shared_ptr<Processor>> OpenClProcessor::Open(
    OpenClDevice& device, bool one_context, const OpenOptions& options) {
  auto opened = std::make_shared<OpenClProcessor>(device);
  // The context outlives services, so an earlier one may have lost the device.
  BERTH_RETURN_IF_ERROR(opened->Probe());
  absl::Status copy_kernel =
      CheckKernelsReachHost(device.context(), one_context);
  opened->device_memory_ = MakeDeviceMemory(device);
  opened->pinned_memory_ = copy_kernel.ok() ? MakeContextHostMemory(device)
                                            : MakeMappedHostMemory(device);
  if (!options.copy_kernel)
    copy_kernel = absl::UnimplementedError("Options::copy_kernel is false");
  if (copy_kernel.ok()) copy_kernel = opened->TestCopyKernel();
  opened->SetCapability("copy_kernel", &Capabilities::copy_kernel, copy_kernel);
  opened->SetCapability("uniform_fill", &Capabilities::uniform_fill,
                        opened->TestUniformFill());

  Capabilities& can = opened->properties_.capabilities;
  can.streams = true;
  can.peer_access =
      !device.context().has_usm() && device.context().device_count() > 1;
  for (const char* name :
       {"virtual_memory", "pinned_virtual_memory", "batch_copy",
        "shareable_memory", "graphs", "pinning", "read_only_pinning"})
    can.off_reasons[name] = "OpenCL has no standard call for it";
  return opened;
}

void OpenClProcessor::SetCapability(const char* name, bool Capabilities::*flag,
                                    const absl::Status& outcome) {
  properties_.capabilities.*flag = outcome.ok();
  if (outcome.ok()) return;
  properties_.capabilities.off_reasons[name] = std::string(outcome.message());
  Log(absl::IsUnimplemented(outcome) ? LogLevel::kInfo : LogLevel::kWarning,
      absl::StrFormat("opencl:%d: %s is off: %s", properties_.ordinal, name,
                      outcome.message()));
}

absl::Status OpenClProcessor::TestCopyKernel() {
  BERTH_ASSIGN_OR_RETURN(const auto host,
                         Scratch::Open(*pinned_memory_, 2 * kSelfTestBytes));
  BERTH_ASSIGN_OR_RETURN(const auto target,
                         Scratch::Open(*device_memory_, kSelfTestBytes));
  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<CopyQueue> queue,
                         OpenClQueue::Create(device_, pinned_memory_.get()));
  return TryRoute(*queue, Route::kKernel, host->data(), target->data());
}

absl::Status OpenClProcessor::TestUniformFill() {
  constexpr uint64_t kWords = kSelfTestBytes / sizeof(uint32_t);
  // A new seed each time, so that an earlier test's output cannot pass.
  static constinit std::atomic<uint64_t> last_seed = 0;
  const uint64_t seed = ++last_seed;
  std::vector<uint32_t> expected(kWords);
  internal::FillUniform({AddressOf(expected.data()), kWords, seed,
                         /*offset=*/0, UniformJob::kBits},
                        /*thread=*/0, /*threads=*/1);

  BERTH_ASSIGN_OR_RETURN(Kernels* const kernels, device_.kernels());
  BERTH_ASSIGN_OR_RETURN(const auto target,
                         Scratch::Open(*device_memory_, kSelfTestBytes));
  BERTH_ASSIGN_OR_RETURN(const OwnedQueue queue, device_.CreateQueue({}));
  BERTH_ASSIGN_OR_RETURN(
      const OwnedEvent filled,
      kernels->EnqueueUniform(
          queue.get(), {.to = target->data(), .count = kWords, .seed = seed}));
  BERTH_RETURN_IF_ERROR(AwaitEvent(filled.get()));
  std::vector<std::byte> actual(kSelfTestBytes);
  BERTH_ASSIGN_OR_RETURN(
      const OwnedEvent copied,
      device_.context().EnqueueCopy(
          queue.get(), {actual.data(), target->data(), kSelfTestBytes}));
  BERTH_RETURN_IF_ERROR(AwaitEvent(copied.get()));
  return CheckSelfTestBytes(actual.data(), expected.data(), kSelfTestBytes);
}

absl::StatusOr<std::unique_ptr<CopyQueue>> OpenClProcessor::CreateQueue(
    QueueOptions options) {
  const bool kernel = options.kernel && properties_.capabilities.copy_kernel;
  return OpenClQueue::Create(device_, kernel ? pinned_memory_.get() : nullptr,
                             std::move(options.wake));
}

// A driver that has lost the device refuses even a marker.
absl::Status OpenClProcessor::Probe() {
  const absl::Status status = EnqueueMarker(device_.idle_queue()).status();
  if (status.ok() || absl::IsResourceExhausted(status)) return absl::OkStatus();
  return absl::DataLossError(status.message());
}

absl::StatusOr<std::shared_ptr<backend::Stream>> OpenClProcessor::CreateStream(
    bool high_priority) {
  BERTH_ASSIGN_OR_RETURN(
      OwnedQueue queue,
      device_.CreateQueue({.high_priority = high_priority, .profiling = true}));
  return std::make_shared<OpenClStream>(device_, std::move(queue));
}

absl::StatusOr<std::shared_ptr<backend::Stream>> OpenClProcessor::WrapStream(
    StreamView stream) {
  auto* const queue = static_cast<cl_command_queue>(stream.handle());
  if (queue != nullptr) {
    BERTH_RETURN_IF_ERROR(device_.CheckOwns(queue));
    BERTH_RETURN_IF_ERROR(
        Check(Cl().clRetainCommandQueue(queue), "clRetainCommandQueue"));
  }
  return std::make_shared<OpenClStream>(device_, OwnedQueue(queue));
}

absl::StatusOr<std::shared_ptr<backend::Event>> OpenClProcessor::CreateEvent(
    bool /*timing*/) {
  return std::make_shared<OpenClEvent>(device_);
}

absl::StatusOr<std::unique_ptr<Fence>> OpenClProcessor::Capture(After after) {
  BERTH_ASSIGN_OR_RETURN(OwnedEvent event, EventFor(device_, after));
  if (event == nullptr) return nullptr;
  // A marker follows all that is before it, even in an out-of-order queue.
  cl_command_queue queue = nullptr;
  if (after.kind() == After::Kind::kStream)
    ReadInfo(queue, Cl().clGetEventInfo, event.get(), CL_EVENT_COMMAND_QUEUE);
  std::vector<OwnedEvent> awaited = device_.awaited().Take(queue);
  if (awaited.empty() && IsComplete(event.get()).value_or(false))
    return nullptr;
  latest_fence_.Set(Retain(event.get()));
  return MakeFence(std::move(event), queue, std::move(awaited));
}

void OpenClProcessor::AwaitIdleFence() {
  if (const OwnedEvent latest = latest_fence_.Get())
    CompletesSoon(latest.get()).IgnoreError();
}

absl::StatusOr<backend::Location> OpenClProcessor::Locate(const void* pointer) {
  const auto found = Context::FindInAny(pointer);
  if (!found) return backend::Location();
  if (found->ordinal < 0) return backend::Location{MemoryKind::kPinned};
  return backend::Location{MemoryKind::kDevice, found->ordinal};
}

absl::Status OpenClProcessor::CheckRange(const void* data, uint64_t bytes) {
  const auto found = Context::FindInAny(data);
  // OpenCL cannot look up the application's own SVM, so the caller is trusted.
  if (!found && !device_.context().has_usm()) return absl::OkStatus();
  if (!found || found->ordinal != properties_.ordinal) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%d bytes at %p are not memory of opencl:%d", bytes,
                        data, properties_.ordinal));
  }
  if (found->extent.Covers(Extent::Of(data, bytes))) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%d bytes at %p run past the end of their allocation", bytes, data));
}

bool OpenClProcessor::Reaches(const Processor& other) const {
  return ShareSvm(device_, static_cast<const OpenClProcessor&>(other).device_);
}

// A copy command can name two devices of one context. USM does not promise that
// this works, so the link is used only once it has passed its self-test.
absl::Status OpenClProcessor::OpenLinkFrom(Processor& source) {
  if (&static_cast<OpenClProcessor&>(source).device_.context() ==
      &device_.context())
    return absl::OkStatus();
  return absl::UnimplementedError("they are in different OpenCL contexts");
}

}  // namespace berth::internal::opencl
