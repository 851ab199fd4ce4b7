#include "fake_cuda/fake_cuda.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <future>
#include <numeric>
#include <set>
#include <span>
#include <thread>
#include <vector>

#include "backend/cuda/copy_kernel_body.h"
#include "backend/cuda/driver_api.h"

#define EXPECT_CU(call) EXPECT_EQ(call, CUDA_SUCCESS)

namespace fake_cuda {
namespace {

namespace kernel = berth::internal::cuda;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using Bytes = std::vector<uint8_t>;

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kPage = 2 * kMiB;
constexpr CUresult kInvalid = CUDA_ERROR_INVALID_VALUE;
constexpr CUmemLocation kGpu0 = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
constexpr CUmemLocation kGpu1 = {CU_MEM_LOCATION_TYPE_DEVICE, 1};
constexpr CUmemLocation kNode0 = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
constexpr CUmemLocation kNode1 = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 1};
alignas(8) constexpr uint32_t kFatbin[] = {0xBA55ED50, 0xBA55ED50, 0, 0};

CUdeviceptr Address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

void Touch(CUdeviceptr address) {
  *reinterpret_cast<volatile uint8_t*>(address) = 1;
}

void* Lookup(const char* name, int version) {
  void* function = nullptr;
  EXPECT_CU(cuGetProcAddress(name, &function, version, 0, nullptr));
  return function;
}

CUcontext Retain(int gpu) {
  CUcontext context = nullptr;
  EXPECT_CU(cuDevicePrimaryCtxRetain(&context, gpu));
  return context;
}

CUstream NewStream(unsigned int flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  EXPECT_CU(cuStreamCreate(&stream, flags));
  return stream;
}

CUevent NewEvent() {
  CUevent event = nullptr;
  EXPECT_CU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  return event;
}

CUevent Mark(CUstream stream) {
  CUevent event = NewEvent();
  EXPECT_CU(cuEventRecord(event, stream));
  return event;
}

CUdeviceptr Allocate(size_t bytes) {
  CUdeviceptr address = 0;
  EXPECT_CU(cuMemAlloc(&address, bytes));
  return address;
}

template <typename T = uint8_t>
std::span<T> Pinned(size_t count) {
  void* memory = nullptr;
  EXPECT_CU(cuMemHostAlloc(&memory, count * sizeof(T), 0));
  return {static_cast<T*>(memory), count};
}

Bytes Read(CUdeviceptr address, size_t count) {
  Bytes bytes(count);
  EXPECT_CU(cuMemcpyDtoH(bytes.data(), address, count));
  return bytes;
}

CUdeviceptr Reserve(size_t bytes) {
  CUdeviceptr address = 0;
  EXPECT_CU(cuMemAddressReserve(&address, bytes, 0, 0, 0));
  return address;
}

CUresult Create(CUmemGenericAllocationHandle& handle, size_t bytes,
                CUmemLocation location) {
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = location;
  return cuMemCreate(&handle, bytes, &properties, 0);
}

void MapPage(CUdeviceptr address, CUmemLocation location) {
  CUmemGenericAllocationHandle handle = 0;
  EXPECT_CU(Create(handle, kPage, location));
  EXPECT_CU(cuMemMap(address, kPage, 0, handle, 0));
  EXPECT_CU(cuMemRelease(handle));
}

CUresult Grant(CUdeviceptr address, size_t bytes, CUmemLocation location) {
  const CUmemAccessDesc grant = {location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return cuMemSetAccess(address, bytes, &grant, 1);
}

CUdeviceptr MapPages(size_t pages, CUmemLocation location) {
  const CUdeviceptr address = Reserve(pages * kPage);
  for (size_t i = 0; i < pages; ++i) MapPage(address + i * kPage, location);
  EXPECT_CU(Grant(address, pages * kPage, location));
  return address;
}

// Uses the 12.8 signature, which every supported toolkit declares.
CUresult Batch(
    std::vector<CUdeviceptr> to, std::vector<CUdeviceptr> from,
    std::vector<size_t> sizes, CUstream stream,
    CUmemcpySrcAccessOrder order = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM) {
  CUmemcpyAttributes attributes = {};
  attributes.srcAccessOrder = order;
  size_t start = 0;
  size_t failed = 0;
  return reinterpret_cast<PFN_cuMemcpyBatchAsync_v12080>(
      Lookup("cuMemcpyBatchAsync", 12080))(to.data(), from.data(), sizes.data(),
                                           sizes.size(), &attributes, &start, 1,
                                           &failed, stream);
}

CUfunction LoadKernel() {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  EXPECT_CU(cuModuleLoadData(&module, kFatbin));
  EXPECT_CU(cuModuleGetFunction(&function, module, kernel::kKernelName));
  return function;
}

CUresult Launch(CUfunction function, std::span<kernel::Tile> table,
                CUstream stream) {
  kernel::Tile* tiles = table.data();
  auto count = static_cast<uint32_t>(table.size());
  void* arguments[] = {&tiles, &count};
  return cuLaunchKernel(function, 2, 1, 1, kernel::kKernelThreads, 1, 1, 0,
                        stream, arguments, nullptr);
}

CUresult CopyByKernel(const kernel::Tile& tile, CUstream stream) {
  const std::span<kernel::Tile> table = Pinned<kernel::Tile>(1);
  table[0] = tile;
  EXPECT_CU(Launch(LoadKernel(), table, stream));
  return cuStreamSynchronize(stream);
}

// Occupies a stream as an application's long kernel would.
class LongKernel {
 public:
  explicit LongKernel(CUstream stream) : stream_(stream) {
    const auto wait = [](void* end) {
      static_cast<std::future<void>*>(end)->wait();
    };
    EXPECT_CU(cuLaunchHostFunc(stream, wait, &ended_));
  }

  void Finish() {
    end_.set_value();
    EXPECT_CU(cuStreamSynchronize(stream_));
  }

 private:
  CUstream stream_;
  std::promise<void> end_;
  std::future<void> ended_ = end_.get_future();
};

template <typename Function>
auto OnNewThread(Function function) {
  return std::async(std::launch::async, function);
}

// The count rises before the call lets go of the driver's lock, so afterwards
// the call has either returned or is blocked.
void WaitForCalls(const char* name, uint64_t count) {
  while (Calls(name) < count) std::this_thread::yield();
}

uint64_t ResidentBytes() {
  uint64_t size = 0;
  uint64_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * getpagesize();
}

class FakeCudaTest : public testing::Test {
 protected:
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    Start({});
  }
  void TearDown() override { Reset(); }

  void Start(const Config& config) {
    Reset(config);
    EXPECT_CU(cuInit(0));
    context_ = Retain(0);
    EXPECT_CU(cuCtxSetCurrent(context_));
    stream_ = NewStream();
  }

  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
};

TEST_F(FakeCudaTest, IsWhatTheLoaderFinds) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  ASSERT_NE(library, nullptr);
  EXPECT_EQ(dlsym(library, "cuInit"), Lookup("cuInit", 2000));
  EXPECT_EQ(dlsym(library, "cuGetProcAddress"),
            Lookup("cuGetProcAddress", 11030));
  EXPECT_EQ(dlsym(library, "cuGetProcAddress_v2"),
            Lookup("cuGetProcAddress", 12000));
  dlclose(library);
}

TEST_F(FakeCudaTest, HasEveryCallThatTheProductNeeds) {
#define EXPECT_CALL_EXISTS(name, version) \
  EXPECT_NE(Lookup(#name, version), nullptr) << #name;
  BERTH_CUDA_REQUIRED_CALLS(EXPECT_CALL_EXISTS)
#undef EXPECT_CALL_EXISTS
}

TEST_F(FakeCudaTest, VersionPicksTheAbi) {
  EXPECT_EQ(Lookup("cuMemAlloc_v2", 3020), nullptr);
  EXPECT_EQ(Lookup("cuMemAlloc", 2000), nullptr);
  EXPECT_EQ(Lookup("cuCtxSynchronize", 13000), nullptr);
  EXPECT_EQ(Lookup("cuStreamGetCtx", 12050), nullptr);
  EXPECT_EQ(Lookup("cuMemcpyBatchAsync", 12070), nullptr);
  EXPECT_NE(Lookup("cuMemcpyBatchAsync", 13000), nullptr);
  EXPECT_NE(Lookup("cuMemcpyBatchAsync", 13000),
            Lookup("cuMemcpyBatchAsync", 12090));

  Reset({.version = 12080});
  void* function = nullptr;
  EXPECT_EQ(cuGetProcAddress("cuInit", &function, 13000, 0, nullptr), kInvalid);
}

TEST_F(FakeCudaTest, InitComesFirstAndCanFail) {
  int count = 0;
  Reset();
  EXPECT_EQ(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
  Reset({.gpus = 0});
  EXPECT_EQ(cuInit(0), CUDA_ERROR_NO_DEVICE);
  Reset({.init_result = CUDA_ERROR_STUB_LIBRARY});
  EXPECT_EQ(cuDriverGetVersion(&count), CUDA_ERROR_STUB_LIBRARY);
}

TEST_F(FakeCudaTest, ForkedChildHasNoDriver) {
  const pid_t child = fork();
  if (child == 0) _exit(cuInit(0));
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), CUDA_ERROR_NOT_INITIALIZED);
}

TEST_F(FakeCudaTest, EachThreadHasItsOwnContextStack) {
  CUdeviceptr address = 0;
  EXPECT_EQ(OnNewThread([&] { return cuMemAlloc(&address, 1); }).get(),
            CUDA_ERROR_INVALID_CONTEXT);

  EXPECT_FALSE(ContextWasCreated(1));
  EXPECT_CU(cuCtxPushCurrent(Retain(1)));
  Allocate(100);
  EXPECT_EQ(DeviceBytes(1), 100);
  EXPECT_CU(cuDevicePrimaryCtxRelease(1));
  EXPECT_EQ(DeviceBytes(1), 0);
  EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  EXPECT_EQ(cuDevicePrimaryCtxRelease(1), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_TRUE(ContextWasCreated(1));

  CUcontext current = nullptr;
  EXPECT_CU(cuCtxPopCurrent(nullptr));
  EXPECT_CU(cuCtxGetCurrent(&current));
  EXPECT_EQ(current, context_);
}

TEST_F(FakeCudaTest, EventsCrossContextsOnlyToBeWaitedFor) {
  PausedGpu pause(0);
  const CUdeviceptr memory = Allocate(1);
  EXPECT_CU(cuMemsetD8Async(memory, 1, 1, stream_));
  CUevent event = Mark(stream_);

  EXPECT_CU(cuCtxSetCurrent(Retain(1)));
  CUstream other = NewStream();
  EXPECT_EQ(cuEventRecord(event, other), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuMemsetD8Async(memory, 1, 1, stream_), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_CU(cuStreamWaitEvent(other, event, 0));
  EXPECT_EQ(cuStreamQuery(other), CUDA_ERROR_NOT_READY);
  pause.Resume();
  EXPECT_CU(cuStreamSynchronize(other));
  EXPECT_CU(cuEventQuery(event));
}

TEST_F(FakeCudaTest, NullStreamWaitsForBlockingStreamsOnly) {
  LongKernel apart(stream_);
  EXPECT_CU(cuEventSynchronize(Mark(nullptr)));
  LongKernel blocking(NewStream(CU_STREAM_DEFAULT));
  CUevent event = Mark(nullptr);
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  blocking.Finish();
  EXPECT_CU(cuEventSynchronize(event));
  apart.Finish();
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

TEST_F(FakeCudaTest, OutsideUseTakesMemoryAway) {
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
  EXPECT_EQ(Batch({device}, {Address(host)}, {101}, stream_), kInvalid);
  EXPECT_CU(cuMemcpyHtoD(device, host, 100));
  EXPECT_EQ(cuMemHostUnregister(host + 1), kInvalid);
  EXPECT_EQ(cuMemHostUnregister(host + 200),
            CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  EXPECT_CU(cuMemHostUnregister(host));
  EXPECT_EQ(CurrentUsage().registrations, 1);
}

TEST_F(FakeCudaTest, ReadOnlyPagesNeedTheirFlag) {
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

TEST_F(FakeCudaTest, PinnedSourceIsReadLateAndPageableAtOnce) {
  const CUdeviceptr device = Allocate(2);
  const std::span<uint8_t> pinned = Pinned(1);
  uint8_t pageable = pinned[0] = 1;
  PausedGpu pause(0);
  EXPECT_CU(cuMemcpyHtoDAsync(device, pinned.data(), 1, stream_));
  EXPECT_CU(cuMemcpyHtoDAsync(device + 1, &pageable, 1, stream_));
  pageable = pinned[0] = 2;
  pause.Resume();
  EXPECT_CU(cuStreamSynchronize(stream_));
  EXPECT_THAT(Read(device, 2), ElementsAre(pageable, 1));
}

TEST_F(FakeCudaTest, RefusesBadBatches) {
  const CUdeviceptr to = Allocate(1);
  const CUdeviceptr from = Allocate(1);
  EXPECT_EQ(Batch({}, {}, {}, stream_), kInvalid);
  EXPECT_EQ(Batch({to}, {from}, {0}, stream_), kInvalid);
  EXPECT_EQ(Batch({to}, {0}, {1}, stream_), kInvalid);
  EXPECT_EQ(Batch({to}, {from}, {1}, nullptr), kInvalid);
  EXPECT_EQ(Batch({to}, {from}, {1}, stream_, {}), kInvalid);
  EXPECT_EQ(Submissions(), 0);
}

TEST_F(FakeCudaTest, SeedDecidesTheOrderWithinABatch) {
  const auto last_writer = [&](uint64_t seed) {
    Start({.seed = seed});
    const std::span<uint8_t> values = Pinned(3);
    std::iota(values.begin(), values.end(), 0);
    const CUdeviceptr from = Address(values.data());
    const CUdeviceptr to = Allocate(1);
    EXPECT_CU(
        Batch({to, to, to}, {from, from + 1, from + 2}, {1, 1, 1}, stream_));
    EXPECT_CU(cuStreamSynchronize(stream_));
    return Read(to, 1)[0];
  };
  std::set<uint8_t> winners;
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    winners.insert(last_writer(seed));
    EXPECT_EQ(last_writer(seed), last_writer(seed));
  }
  EXPECT_THAT(winners, ElementsAre(0, 1, 2));
}

TEST_F(FakeCudaTest, KernelReadsItsTableWhenItRuns) {
  const CUdeviceptr to = MapPages(2, kGpu0) + kPage - 1001;
  const std::span<uint8_t> from = Pinned(2 * kernel::kTileBytes);
  std::iota(from.begin(), from.end(), 0);
  const std::span<kernel::Tile> table = Pinned<kernel::Tile>(2);
  PausedKernels pause(0);
  EXPECT_CU(Launch(LoadKernel(), table, stream_));
  EXPECT_THAT(Read(to, from.size()), Each(0));  // Copies go on.
  for (size_t i = 0; i < table.size(); ++i) {
    const size_t offset = i * kernel::kTileBytes;
    table[i] = {to + offset, Address(&from[offset]), kernel::kTileBytes};
  }
  pause.Resume();
  EXPECT_CU(cuStreamSynchronize(stream_));
  EXPECT_THAT(Read(to, from.size()), ElementsAreArray(from));
}

TEST_F(FakeCudaTest, KernelFaultsOnMemoryOutOfItsReach) {
  constexpr CUresult kFault = CUDA_ERROR_ILLEGAL_ADDRESS;
  uint8_t byte = 0;
  EXPECT_EQ(CopyByKernel({Allocate(1), Address(&byte), 1}, stream_), kFault);

  Start({});
  EXPECT_EQ(CopyByKernel({Allocate(1), MapPages(1, kGpu1), 1}, stream_),
            kFault);

  Start({.host_pointer_for_registered = false});
  EXPECT_CU(cuMemHostRegister(&byte, 1, CU_MEMHOSTREGISTER_DEVICEMAP));
  EXPECT_EQ(CopyByKernel({Allocate(1), Address(&byte), 1}, stream_), kFault);

  Start({});
  kernel::Tile pageable_table = {Allocate(1), Allocate(1), 1};
  PausedKernels pause(0);
  EXPECT_CU(Launch(LoadKernel(), {&pageable_table, 1}, stream_));
  pause.Resume();
  EXPECT_EQ(cuStreamSynchronize(stream_), kFault);
}

TEST_F(FakeCudaTest, LoadsOnlyAlignedFatbins) {
  CUmodule module = nullptr;
  EXPECT_EQ(cuModuleLoadData(&module, &kFatbin[1]), CUDA_ERROR_INVALID_IMAGE);
  EXPECT_EQ(cuModuleLoadData(&module, &kFatbin[2]), CUDA_ERROR_INVALID_IMAGE);
}

TEST_F(FakeCudaTest, BrokenPeerLinkDropsOnlyDirectWrites) {
  Start({.peer_drops_writes = true});
  CUcontext peer = Retain(1);
  const CUdeviceptr to = MapPages(1, kGpu1);
  const CUdeviceptr from = Allocate(2);
  EXPECT_CU(cuMemsetD8Async(from, 9, 2, stream_));
  EXPECT_EQ(cuMemcpyDtoDAsync(to, from, 1, stream_), kInvalid);
  EXPECT_CU(cuMemcpyPeerAsync(to, peer, from, context_, 1, stream_));
  EXPECT_CU(cuStreamSynchronize(stream_));
  EXPECT_CU(Grant(to, kPage, kGpu0));
  EXPECT_CU(cuMemcpyPeerAsync(to + 1, peer, from, context_, 1, stream_));
  EXPECT_CU(cuStreamSynchronize(stream_));
  EXPECT_CU(cuCtxSetCurrent(peer));
  EXPECT_THAT(Read(to, 2), ElementsAre(9, 0));
}

TEST_F(FakeCudaTest, PeerAccessIsEnabledOnceAndOnlyWithARoute) {
  EXPECT_EQ(cuCtxEnablePeerAccess(context_, 0),
            CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  EXPECT_CU(cuCtxEnablePeerAccess(Retain(1), 0));
  EXPECT_EQ(cuCtxEnablePeerAccess(Retain(1), 0),
            CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  Start({.peer_access = false});
  EXPECT_EQ(cuCtxEnablePeerAccess(Retain(1), 0),
            CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  EXPECT_NE(Grant(MapPages(1, kGpu1), kPage, kGpu0), CUDA_SUCCESS);
}

TEST_F(FakeCudaTest, FreeWaitsForKernelsAndHoldsUpOtherThreads) {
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

TEST_F(FakeCudaTest, FreeAsyncKeepsItsPlaceInTheStream) {
  CUdeviceptr address = 0;
  LongKernel long_kernel(stream_);
  EXPECT_CU(cuMemAllocAsync(&address, 5, stream_));
  EXPECT_CU(cuMemsetD8Async(address, 1, 5, stream_));
  EXPECT_CU(cuMemFreeAsync(address, stream_));
  long_kernel.Finish();
  EXPECT_EQ(DeviceBytes(0), 0);
}

TEST_F(FakeCudaTest, FullStreamBlocksItsCaller) {
  const CUdeviceptr address = Allocate(1);
  PausedGpu pause(0);
  auto flood = OnNewThread([&] {
    for (int i = 0; i < 1100; ++i) cuMemsetD8Async(address, 1, 1, stream_);
  });
  WaitForCalls("cuMemsetD8Async", 1025);
  EXPECT_EQ(Submissions(), 1024);
  pause.Resume();
  WaitForSubmissions(1100);
}

TEST_F(FakeCudaTest, UnsafeCallSpoilsAGlobalCaptureUnlessRelaxed) {
  const CUdeviceptr address = Allocate(1);
  CUevent event = NewEvent();
  const auto capture_beside_query = [&](CUstreamCaptureMode mode) {
    EXPECT_CU(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT_CU(cuMemsetD8Async(address, 1, 1, stream_));
    OnNewThread([&] {
      cuThreadExchangeStreamCaptureMode(&mode);
      cuEventQuery(event);
    }).get();
    CUgraph graph = nullptr;
    const CUresult result = cuStreamEndCapture(stream_, &graph);
    return result == CUDA_SUCCESS ? cuGraphDestroy(graph) : result;
  };
  EXPECT_CU(capture_beside_query(CU_STREAM_CAPTURE_MODE_RELAXED));
  EXPECT_EQ(capture_beside_query(CU_STREAM_CAPTURE_MODE_GLOBAL),
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_CU(cuCtxSynchronize());
  EXPECT_THAT(Read(address, 1), ElementsAre(0));
}

TEST_F(FakeCudaTest, FailsTheChosenCalls) {
  int count = 0;
  FailCalls("cuDeviceGetCount", CUDA_ERROR_UNKNOWN, /*skip=*/1, /*count=*/1);
  EXPECT_CU(cuDeviceGetCount(&count));
  EXPECT_EQ(cuDeviceGetCount(&count), CUDA_ERROR_UNKNOWN);
  EXPECT_CU(cuDeviceGetCount(&count));
  FailCalls("cuDeviceGetCount", CUDA_ERROR_UNKNOWN, /*skip=*/0, /*count=*/-1);
  EXPECT_EQ(cuDeviceGetCount(&count), CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(cuDeviceGetCount(&count), CUDA_ERROR_UNKNOWN);
  ClearFailures();
  EXPECT_CU(cuDeviceGetCount(&count));
  EXPECT_EQ(Calls("cuDeviceGetCount"), 6);
  EXPECT_THAT(ThreadsThatCalled("cuDeviceGetCount"),
              ElementsAre(std::this_thread::get_id()));
  EXPECT_DEATH(Calls("cuMemAlloc_v2"), "no call named");
}

TEST_F(FakeCudaTest, HeldCallBlocksOnlyItsCaller) {
  HeldCalls held("cuMemCreate");
  auto mapper = OnNewThread([] { MapPages(1, kGpu0); });
  held.WaitForArrivals(1);
  Allocate(1);
  EXPECT_EQ(DeviceBytes(0), 1);
  held.Release();
  mapper.get();
  EXPECT_EQ(DeviceBytes(0), kPage + 1);
}

TEST_F(FakeCudaTest, PausedGpuRunsStepByStep) {
  const CUdeviceptr address = Allocate(1);
  PausedGpu pause(0);
  EXPECT_CU(cuMemsetD8Async(address, 1, 1, stream_));
  CUevent first = Mark(stream_);
  EXPECT_CU(cuMemsetD8Async(address, 2, 1, stream_));
  CUevent second = Mark(stream_);
  EXPECT_EQ(cuEventQuery(first), CUDA_ERROR_NOT_READY);
  pause.Step(1);
  EXPECT_CU(cuEventSynchronize(first));
  EXPECT_EQ(cuEventQuery(second), CUDA_ERROR_NOT_READY);
  RaiseStickyError(0, CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_EQ(cuEventQuery(second), CUDA_ERROR_LAUNCH_FAILED);
}

TEST_F(FakeCudaTest, ProcessMayExitWithWorkInFlight) {
  const auto exit_busy = [&] {
    const CUdeviceptr address = Allocate(kMiB);
    for (int i = 0; i < 1000; ++i) cuMemsetD8Async(address, 1, kMiB, stream_);
    std::exit(0);
  };
  EXPECT_EXIT(exit_busy(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace fake_cuda
