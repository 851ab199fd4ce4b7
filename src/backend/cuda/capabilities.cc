#include "backend/cuda/capabilities.h"

#include <unistd.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "backend/cuda/copy_kernel_body.h"
#include "backend/cuda/cuda_memory.h"
#include "backend/cuda/cuda_queue.h"
#include "backend/cuda/uniform_kernel_body.h"
#include "backend/dtypes.h"
#include "copy_kernel_image.h"
#include "core/log.h"
#include "core/status_macros.h"
#include "uniform_kernel_image.h"

namespace berth::internal::cuda {
namespace {

// CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, which a
// 12.8 toolkit does not name.
constexpr auto kHostPagesSupported = static_cast<CUdevice_attribute>(141);

constexpr char kNotOffered[] = "the driver does not offer it for this GPU";
constexpr char kNeedsHostAddresses[] =
    "the GPU cannot use registered memory by its host address";

// Returns Unimplemented, which marks a feature as absent rather than broken.
absl::Status Require(bool condition, absl::string_view otherwise) {
  return condition ? absl::OkStatus() : absl::UnimplementedError(otherwise);
}

class FeatureChooser {
 public:
  FeatureChooser(std::shared_ptr<const Context> context,
                 const OpenRequest& request, SelfTests& tests,
                 DeviceProperties& properties)
      : context_(std::move(context)),
        request_(request),
        tests_(tests),
        properties_(properties),
        capabilities_(properties.capabilities) {}

  // The order matters: each Choose function uses the earlier ones' results.
  absl::StatusOr<ChosenFeatures> Choose() {
    ChoosePeers();
    ChooseDeviceMemory();
    ChoosePinnedMemory();
    ChooseRoutes();
    ChooseStreamFeatures();
    BERTH_RETURN_IF_ERROR(fault_);
    AddDerivedCapabilities();
    return std::move(chosen_);
  }

 private:
  bool Has(CUdevice_attribute attribute) const {
    return context_->Attribute(attribute) != 0;
  }
  bool IsDisabled(const Feature& feature) const {
    return request_.disabled.contains(feature.name);
  }

  // Turns the feature on if `test` passes, and returns whether it did. The test
  // of a disabled feature is not run.
  bool EnableIf(const Feature& feature,
                absl::FunctionRef<absl::Status()> test) {
    if (!fault_.ok()) return false;
    const absl::Status outcome =
        IsDisabled(feature)
            ? absl::UnimplementedError("BERTH_CUDA_DISABLE lists it")
            : test();
    capabilities_.*feature.flag = outcome.ok();
    if (outcome.ok()) return true;
    if (absl::IsDataLoss(outcome)) {
      fault_ = absl::DataLossError(absl::StrFormat(
          "the self-test of %s, which BERTH_CUDA_DISABLE can turn off: %s",
          feature.name, outcome.message()));
      return false;
    }
    const bool absent = absl::IsUnimplemented(outcome);
    std::string& reason = capabilities_.off_reasons[std::string{feature.name}];
    reason =
        absl::StrCat(absent ? "" : "its self-test failed: ", outcome.message());
    Log(absent ? LogLevel::kInfo : LogLevel::kWarning,
        absl::StrFormat("cuda:%d: %s is off: %s", context_->ordinal(),
                        feature.name, reason));
    return false;
  }

  // Finds the peer GPUs by asking the driver, and copies no data. TestPeerLink
  // tests each link later, when a copy first needs that link.
  void ChoosePeers() {
    const DriverApi& api = context_->api();
    std::vector<int> peers;
    EnableIf(kPeerAccess, [&] {
      for (const std::shared_ptr<const Context>& other : request_.gpus) {
        if (CanAccessPeer(api, other->device(), context_->device()))
          peers.push_back(other->ordinal());
      }
      // The capability also counts GPUs that are not being opened.
      int count = 0;
      api.cuDeviceGetCount(&count);
      bool linked = !peers.empty();
      for (int ordinal = 0; ordinal < count && !linked; ++ordinal) {
        CUdevice other = 0;
        linked = api.cuDeviceGet(&other, ordinal) == CUDA_SUCCESS &&
                 CanAccessPeer(api, context_->device(), other);
      }
      return Require(linked, "the driver offers no link to another GPU");
    });
    chosen_.peers =
        std::make_shared<PeerGrants>(context_->ordinal(), std::move(peers));
  }

  absl::Status TryDevicePages(RdmaPages rdma) {
    BERTH_ASSIGN_OR_RETURN(
        chosen_.device_memory,
        MakePagedDeviceMemory(context_, chosen_.peers, rdma));
    absl::Status outcome = tests_.TestDevicePages(*chosen_.device_memory);
    if (!tests_.IsGpuFull(outcome)) return outcome;
    if (rdma == RdmaPages::kYes) {
      BERTH_ASSIGN_OR_RETURN(
          chosen_.device_memory,
          MakePagedDeviceMemory(context_, chosen_.peers, RdmaPages::kUntested));
    }
    return absl::OkStatus();
  }

  // Prefers RDMA-capable VMM pages, then plain VMM pages, then cuMemAlloc.
  void ChooseDeviceMemory() {
    absl::Status rdma_pages;
    const bool paged = EnableIf(kVirtualMemory, [&] {
      BERTH_RETURN_IF_ERROR(
          Require(Has(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
                  kNotOffered));
      if (!IsDisabled(kGpudirectRdma) &&
          Has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)) {
        rdma_pages = TryDevicePages(RdmaPages::kYes);
        if (rdma_pages.ok() || absl::IsDataLoss(rdma_pages)) return rdma_pages;
      }
      return TryDevicePages(RdmaPages::kNo);
    });
    if (!paged) chosen_.device_memory = MakeSlabDeviceMemory(context_);
    tests_.UseDeviceMemory(chosen_.device_memory);

    EnableIf(kGpudirectRdma, [&] {
      BERTH_RETURN_IF_ERROR(Require(
          Has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED), kNotOffered));
      // If pages without the RDMA flag also failed, do not blame RDMA.
      return paged ? rdma_pages : absl::OkStatus();
    });
    EnableIf(kShareableMemory, [&] {
      BERTH_RETURN_IF_ERROR(Require(paged, "it needs virtual_memory"));
      BERTH_RETURN_IF_ERROR(Require(
          Has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED),
          kNotOffered));
      return tests_.TestSharing();
    });
  }

  // Prefers VMM host pages, then cuMemHostRegister, then cuMemHostAlloc.
  void ChoosePinnedMemory() {
    PinnedMemorySetup setup{.numa_node = properties_.numa_node};
    bool offered = true;
    for (const std::shared_ptr<const Context>& gpu : request_.gpus) {
      setup.users.push_back(gpu->ordinal());
      offered = offered && gpu->Attribute(kHostPagesSupported) != 0;
    }
    // A container can forbid the NUMA binding that host pages need.
    EnableIf(kPinnedVirtualMemory, [&]() -> absl::Status {
      BERTH_RETURN_IF_ERROR(Require(
          !IsDisabled(kVirtualMemory),
          "BERTH_CUDA_DISABLE lists virtual_memory, whose calls it uses"));
      BERTH_RETURN_IF_ERROR(Require(offered, kNotOffered));
      BERTH_ASSIGN_OR_RETURN(setup.page_bytes,
                             HostPageGranule(*context_, setup.numa_node));
      return tests_.TestPinnedMemory(*MakePinnedMemory(context_, setup));
    });
    if (!capabilities_.pinned_virtual_memory) setup.page_bytes = 0;

    setup.register_slabs = EnableIf(kPinning, [&] {
      BERTH_RETURN_IF_ERROR(Require(
          Has(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED), kNotOffered));
      // Copies do not distinguish kinds of pinned memory, so the GPU must reach
      // registered memory by its host address, as it does VMM host pages.
      BERTH_RETURN_IF_ERROR(Require(
          !capabilities_.pinned_virtual_memory ||
              Has(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM),
          kNeedsHostAddresses));
      return tests_.TestPinnedMemory(*MakePinnedMemory(
          context_, {.numa_node = setup.numa_node, .register_slabs = true}));
    });
    EnableIf({"read_only_pinning", &Capabilities::read_only_pinning}, [&] {
      BERTH_RETURN_IF_ERROR(Require(capabilities_.pinning, "it needs pinning"));
      return Require(Has(CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED),
                     kNotOffered);
    });
    chosen_.pinned_memory = MakePinnedMemory(context_, setup);
    host_addresses_work_ =
        capabilities_.pinned_virtual_memory || !capabilities_.pinning ||
        Has(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
    if (host_addresses_work_) tests_.UsePinnedMemory(chosen_.pinned_memory);
  }

  absl::StatusOr<std::unique_ptr<CopyQueue>> QueueFor(Route route) const {
    return CudaQueue::Create(
        context_, /*batch_call=*/route == Route::kBatchCall,
        route == Route::kKernel ? chosen_.copy_kernel : nullptr,
        *chosen_.pinned_memory);
  }
  absl::Status TestRoute(Route route) {
    BERTH_ASSIGN_OR_RETURN(const auto queue, QueueFor(route));
    return tests_.TestRoute(*queue, route);
  }
  absl::Status TestPageableCopies(Route route) {
    BERTH_ASSIGN_OR_RETURN(const auto queue, QueueFor(route));
    return tests_.TestPageableCopies(*queue, route);
  }

  void ChooseRoutes() {
    EnableIf(kBatchCopy, [&] {
      const DriverApi& api = context_->api();
      BERTH_RETURN_IF_ERROR(
          Require(api.batch_13000 != nullptr || api.batch_12080 != nullptr,
                  "it needs a driver for CUDA 12.8 or later"));
      BERTH_RETURN_IF_ERROR(Require(
          properties_.compute_capability.major != 10,
          "repeated batch calls have been seen to hang compute capability 10"));
      BERTH_RETURN_IF_ERROR(Require(host_addresses_work_, kNeedsHostAddresses));
      return TestRoute(Route::kBatchCall);
    });

    EnableIf(kCopyKernel, [&]() -> absl::Status {
      BERTH_RETURN_IF_ERROR(Require(request_.options.copy_kernel,
                                    "Options::copy_kernel is false"));
      BERTH_RETURN_IF_ERROR(Require(host_addresses_work_, kNeedsHostAddresses));
      BERTH_ASSIGN_OR_RETURN(
          chosen_.copy_kernel,
          context_->LoadKernel(kCopyKernelImage, kCopyKernelName));
      return TestRoute(Route::kKernel);
    });
    if (!capabilities_.copy_kernel) chosen_.copy_kernel = nullptr;

    // A GPU that does not use the host's page tables reads pageable memory by
    // page faults, which is slower than staging through a pinned buffer.
    EnableIf(kCoherentHostMemory, [&] {
      BERTH_RETURN_IF_ERROR(Require(
          Has(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS) &&
              Has(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES),
          "the GPU does not use the host's page tables"));
      BERTH_RETURN_IF_ERROR(TestPageableCopies(Route::kLoop));
      if (capabilities_.batch_copy)
        BERTH_RETURN_IF_ERROR(TestPageableCopies(Route::kBatchCall));
      return capabilities_.copy_kernel ? TestPageableCopies(Route::kKernel)
                                       : absl::OkStatus();
    });
  }

  void ChooseStreamFeatures() {
    EnableIf(kUniformFill, [&]() -> absl::Status {
      BERTH_ASSIGN_OR_RETURN(
          CUfunction kernel,
          context_->LoadKernel(kUniformKernelImage, kUniformKernelName));
      BERTH_RETURN_IF_ERROR(tests_.TestUniformFill(kernel));
      chosen_.streams.uniform_kernel = kernel;
      return absl::OkStatus();
    });
    chosen_.streams.graphs =
        EnableIf(kGraphs, [&] { return tests_.TestGraphs(); });
  }

  void AddDerivedCapabilities() {
    capabilities_.streams = true;
    capabilities_.gpudirect_storage =
        capabilities_.gpudirect_rdma &&
        access("/proc/driver/nvidia-fs", F_OK) == 0;
    const bool rdma_with_vmm =
        capabilities_.gpudirect_rdma &&
        Has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    capabilities_.registrable_dedicated = capabilities_.gpudirect_rdma;
    capabilities_.registrable_shareable =
        capabilities_.shareable_memory && rdma_with_vmm;
    // A NIC needs a dma-buf to register a pooled buffer that spans VMM pages.
    capabilities_.registrable_pooled =
        capabilities_.virtual_memory
            ? rdma_with_vmm && Has(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)
            : capabilities_.gpudirect_rdma;
    const ComputeCapability compute = properties_.compute_capability;
    capabilities_.dtypes =
        DTypesWith(compute >= ComputeCapability{5, 3}, compute.major >= 8);
  }

  const std::shared_ptr<const Context> context_;
  const OpenRequest& request_;
  SelfTests& tests_;
  const DeviceProperties& properties_;
  Capabilities& capabilities_;
  ChosenFeatures chosen_;
  // Set when a self-test finds the context lost. Later self-tests are skipped.
  absl::Status fault_;
  // Whether the copy kernel and cuMemcpyBatchAsync can use pooled pinned memory
  // by its host address. Only registered memory may need another address.
  bool host_addresses_work_ = false;
};

}  // namespace

absl::StatusOr<ChosenFeatures> ChooseFeatures(
    const std::shared_ptr<const Context>& context, const OpenRequest& request,
    SelfTests& tests, DeviceProperties& properties) {
  return FeatureChooser(context, request, tests, properties).Choose();
}

}  // namespace berth::internal::cuda
