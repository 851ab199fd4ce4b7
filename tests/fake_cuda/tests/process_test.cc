// Loading, starting, contexts, forks and exit.

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "backend/cuda/driver_api.h"
#include "fake_cuda/tests/fixture.h"

namespace fake_cuda {
namespace {

TEST_F(FakeCudaTest, DlopenOfLibcudaFindsTheFake) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  ASSERT_NE(library, nullptr);
  EXPECT_EQ(dlsym(library, "cuInit"), Lookup("cuInit", 2000));
  EXPECT_EQ(dlsym(library, "cuGetProcAddress"),
            Lookup("cuGetProcAddress", 11030));
  EXPECT_EQ(dlsym(library, "cuGetProcAddress_v2"),
            Lookup("cuGetProcAddress", 12000));
  dlclose(library);
}

TEST_F(FakeCudaTest, ExportsEveryCallThatBerthNeeds) {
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

TEST_F(FakeCudaTest, BothTimingCallsAreExported) {
  for (const int version : {2000, 12080})
    EXPECT_NE(Lookup("cuEventElapsedTime", version), nullptr) << version;
  EXPECT_EQ(Lookup("cuEventElapsedTime", 2000),
            dlsym(RTLD_DEFAULT, "cuEventElapsedTime"));
  EXPECT_EQ(Lookup("cuEventElapsedTime", 12080),
            dlsym(RTLD_DEFAULT, "cuEventElapsedTime_v2"));
}

TEST_F(FakeCudaTest, CallsNeedCuInitWhichCanFail) {
  int count = 0;
  Reset();
  EXPECT_EQ(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
  Reset({.gpus = 0});
  EXPECT_EQ(cuInit(0), CUDA_ERROR_NO_DEVICE);
  Reset({.init_result = CUDA_ERROR_STUB_LIBRARY});
  EXPECT_EQ(cuDriverGetVersion(&count), CUDA_ERROR_STUB_LIBRARY);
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

TEST_F(FakeCudaTest, AskingAboutAContextDoesNotCreateIt) {
  unsigned int flags = 0;
  int active = -1;
  EXPECT_CU(cuDevicePrimaryCtxGetState(1, &flags, &active));
  EXPECT_EQ(active, 0);
  EXPECT_FALSE(ContextWasCreated(1));
  EXPECT_CU(cuCtxSetCurrent(Retain(1)));
  EXPECT_CU(cuDevicePrimaryCtxGetState(1, &flags, &active));
  EXPECT_EQ(active, 1);
  CUdevice device = -1;
  EXPECT_CU(cuCtxGetDevice(&device));
  EXPECT_EQ(device, 1);
  EXPECT_EQ(OnNewThread([&] { return cuCtxGetDevice(&device); }).get(),
            CUDA_ERROR_INVALID_CONTEXT);
}

TEST_F(FakeCudaTest, ForkedChildHasHostPagesButNoDriver) {
  auto* host = reinterpret_cast<uint8_t*>(MapPages(1, kNode0));
  *host = 7;
  const CUdeviceptr device = Allocate(1);
  PausedGpu pause(0);
  EXPECT_CU(cuMemsetD8Async(device, 1, 1, stream_));
  auto waiter = OnNewThread([&] { return cuStreamSynchronize(stream_); });
  WaitForCalls("cuStreamSynchronize", 1);
  const pid_t child = fork();
  if (child == 0) {
    pause.Resume();
    const bool refused =
        cuInit(0) == CUDA_ERROR_NOT_INITIALIZED &&
        cuStreamSynchronize(stream_) == CUDA_ERROR_NOT_INITIALIZED &&
        cuMemFree(device) == CUDA_ERROR_NOT_INITIALIZED;
    // _exit skips the leak checker, which would miss other threads' stacks.
    _exit(refused ? *host : 0);
  }
  EXPECT_EQ(ExitCodeOf(child), 7);
  pause.Resume();
  EXPECT_CU(waiter.get());
}

TEST_F(FakeCudaTest, ForkedChildMayRunItsExitHandlers) {
  EXPECT_CU(cuEventSynchronize(RecordNewEvent(stream_)));
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) std::exit(cuInit(0));
  EXPECT_EQ(ExitCodeOf(child), CUDA_ERROR_NOT_INITIALIZED);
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
