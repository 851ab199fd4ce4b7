// Allocating, mapping, registering and describing memory.

#include <sys/mman.h>
#include <unistd.h>

#include <fstream>

#include "fake_cuda/tests/fixture.h"

namespace fake_cuda {
namespace {

using ::testing::Each;

void Touch(CUdeviceptr address) {
  *reinterpret_cast<volatile uint8_t*>(address) = 1;
}

uint64_t ResidentBytes() {
  uint64_t size = 0;
  uint64_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * getpagesize();
}

TEST_F(FakeCudaTest, RefusesBadAllocationsAndFrees) {
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAlloc(&address, 0), kInvalid);
  EXPECT_EQ(cuMemAlloc(&address, SIZE_MAX), CUDA_ERROR_OUT_OF_MEMORY);
  address = Allocate(100);
  EXPECT_EQ(cuMemsetD8Async(address + 1, 0, 100, stream_), kInvalid);
  EXPECT_EQ(cuMemFree(address + 1), kInvalid);
  EXPECT_CU(cuMemFree(address));
  EXPECT_EQ(cuMemFree(address), kInvalid);
}

TEST_F(FakeCudaTest, UseByAnotherProcessReducesFreeMemory) {
  Start({.gpu_bytes = 8 * kMiB});
  Allocate(kMiB);
  SetOutsideUse(0, 6 * kMiB);
  size_t free = 0;
  size_t total = 0;
  EXPECT_CU(cuMemGetInfo(&free, &total));
  EXPECT_EQ(free, kMiB);
  EXPECT_EQ(total, 8 * kMiB);
  CUmemGenericAllocationHandle handle = 0;
  EXPECT_EQ(Create(handle, kPage, kGpu0), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_F(FakeCudaTest, PoisonsNewMemoryOnRequest) {
  Start({.poison_new_memory = true});
  EXPECT_THAT(Read(Allocate(64), 64), Each(kPoison));
}

TEST_F(FakeCudaTest, CpuFaultsWhereItHasNoAccess) {
  EXPECT_DEATH(Touch(Allocate(1)), "");
  EXPECT_DEATH(Touch(MapPages(1, kGpu0)), "");
  const CUdeviceptr host = Reserve(kPage);
  MapPage(host, kNode0);
  EXPECT_CU(Grant(host, kPage, kGpu0));
  EXPECT_DEATH(Touch(host), "");
}

TEST_F(FakeCudaTest, EnforcesTheRulesOfMapping) {
  CUmemGenericAllocationHandle handle = 0;
  EXPECT_EQ(Create(handle, kMiB, kGpu0), kInvalid);
  const CUdeviceptr base = Reserve(3 * kPage);
  MapPage(base, kGpu0);
  MapPage(base + kPage, kGpu0);
  const Bytes data = {1, 2};
  EXPECT_EQ(cuMemcpyHtoD(base, data.data(), 2), kInvalid);
  EXPECT_EQ(Grant(base, 3 * kPage, kGpu0), kInvalid);
  EXPECT_CU(Grant(base, 2 * kPage, kGpu0));
  EXPECT_CU(cuMemcpyHtoD(base + kPage - 1, data.data(), 2));
  EXPECT_EQ(Read(base + kPage - 1, 2), data);
  EXPECT_EQ(cuMemcpyHtoD(base + 2 * kPage - 1, data.data(), 2), kInvalid);
  EXPECT_EQ(cuMemUnmap(base, kMiB), kInvalid);
  EXPECT_EQ(cuMemUnmap(base, 3 * kPage), kInvalid);
  EXPECT_EQ(cuMemAddressFree(base, 3 * kPage), kInvalid);

  EXPECT_CU(cuMemUnmap(base, 2 * kPage));
  EXPECT_EQ(DeviceBytes(0), 0);
  MapPage(base, kGpu0);
  EXPECT_EQ(cuMemcpyHtoD(base, data.data(), 2), kInvalid);
}

TEST_F(FakeCudaTest, HostPagesNeedAGrantPerGpuAndOutliveTheContext) {
  Start({.numa_nodes = {0, 1}});
  const CUdeviceptr host = MapPages(1, kNode1);
  const auto* bytes = reinterpret_cast<const uint8_t*>(host);
  EXPECT_EQ(NumaNodeOf(bytes), 1);
  EXPECT_EQ(cuMemsetD8Async(host, 7, 1, stream_), kInvalid);
  EXPECT_CU(Grant(host, kPage, kGpu0));
  EXPECT_CU(cuMemsetD8Async(host, 7, 1, stream_));
  EXPECT_CU(cuStreamSynchronize(stream_));
  EXPECT_CU(cuDevicePrimaryCtxRelease(0));
  EXPECT_EQ(bytes[0], 7);
  EXPECT_EQ(CurrentUsage(), (Usage{.reservations = 1, .host_bytes = kPage}));
  EXPECT_CU(cuMemUnmap(host, kPage));
  EXPECT_CU(cuMemAddressFree(host, kPage));
  EXPECT_EQ(CurrentUsage(), Usage());
}

TEST_F(FakeCudaTest, MappingAWholeGpuCommitsOnlyWhatIsTouched) {
  const uint64_t before = ResidentBytes();
  const size_t pages = Config().gpu_bytes / kPage;
  const CUdeviceptr base = MapPages(pages, kGpu0);
  for (size_t i = 0; i < pages; i += 8) {
    EXPECT_CU(cuMemsetD8Async(base + i * kPage, 1, 1, stream_));
  }
  EXPECT_CU(cuStreamSynchronize(stream_));
  EXPECT_LT(ResidentBytes(), before + 256 * kMiB);
}

TEST_F(FakeCudaTest, UnmappingUnderQueuedWorkFailsTheGpuForGood) {
  const CUdeviceptr page = MapPages(1, kGpu0);
  CUevent finished = NewEvent();
  PausedGpu pause(0);
  EXPECT_CU(cuMemsetD8Async(page, 1, 1, stream_));
  EXPECT_CU(cuMemUnmap(page, kPage));
  pause.Resume();
  EXPECT_EQ(cuStreamSynchronize(stream_), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuEventQuery(finished), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_CU(cuDevicePrimaryCtxRelease(0));
  EXPECT_EQ(cuDevicePrimaryCtxRetain(&context_, 0), CUDA_ERROR_ILLEGAL_ADDRESS);
  Retain(1);
}

TEST_F(FakeCudaTest, EnforcesTheRulesOfRegistration) {
  Bytes memory(300);
  uint8_t* host = memory.data();
  const CUdeviceptr device = Allocate(300);
  EXPECT_EQ(cuMemHostRegister(nullptr, 1, 0), kInvalid);
  EXPECT_EQ(cuMemHostRegister(host, 0, 0), kInvalid);
  EXPECT_EQ(cuMemHostRegister(Pinned(1).data(), 1, 0), kInvalid);
  EXPECT_CU(cuMemHostRegister(host, 100, 0));
  EXPECT_EQ(cuMemHostRegister(host + 99, 2, 0),
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  EXPECT_EQ(cuMemcpyHtoDAsync(device, host, 101, stream_), kInvalid);
  EXPECT_CU(cuMemHostRegister(host + 100, 100, 0));
  EXPECT_EQ(cuMemcpyHtoDAsync(device, host, 101, stream_), kInvalid);
  EXPECT_EQ(CopyBatch({device}, {Address(host)}, {101}, stream_), kInvalid);
  EXPECT_CU(cuMemcpyHtoD(device, host, 100));
  EXPECT_EQ(cuMemHostUnregister(host + 1), kInvalid);
  EXPECT_EQ(cuMemHostUnregister(host + 200),
            CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  EXPECT_CU(cuMemHostUnregister(host));
  EXPECT_EQ(CurrentUsage().registrations, 1);
}

TEST_F(FakeCudaTest, RegisteringReadOnlyPagesNeedsTheReadOnlyFlag) {
  void* page = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT_EQ(cuMemHostRegister(page, 1, 0), kInvalid);
  EXPECT_CU(cuMemHostRegister(page, 1, CU_MEMHOSTREGISTER_READ_ONLY));
  EXPECT_EQ(cuMemcpyDtoH(page, Allocate(1), 1), kInvalid);
  munmap(page, 1);
}

TEST_F(FakeCudaTest, DescribesPointers) {
  unsigned int type = 0;
  size_t size = 0;
  CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                      CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  void* results[] = {&type, &size};
  EXPECT_CU(cuPointerGetAttributes(2, attributes, results, MapPages(2, kGpu0)));
  EXPECT_EQ(type, CU_MEMORYTYPE_DEVICE);
  EXPECT_EQ(size, 2 * kPage);
  EXPECT_CU(cuPointerGetAttributes(2, attributes, results, Address(&size)));
  EXPECT_EQ(type, 0);
}

TEST_F(FakeCudaTest, FreeWaitsForKernelsAndBlocksOtherThreadsSubmissions) {
  const CUdeviceptr freed = Allocate(1);
  const CUdeviceptr kept = Allocate(1);
  LongKernel long_kernel(NewStream());
  auto free = OnNewThread([&] { return cuMemFree(freed); });
  WaitForCalls("cuMemFree", 1);
  auto fill = OnNewThread([&] { return cuMemsetD8Async(kept, 1, 1, stream_); });
  WaitForCalls("cuMemsetD8Async", 1);
  EXPECT_EQ(Submissions(), 0);
  EXPECT_EQ(DeviceBytes(0), 2);
  EXPECT_CU(cuStreamQuery(stream_));
  MapPages(1, kGpu0);
  long_kernel.Finish();
  EXPECT_CU(free.get());
  EXPECT_CU(fill.get());
}

TEST_F(FakeCudaTest, FreeAsyncFreesInStreamOrder) {
  CUdeviceptr address = 0;
  LongKernel long_kernel(stream_);
  EXPECT_CU(cuMemAllocAsync(&address, 5, stream_));
  EXPECT_CU(cuMemsetD8Async(address, 1, 5, stream_));
  EXPECT_CU(cuMemFreeAsync(address, stream_));
  EXPECT_EQ(DeviceBytes(0), 5);
  long_kernel.Finish();
  EXPECT_EQ(DeviceBytes(0), 0);
}

TEST_F(FakeCudaTest, RegistrationNeedsItsAttributesAndMappedPages) {
  constexpr unsigned int kReadOnly = CU_MEMHOSTREGISTER_READ_ONLY;
  void* page = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  munmap(page, 1);
  EXPECT_EQ(cuMemHostRegister(page, 1, kReadOnly), kInvalid);
  uint8_t byte = 0;
  Start({.read_only_host_register = false});
  EXPECT_EQ(cuMemHostRegister(&byte, 1, kReadOnly), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_CU(cuMemHostRegister(&byte, 1, 0));
  Start({.host_register = false});
  EXPECT_EQ(cuMemHostRegister(&byte, 1, 0), CUDA_ERROR_NOT_SUPPORTED);
}

TEST_F(FakeCudaTest, EveryKindOfPinnedMemoryIsHostMemory) {
  uint8_t registered = 0;
  EXPECT_CU(cuMemHostRegister(&registered, 1, 0));
  for (const CUdeviceptr address :
       {Address(&registered), Address(Pinned(1).data()), MapPages(1, kNode0)}) {
    unsigned int type = 0;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    void* result = &type;
    EXPECT_CU(cuPointerGetAttributes(1, &attribute, &result, address));
    EXPECT_EQ(type, CU_MEMORYTYPE_HOST);
  }
}

TEST_F(FakeCudaTest, OnlyDevicePagesOfACapableGpuAllowRdma) {
  const auto create = [](CUmemLocation location) {
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = location;
    properties.allocFlags.gpuDirectRDMACapable = 1;
    CUmemGenericAllocationHandle handle = 0;
    return cuMemCreate(&handle, kPage, &properties, 0);
  };
  EXPECT_CU(create(kGpu0));
  EXPECT_EQ(create(kNode0), kInvalid);
  Start({.gpudirect_rdma = false});
  EXPECT_EQ(create(kGpu0), CUDA_ERROR_INVALID_DEVICE);
}

}  // namespace
}  // namespace fake_cuda
