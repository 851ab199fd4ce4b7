// What the fake driver's own tests share.

#ifndef BERTH_TESTS_FAKE_CUDA_TESTS_FIXTURE_H_
#define BERTH_TESTS_FAKE_CUDA_TESTS_FIXTURE_H_

#include <cuda.h>
#include <cudaTypedefs.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdlib>
#include <future>
#include <span>
#include <thread>
#include <vector>

#include "fake_cuda/fake_cuda.h"

#define EXPECT_CU(call) EXPECT_EQ(call, CUDA_SUCCESS)

namespace fake_cuda {

using Bytes = std::vector<uint8_t>;

inline constexpr size_t kMiB = size_t{1} << 20;
inline constexpr size_t kPage = 2 * kMiB;
inline constexpr CUresult kInvalid = CUDA_ERROR_INVALID_VALUE;
inline constexpr CUmemLocation kGpu0 = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
inline constexpr CUmemLocation kGpu1 = {CU_MEM_LOCATION_TYPE_DEVICE, 1};
inline constexpr CUmemLocation kNode0 = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
inline constexpr CUmemLocation kNode1 = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 1};

inline CUdeviceptr Address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

inline void* Lookup(const char* name, int version) {
  void* function = nullptr;
  EXPECT_CU(cuGetProcAddress(name, &function, version, 0, nullptr));
  return function;
}

inline CUcontext Retain(int gpu) {
  CUcontext context = nullptr;
  EXPECT_CU(cuDevicePrimaryCtxRetain(&context, gpu));
  return context;
}

inline CUstream NewStream(unsigned int flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  EXPECT_CU(cuStreamCreate(&stream, flags));
  return stream;
}

inline CUevent NewEvent(unsigned int flags = CU_EVENT_DISABLE_TIMING) {
  CUevent event = nullptr;
  EXPECT_CU(cuEventCreate(&event, flags));
  return event;
}

inline CUevent RecordNewEvent(CUstream stream) {
  CUevent event = NewEvent();
  EXPECT_CU(cuEventRecord(event, stream));
  return event;
}

inline CUdeviceptr Allocate(size_t bytes) {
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

inline Bytes Read(CUdeviceptr address, size_t count) {
  Bytes bytes(count);
  EXPECT_CU(cuMemcpyDtoH(bytes.data(), address, count));
  return bytes;
}

inline CUdeviceptr Reserve(size_t bytes) {
  CUdeviceptr address = 0;
  EXPECT_CU(cuMemAddressReserve(&address, bytes, 0, 0, 0));
  return address;
}

inline CUresult Create(
    CUmemGenericAllocationHandle& handle, size_t bytes, CUmemLocation location,
    CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_NONE) {
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = location;
  properties.requestedHandleTypes = type;
  return cuMemCreate(&handle, bytes, &properties, 0);
}

inline void MapPage(CUdeviceptr address, CUmemLocation location) {
  CUmemGenericAllocationHandle handle = 0;
  EXPECT_CU(Create(handle, kPage, location));
  EXPECT_CU(cuMemMap(address, kPage, 0, handle, 0));
  EXPECT_CU(cuMemRelease(handle));
}

inline CUresult Grant(CUdeviceptr address, size_t bytes,
                      CUmemLocation location) {
  const CUmemAccessDesc grant = {location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return cuMemSetAccess(address, bytes, &grant, 1);
}

inline CUdeviceptr MapPages(size_t pages, CUmemLocation location) {
  const CUdeviceptr address = Reserve(pages * kPage);
  for (size_t i = 0; i < pages; ++i) MapPage(address + i * kPage, location);
  EXPECT_CU(Grant(address, pages * kPage, location));
  return address;
}

// Uses the 12.8 signature, which every supported toolkit declares.
inline CUresult CopyBatch(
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

inline int Attribute(CUdevice_attribute attribute, CUdevice device = 0) {
  int value = -1;
  EXPECT_CU(cuDeviceGetAttribute(&value, attribute, device));
  return value;
}

// Waits for the child. Gives -1 if a signal ended it.
inline int ExitCodeOf(pid_t child) {
  int status = 0;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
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

// Waits for the call count. It rises under the driver's lock, so afterwards the
// call has either returned or is blocked.
inline void WaitForCalls(const char* name, uint64_t count) {
  while (Calls(name) < count) std::this_thread::yield();
}

class FakeCudaTest : public testing::Test {
 protected:
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    unsetenv("CUDA_VISIBLE_DEVICES");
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

}  // namespace fake_cuda

#endif  // BERTH_TESTS_FAKE_CUDA_TESTS_FIXTURE_H_
