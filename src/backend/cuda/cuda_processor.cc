#include "backend/cuda/cuda_processor.h"

#include <array>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "backend/cuda/cuda_event.h"
#include "backend/cuda/cuda_fence.h"
#include "backend/cuda/cuda_memory.h"
#include "backend/cuda/cuda_queue.h"
#include "backend/cuda/cuda_stream.h"
#include "backend/joint_fence.h"
#include "core/status_macros.h"

namespace berth::internal::cuda {
namespace {

// Formats a UUID as nvidia-smi does.
std::string FormatUuid(const CUuuid& uuid) {
  const std::string hex =
      absl::BytesToHexString(absl::string_view(uuid.bytes, sizeof(uuid.bytes)));
  return absl::StrFormat("GPU-%s-%s-%s-%s-%s", hex.substr(0, 8),
                         hex.substr(8, 4), hex.substr(12, 4), hex.substr(16, 4),
                         hex.substr(20));
}

// Pointer attributes. The defaults describe an address unknown to the driver.
struct AddressInfo {
  unsigned type = 0;
  int ordinal = -1;
  CUdeviceptr allocation = 0;
};

absl::StatusOr<AddressInfo> QueryAddress(const Context& context,
                                         CUdeviceptr address) {
  const ContextScope scope(context);
  std::array attributes = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                           CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                           CU_POINTER_ATTRIBUTE_RANGE_START_ADDR};
  AddressInfo info;
  std::array<void*, 3> values = {&info.type, &info.ordinal, &info.allocation};
  BERTH_RETURN_IF_ERROR(context.api().Check(
      context.api().cuPointerGetAttributes(attributes.size(), attributes.data(),
                                           values.data(), address),
      "cuPointerGetAttributes"));
  return info;
}

// Records a fence after all of a peer GPU's work. Returns null if the peer has
// no primary context.
absl::StatusOr<std::unique_ptr<Fence>> CapturePeer(const DriverApi& api,
                                                   int ordinal) {
  CUdevice device = 0;
  unsigned flags = 0;
  int active = 0;
  BERTH_RETURN_IF_ERROR(
      api.Check(api.cuDeviceGet(&device, ordinal), "cuDeviceGet"));
  BERTH_RETURN_IF_ERROR(
      api.Check(api.cuDevicePrimaryCtxGetState(device, &flags, &active),
                "cuDevicePrimaryCtxGetState"));
  if (active == 0) return nullptr;
  BERTH_ASSIGN_OR_RETURN(auto context, Context::Retain(api, ordinal));
  return CaptureContext(context);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Processor>> CudaProcessor::Open(
    std::shared_ptr<const Context> context, const OpenRequest& request,
    SelfTests& tests) {
  auto gpu = std::make_shared<CudaProcessor>(std::move(context));
  BERTH_RETURN_IF_ERROR(gpu->ReadProperties());
  BERTH_ASSIGN_OR_RETURN(gpu->probe_stream_,
                         gpu->CreateStream(/*high_priority=*/false));
  BERTH_ASSIGN_OR_RETURN(
      gpu->features_,
      ChooseFeatures(gpu->context_, request, tests, gpu->properties_));
  return gpu;
}

absl::Status CudaProcessor::ReadProperties() {
  const DriverApi& api = context_->api();
  const CUdevice device = context_->device();
  constexpr int kTextBytes = 256;
  std::array<char, kTextBytes> name = {};
  std::array<char, kTextBytes> pci_address = {};
  CUuuid uuid = {};
  size_t total_bytes = 0;
  BERTH_RETURN_IF_ERROR(api.Check(
      api.cuDeviceGetName(name.data(), kTextBytes, device), "cuDeviceGetName"));
  BERTH_RETURN_IF_ERROR(
      api.Check(api.cuDeviceGetUuid(&uuid, device), "cuDeviceGetUuid"));
  BERTH_RETURN_IF_ERROR(api.Check(api.cuDeviceTotalMem(&total_bytes, device),
                                  "cuDeviceTotalMem"));
  // The error is ignored, because an integrated GPU has no PCI address.
  api.cuDeviceGetPCIBusId(pci_address.data(), kTextBytes, device);

  properties_ = {
      .backend = "cuda",
      .ordinal = context_->ordinal(),
      .name = name.data(),
      .uuid = FormatUuid(uuid),
      .pci_address = pci_address.data(),
      .numa_node = context_->Attribute(CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, -1),
      .multiprocessors =
          context_->Attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .compute_capability =
          {context_->Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
           context_->Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)},
      .physical_bytes = total_bytes,
  };
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<CopyQueue>> CudaProcessor::CreateQueue(
    QueueOptions options) {
  return CudaQueue::Create(context_, properties_.capabilities.batch_copy,
                           options.kernel ? features_.copy_kernel : nullptr,
                           *features_.pinned_memory);
}

// Even an idle stream reports a sticky error, and querying it never blocks.
absl::Status CudaProcessor::Probe() { return probe_stream_->Query().status(); }

absl::StatusOr<std::shared_ptr<backend::Stream>> CudaProcessor::CreateStream(
    bool high_priority) {
  return CudaStream::Create(context_, features_.streams, high_priority);
}

absl::StatusOr<std::shared_ptr<backend::Stream>> CudaProcessor::WrapStream(
    StreamView stream) {
  auto* const handle = static_cast<CUstream>(stream.handle());
  BERTH_RETURN_IF_ERROR(context_->CheckOwns(handle));
  return std::make_shared<CudaStream>(context_, features_.streams, handle,
                                      /*owned=*/false);
}

absl::StatusOr<std::shared_ptr<backend::Event>> CudaProcessor::CreateEvent(
    bool timing) {
  const ContextScope scope(*context_);
  BERTH_ASSIGN_OR_RETURN(CUevent event, context_->CreateEvent(timing));
  return std::make_shared<CudaEvent>(context_, event);
}

absl::StatusOr<std::unique_ptr<Fence>> CudaProcessor::Capture(After after) {
  if (after.kind() == After::Kind::kEvent)
    return relays_.Capture(static_cast<CUevent>(after.handle()));
  return CaptureStream(context_, after);
}

// The fence also covers the peer GPUs, whose kernels can use this GPU's memory.
// A GPU whose context is lost (DataLoss) is skipped, as its work has stopped.
absl::StatusOr<std::unique_ptr<Fence>> CudaProcessor::CaptureAll() {
  JointFence all;
  const auto add = [&all](absl::StatusOr<std::unique_ptr<Fence>> fence) {
    if (absl::IsDataLoss(fence.status())) return absl::OkStatus();
    if (!fence.ok()) return fence.status();
    all.Add(*std::move(fence));
    return absl::OkStatus();
  };
  BERTH_RETURN_IF_ERROR(add(CaptureContext(context_)));
  for (const int peer : features_.peers->peers())
    BERTH_RETURN_IF_ERROR(add(CapturePeer(context_->api(), peer)));
  return all.Copy();
}

absl::Status CudaProcessor::CheckNotCapturing(StreamView stream) {
  auto* const handle = static_cast<CUstream>(stream.handle());
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return absl::OkStatus();
  // Try without a ContextScope first: it costs four more driver calls, and only
  // a thread with no current context needs it.
  const DriverApi& api = context_->api();
  absl::Status status = cuda::CheckNotCapturing(api, handle);
  if (!absl::IsInternal(status)) return status;
  const ContextScope scope(*context_);
  return cuda::CheckNotCapturing(api, handle);
}

// cuCtxEnablePeerAccess does not cover pages from cuMemCreate, so they need
// cuMemSetAccess, which creates no context on the peer.
void CudaProcessor::GrantAccessToAllPeers() {
  if (!properties_.capabilities.peer_access) return;
  const DriverApi& api = context_->api();
  int count = 0;
  api.cuDeviceGetCount(&count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice peer = 0;
    if (api.cuDeviceGet(&peer, ordinal) == CUDA_SUCCESS &&
        CanAccessPeer(api, peer, context_->device())) {
      features_.peers->Add(ordinal);
    }
  }
}

absl::StatusOr<std::unique_ptr<Region>> CudaProcessor::Pin(
    std::span<const std::byte> range, bool read_only) {
  return RegisterHostRange(context_, range, read_only);
}

absl::StatusOr<backend::Location> CudaProcessor::Locate(const void* pointer) {
  BERTH_ASSIGN_OR_RETURN(const AddressInfo info,
                         QueryAddress(*context_, DeviceAddress(pointer)));
  if (info.type == CU_MEMORYTYPE_DEVICE)
    return backend::Location{MemoryKind::kDevice, info.ordinal};
  return backend::Location{info.type == CU_MEMORYTYPE_HOST
                               ? MemoryKind::kPinned
                               : MemoryKind::kOrdinary};
}

absl::Status CudaProcessor::CheckRange(const void* data, uint64_t bytes) {
  BERTH_ASSIGN_OR_RETURN(const AddressInfo first,
                         QueryAddress(*context_, DeviceAddress(data)));
  BERTH_ASSIGN_OR_RETURN(
      const AddressInfo last,
      QueryAddress(*context_, DeviceAddress(data) + bytes - 1));
  for (const AddressInfo& end : {first, last}) {
    if (end.type != CU_MEMORYTYPE_DEVICE ||
        end.ordinal != context_->ordinal()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%d bytes at %p are not all memory of GPU %d", bytes,
                          data, context_->ordinal()));
    }
  }
  if (first.allocation != last.allocation) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%d bytes at %p run past the end of their allocation", bytes, data));
  }
  return absl::OkStatus();
}

bool CudaProcessor::Reaches(const Processor& other) const {
  return static_cast<const CudaProcessor&>(other).features_.peers->Includes(
      context_->ordinal());
}

absl::Status CudaProcessor::OpenLinkFrom(Processor& source) {
  const Context& other = static_cast<CudaProcessor&>(source).context();
  if (!Reaches(source)) {
    return absl::UnimplementedError(absl::StrFormat(
        "GPU %d cannot reach GPU %d", context_->ordinal(), other.ordinal()));
  }
  // Needed only for cuMemAlloc memory: VMM pages get peer access when mapped.
  const ContextScope scope(*context_);
  const CUresult result =
      context_->api().cuCtxEnablePeerAccess(other.handle(), 0);
  if (result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) return absl::OkStatus();
  return context_->api().Check(result, "cuCtxEnablePeerAccess");
}

}  // namespace berth::internal::cuda
