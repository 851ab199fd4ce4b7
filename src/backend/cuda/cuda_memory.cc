#include "backend/cuda/cuda_memory.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <limits>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "backend/host_mapping.h"
#include "core/host_limits.h"
#include "core/log.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal::cuda {
namespace {

// cuMemAlloc rounds large sizes up to a multiple of this.
constexpr uint64_t kDeviceSlabGranule = 2 * kMiB;
// A whole number of host pages on every architecture.
constexpr uint64_t kHostSlabGranule = 64 * kKiB;
constexpr uint64_t kHugePageBytes = 2 * kMiB;

// The arguments for cuMemCreate and cuMemSetAccess.
struct PageKind {
  CUmemAllocationProp properties = {};
  std::vector<CUmemAccessDesc> access;
  // Peer GPUs that also get access, if the driver allows. Null for host pages.
  std::shared_ptr<PeerGrants> peers;
  // Null unless the pages are RdmaPages::kUntested.
  std::shared_ptr<std::atomic<bool>> rdma_has_failed;
};

CUmemLocation MakeLocation(CUmemLocationType type, int id) {
  CUmemLocation location = {};
  location.type = type;
  location.id = id;
  return location;
}

CUmemAccessDesc AccessFor(int gpu) {
  return {MakeLocation(CU_MEM_LOCATION_TYPE_DEVICE, gpu),
          CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

PageKind PagesAt(CUmemLocation location, const std::vector<int>& users) {
  PageKind kind;
  kind.properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  kind.properties.location = location;
  for (const int user : users) kind.access.push_back(AccessFor(user));
  if (location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    kind.access.push_back({location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
  }
  return kind;
}

PageKind DevicePages(const Context& context) {
  return PagesAt(MakeLocation(CU_MEM_LOCATION_TYPE_DEVICE, context.ordinal()),
                 {context.ordinal()});
}

// On a host without NUMA, `numa_node` is -1, but the driver expects node 0.
PageKind HostPages(int numa_node, const std::vector<int>& users) {
  return PagesAt(
      MakeLocation(CU_MEM_LOCATION_TYPE_HOST_NUMA, std::max(numa_node, 0)),
      users);
}

absl::StatusOr<uint64_t> GranuleOf(const Context& context,
                                   const PageKind& kind) {
  const ContextScope scope(context);
  const DriverApi& api = context.api();
  size_t granule = 0;
  BERTH_RETURN_IF_ERROR(api.Check(
      api.cuMemGetAllocationGranularity(&granule, &kind.properties,
                                        CU_MEM_ALLOC_GRANULARITY_MINIMUM),
      "cuMemGetAllocationGranularity"));
  if (granule != 0) return granule;
  return absl::InternalError("cuMemGetAllocationGranularity gave 0");
}

// Whether the driver rejected the arguments, so a simpler request may work.
bool IsRefusal(const absl::Status& status) {
  return !status.ok() && !absl::IsDataLoss(status) &&
         !absl::IsResourceExhausted(status);
}

// Free memory plus the caches that the kernel can reclaim. 0 if it is unknown.
uint64_t AvailableHostBytes() {
  std::ifstream file("/proc/meminfo");
  std::string name;
  uint64_t kibibytes = 0;
  while (file >> name >> kibibytes) {
    if (name == "MemAvailable:") return kibibytes * kKiB;
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return 0;
}

// Pages from the driver's virtual memory API. Destructors in this file ignore
// errors: a lost context or an exiting process frees the memory anyway.
class CudaPages final : public PageRange {
 public:
  static absl::StatusOr<std::unique_ptr<CudaPages>> Reserve(
      std::shared_ptr<const Context> context, const PageKind& kind,
      uint64_t page_bytes, size_t pages, uint64_t alignment) {
    const ContextScope scope(*context);
    const DriverApi& api = context->api();
    CUdeviceptr base = 0;
    BERTH_RETURN_IF_ERROR(api.Check(
        api.cuMemAddressReserve(&base, pages * page_bytes, alignment, 0, 0),
        "cuMemAddressReserve"));
    return std::make_unique<CudaPages>(std::move(context), kind, base,
                                       page_bytes, pages);
  }

  CudaPages(std::shared_ptr<const Context> context, PageKind kind,
            CUdeviceptr base, uint64_t page_bytes, size_t pages)
      : PageRange(Pointer(base), pages * page_bytes),
        context_(std::move(context)),
        kind_(std::move(kind)),
        page_bytes_(page_bytes) {}

  ~CudaPages() override {
    const ContextScope scope(*context_);
    context_->api().cuMemAddressFree(Address(0), bytes());
  }

  absl::Status Map(size_t first, size_t count) override {
    const ContextScope scope(*context_);
    if (kind_.rdma_has_failed == nullptr)
      return MapAs(kind_.properties, first, count);
    absl::Status with_rdma;
    if (!*kind_.rdma_has_failed) {
      with_rdma = MapAs(kind_.properties, first, count);
      if (!IsRefusal(with_rdma)) return with_rdma;
    }
    CUmemAllocationProp plain = kind_.properties;
    plain.allocFlags.gpuDirectRDMACapable = 0;
    BERTH_RETURN_IF_ERROR(MapAs(plain, first, count));
    if (!kind_.rdma_has_failed->exchange(true)) {
      Log(LogLevel::kWarning,
          absl::StrFormat("cuda:%d: gpudirect_rdma is off for new pages: %s",
                          context_->ordinal(), with_rdma.message()));
    }
    return absl::OkStatus();
  }

  // Maps another process's allocation as the first page.
  absl::Status MapImported(int descriptor) {
    const ContextScope scope(*context_);
    const DriverApi& api = context_->api();
    CUmemGenericAllocationHandle handle = 0;
    BERTH_RETURN_IF_ERROR(api.Check(
        api.cuMemImportFromShareableHandle(
            &handle,
            reinterpret_cast<void*>(static_cast<uintptr_t>(descriptor)),
            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
        "cuMemImportFromShareableHandle"));
    BERTH_RETURN_IF_ERROR(MapPage(0, handle));
    absl::Status status = GrantAccess(0, 1);
    if (!status.ok()) Unmap(0, 1);
    return status;
  }

  // Exports only the first page, since a shareable region has just one.
  absl::StatusOr<int> Export() override {
    if (kind_.properties.requestedHandleTypes == CU_MEM_HANDLE_TYPE_NONE)
      return Region::Export();
    const ContextScope scope(*context_);
    const DriverApi& api = context_->api();
    CUmemGenericAllocationHandle handle = 0;
    BERTH_RETURN_IF_ERROR(
        api.Check(api.cuMemRetainAllocationHandle(&handle, data()),
                  "cuMemRetainAllocationHandle"));
    int descriptor = -1;
    const CUresult result = api.cuMemExportToShareableHandle(
        &descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    api.cuMemRelease(handle);
    BERTH_RETURN_IF_ERROR(api.Check(result, "cuMemExportToShareableHandle"));
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    return descriptor;
  }

  void Unmap(size_t first, size_t count) override {
    const ContextScope scope(*context_);
    for (size_t page = first; page < first + count; ++page) {
      context_->api().cuMemUnmap(Address(page), page_bytes_);
    }
  }

 private:
  CUdeviceptr Address(size_t page) const {
    return DeviceAddress(data()) + page * page_bytes_;
  }

  absl::Status MapAs(const CUmemAllocationProp& properties, size_t first,
                     size_t count) {
    absl::Status status;
    size_t mapped = 0;
    while (mapped < count &&
           (status = MapNewPage(properties, first + mapped)).ok()) {
      ++mapped;
    }
    if (status.ok()) status = GrantAccess(first, count);
    if (!status.ok()) Unmap(first, mapped);
    return status;
  }

  absl::Status MapNewPage(const CUmemAllocationProp& properties, size_t page) {
    const DriverApi& api = context_->api();
    CUmemGenericAllocationHandle handle = 0;
    BERTH_RETURN_IF_ERROR(api.Check(
        api.cuMemCreate(&handle, page_bytes_, &properties, 0), "cuMemCreate"));
    return MapPage(page, handle);
  }

  absl::Status MapPage(size_t page, CUmemGenericAllocationHandle handle) {
    const DriverApi& api = context_->api();
    const CUresult result =
        api.cuMemMap(Address(page), page_bytes_, 0, handle, 0);
    // The mapping keeps the physical page alive from here on.
    api.cuMemRelease(handle);
    return api.Check(result, "cuMemMap");
  }

  absl::Status GrantAccess(size_t first, size_t count) {
    const DriverApi& api = context_->api();
    const auto grant = [&](const std::vector<CUmemAccessDesc>& access) {
      return api.Check(api.cuMemSetAccess(Address(first), count * page_bytes_,
                                          access.data(), access.size()),
                       "cuMemSetAccess");
    };
    const std::vector<int> peers =
        kind_.peers == nullptr ? std::vector<int>() : kind_.peers->peers();
    std::vector<CUmemAccessDesc> everyone = kind_.access;
    for (const int peer : peers) everyone.push_back(AccessFor(peer));
    absl::Status status = grant(everyone);
    if (peers.empty() || !IsRefusal(status)) return status;

    BERTH_RETURN_IF_ERROR(grant(kind_.access));
    for (const int peer : peers) {
      status = grant({AccessFor(peer)});
      if (IsRefusal(status)) {
        kind_.peers->Remove(peer, status);
      } else if (!status.ok()) {
        return status;
      }
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<const Context> context_;
  const PageKind kind_;
  const uint64_t page_bytes_;
};

// A PageRange of one page, which stays mapped until destruction.
class SinglePage final : public Region {
 public:
  explicit SinglePage(std::unique_ptr<PageRange> mapped)
      : Region(mapped->data(), mapped->bytes()), page_(std::move(mapped)) {}
  ~SinglePage() override { page_->Unmap(0, 1); }

  absl::StatusOr<int> Export() override { return page_->Export(); }

 private:
  const std::unique_ptr<PageRange> page_;
};

absl::StatusOr<std::unique_ptr<Region>> MapSinglePage(
    std::unique_ptr<CudaPages> page) {
  BERTH_RETURN_IF_ERROR(page->Map(0, 1));
  return std::make_unique<SinglePage>(std::move(page));
}

// Memory from cuMemAlloc or cuMemHostAlloc.
class DriverSlab final : public Region {
 public:
  DriverSlab(std::shared_ptr<const Context> context, void* data, uint64_t bytes,
             bool on_host)
      : Region(static_cast<std::byte*>(data), bytes),
        context_(std::move(context)),
        on_host_(on_host) {}
  ~DriverSlab() override {
    const ContextScope scope(*context_);
    const DriverApi& api = context_->api();
    on_host_ ? api.cuMemFreeHost(data()) : api.cuMemFree(DeviceAddress(data()));
  }

 private:
  const std::shared_ptr<const Context> context_;
  const bool on_host_;
};

// cuMemHostRegister memory, which unlike cuMemHostAlloc's survives a GPU fault.
class RegisteredRange final : public Region {
 public:
  // `mapping`, which may be null, is unmapped after the range is unregistered.
  static absl::StatusOr<std::unique_ptr<Region>> Create(
      std::shared_ptr<const Context> context, std::span<const std::byte> range,
      unsigned flags, HostMapping mapping) {
    const ContextScope scope(*context);
    const DriverApi& api = context->api();
    auto* const data = const_cast<std::byte*>(range.data());
    BERTH_RETURN_IF_ERROR(api.Check(
        api.cuMemHostRegister(
            data, range.size(),
            CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | flags),
        "cuMemHostRegister"));
    return std::make_unique<RegisteredRange>(
        std::move(context), std::span(data, range.size()), std::move(mapping));
  }

  RegisteredRange(std::shared_ptr<const Context> context,
                  std::span<std::byte> range, HostMapping mapping)
      : Region(range.data(), range.size()),
        context_(std::move(context)),
        mapping_(std::move(mapping)) {}
  ~RegisteredRange() override {
    const ContextScope scope(*context_);
    if (context_->api().cuMemHostUnregister(data()) == CUDA_SUCCESS ||
        mapping_ == nullptr) {
      return;
    }
    // Unregistering failed, so the driver would mistake a new mapping at these
    // addresses for this one. Free the pages, but keep the addresses reserved.
    madvise(mapping_.release(), bytes(), MADV_DONTNEED);
  }

 private:
  const std::shared_ptr<const Context> context_;
  HostMapping mapping_;
};

// The virtual memory support shared by device and pinned host memory.
class PagedSource : public MemorySource {
 public:
  // A `page_granule` of 0 means no virtual memory.
  PagedSource(std::shared_ptr<const Context> context, PageKind kind,
              uint64_t page_granule)
      : context_(std::move(context)),
        kind_(std::move(kind)),
        page_granule_(page_granule) {}

  uint64_t granule() const final {
    if (has_virtual_memory()) return page_granule_;
    return kind_.properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE
               ? kDeviceSlabGranule
               : kHostSlabGranule;
  }
  bool has_virtual_memory() const final { return page_granule_ != 0; }

  absl::StatusOr<std::unique_ptr<PageRange>> Reserve(uint64_t page_bytes,
                                                     size_t pages) final {
    return CudaPages::Reserve(context_, kind_, page_bytes, pages,
                              std::max(page_bytes, kBaseAlignment));
  }
  absl::StatusOr<std::unique_ptr<PageRange>> ReserveSpillable(
      uint64_t page_bytes, size_t pages, uint64_t alignment) final {
    return CudaPages::Reserve(context_, kind_, page_bytes, pages,
                              std::max(page_bytes, alignment));
  }

 protected:
  const std::shared_ptr<const Context>& context() const { return context_; }
  const PageKind& kind() const { return kind_; }

  absl::StatusOr<std::unique_ptr<CudaPages>> ReservePage(
      const PageKind& kind, uint64_t bytes, uint64_t alignment = 1) const {
    return CudaPages::Reserve(context_, kind, bytes, 1,
                              std::max(alignment, granule()));
  }

 private:
  const std::shared_ptr<const Context> context_;
  const PageKind kind_;
  const uint64_t page_granule_;
};

class DeviceMemory final : public PagedSource {
 public:
  using PagedSource::PagedSource;

  absl::StatusOr<std::unique_ptr<Region>> AllocateSlab(
      uint64_t bytes) override {
    const ContextScope scope(*context());
    const DriverApi& api = context()->api();
    CUdeviceptr address = 0;
    BERTH_RETURN_IF_ERROR(
        api.Check(api.cuMemAlloc(&address, bytes), "cuMemAlloc"));
    return std::make_unique<DriverSlab>(context(), Pointer(address), bytes,
                                        /*on_host=*/false);
  }

  absl::StatusOr<std::unique_ptr<Region>> AllocateShareable(
      uint64_t bytes, uint64_t alignment) override {
    PageKind exportable = kind();
    exportable.properties.requestedHandleTypes =
        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    BERTH_ASSIGN_OR_RETURN(std::unique_ptr<CudaPages> page,
                           ReservePage(exportable, bytes, alignment));
    return MapSinglePage(std::move(page));
  }

  absl::StatusOr<std::unique_ptr<Region>> Import(int descriptor,
                                                 uint64_t bytes) override {
    BERTH_ASSIGN_OR_RETURN(std::unique_ptr<CudaPages> page,
                           ReservePage(kind(), bytes));
    BERTH_RETURN_IF_ERROR(page->MapImported(descriptor));
    return std::make_unique<SinglePage>(std::move(page));
  }

  absl::StatusOr<uint64_t> FreeBytes() override {
    const ContextScope scope(*context());
    const DriverApi& api = context()->api();
    size_t free = 0;
    size_t total = 0;
    BERTH_RETURN_IF_ERROR(
        api.Check(api.cuMemGetInfo(&free, &total), "cuMemGetInfo"));
    if (!integrated_) return free;
    // An integrated GPU uses host memory, and the driver counts the page cache
    // as in use, although an allocation reclaims it.
    return std::max<uint64_t>(free,
                              std::min<uint64_t>(AvailableHostBytes(), total));
  }

 private:
  const bool integrated_ =
      context()->Attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0;
};

class PinnedMemory final : public PagedSource {
 public:
  PinnedMemory(std::shared_ptr<const Context> context,
               const PinnedMemorySetup& setup)
      : PagedSource(std::move(context), HostPages(setup.numa_node, setup.users),
                    setup.page_bytes),
        register_slabs_(setup.register_slabs) {}

  absl::StatusOr<std::unique_ptr<Region>> AllocateSlab(
      uint64_t bytes) override {
    if (has_virtual_memory()) {
      absl::StatusOr<std::unique_ptr<CudaPages>> page =
          ReservePage(kind(), bytes);
      if (page.ok()) return MapSinglePage(*std::move(page));
    }
    return register_slabs_ ? RegisterSlab(bytes) : HostAllocSlab(bytes);
  }

 private:
  absl::StatusOr<std::unique_ptr<Region>> HostAllocSlab(uint64_t bytes) const {
    const ContextScope scope(*context());
    const DriverApi& api = context()->api();
    void* data = nullptr;
    BERTH_RETURN_IF_ERROR(api.Check(
        api.cuMemHostAlloc(
            &data, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
        "cuMemHostAlloc"));
    return std::make_unique<DriverSlab>(context(), data, bytes,
                                        /*on_host=*/true);
  }

  absl::StatusOr<std::unique_ptr<Region>> RegisterSlab(uint64_t bytes) const {
    BERTH_ASSIGN_OR_RETURN(
        HostMapping mapping,
        MapAnonymous(bytes, kHugePageBytes, PROT_READ | PROT_WRITE));
    PreferNumaNode(mapping.get(), bytes, kind().properties.location.id);
    // cuMemHostRegister blocks all copies while it runs. It is fastest on huge
    // pages that are already faulted in.
    madvise(mapping.get(), bytes, MADV_HUGEPAGE);
    const uint64_t page_bytes = HostPageBytes();
    for (uint64_t offset = 0; offset < bytes; offset += page_bytes) {
      mapping.get()[offset] = std::byte{0};
    }
    const std::span<const std::byte> range(mapping.get(), bytes);
    return RegisteredRange::Create(context(), range, 0, std::move(mapping));
  }

  const bool register_slabs_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<MemorySource>> MakePagedDeviceMemory(
    std::shared_ptr<const Context> context, std::shared_ptr<PeerGrants> peers,
    RdmaPages rdma) {
  PageKind kind = DevicePages(*context);
  kind.peers = std::move(peers);
  kind.properties.allocFlags.gpuDirectRDMACapable =
      rdma == RdmaPages::kNo ? 0 : 1;
  if (rdma == RdmaPages::kUntested)
    kind.rdma_has_failed = std::make_shared<std::atomic<bool>>(false);
  BERTH_ASSIGN_OR_RETURN(const uint64_t granule, GranuleOf(*context, kind));
  return std::make_shared<DeviceMemory>(std::move(context), std::move(kind),
                                        granule);
}

std::shared_ptr<MemorySource> MakeSlabDeviceMemory(
    std::shared_ptr<const Context> context) {
  PageKind kind = DevicePages(*context);
  return std::make_shared<DeviceMemory>(std::move(context), std::move(kind),
                                        /*page_granule=*/0);
}

absl::StatusOr<uint64_t> HostPageGranule(const Context& context,
                                         int numa_node) {
  return GranuleOf(context, HostPages(numa_node, {}));
}

std::shared_ptr<MemorySource> MakePinnedMemory(
    std::shared_ptr<const Context> context, const PinnedMemorySetup& setup) {
  return std::make_shared<PinnedMemory>(std::move(context), setup);
}

absl::StatusOr<std::unique_ptr<Region>> RegisterHostRange(
    std::shared_ptr<const Context> context, std::span<const std::byte> range,
    bool read_only) {
  return RegisteredRange::Create(std::move(context), range,
                                 read_only ? CU_MEMHOSTREGISTER_READ_ONLY : 0,
                                 nullptr);
}

}  // namespace berth::internal::cuda
