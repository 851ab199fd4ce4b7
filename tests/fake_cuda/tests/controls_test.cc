// Failing, holding and pausing.

#include <thread>

#include "fake_cuda/tests/fixture.h"

namespace fake_cuda {
namespace {

using ::testing::ElementsAre;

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

TEST_F(FakeCudaTest, FailsTheNthCallOnce) {
  const uint64_t before = TotalCalls();
  FailNthCall(1, CUDA_ERROR_UNKNOWN);
  const char* name = nullptr;
  EXPECT_CU(cuGetErrorName(CUDA_SUCCESS, &name));
  Lookup("cuInit", 2000);
  NewStream();
  EXPECT_EQ(LastFailedCall(), "");
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(DeviceBytes(0), 0);
  Allocate(1);
  EXPECT_EQ(LastFailedCall(), "cuMemAlloc");
  EXPECT_EQ(TotalCalls(), before + 3);

  FailNthCall(0, CUDA_ERROR_UNKNOWN);
  ClearFailures();
  Allocate(1);
  EXPECT_EQ(LastFailedCall(), "");
}

TEST_F(FakeCudaTest, FailsTheNthCallOfOneName) {
  FailNthCall(1, CUDA_ERROR_UNKNOWN, "cuMemAlloc");
  NewStream();
  Allocate(1);
  NewStream();
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(CallsByName().at("cuMemAlloc"), 2);
}

TEST_F(FakeCudaTest, CountsWhatDestroyingAHealthyContextFrees) {
  for (const int gpu : {1, 2}) {
    EXPECT_CU(cuCtxSetCurrent(Retain(gpu)));
    NewStream();
    NewEvent();
    Allocate(8);
  }
  RaiseStickyError(2);
  for (const int gpu : {1, 2}) EXPECT_CU(cuDevicePrimaryCtxRelease(gpu));
  EXPECT_EQ(FreedWithContexts(),
            (Usage{.streams = 1, .events = 1, .device_bytes = 8}));
}

TEST_F(FakeCudaTest, FaultsTheCallersGpuAtTheNthCall) {
  EXPECT_CU(cuCtxSetCurrent(Retain(1)));
  FaultAtNthCall(1);
  CUstream other = NewStream();
  EXPECT_EQ(cuStreamQuery(other), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(LastFailedCall(), "cuStreamQuery");
  EXPECT_CU(cuStreamQuery(stream_));
  EXPECT_CU(cuCtxSetCurrent(nullptr));
  FaultAtNthCall(0);
  EXPECT_EQ(cuStreamQuery(stream_), CUDA_ERROR_ILLEGAL_ADDRESS);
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
  CUevent first = RecordNewEvent(stream_);
  EXPECT_CU(cuMemsetD8Async(address, 2, 1, stream_));
  CUevent second = RecordNewEvent(stream_);
  EXPECT_EQ(cuEventQuery(first), CUDA_ERROR_NOT_READY);
  pause.Step(1);
  EXPECT_CU(cuEventSynchronize(first));
  EXPECT_EQ(cuEventQuery(second), CUDA_ERROR_NOT_READY);
  RaiseStickyError(0, CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_EQ(cuEventQuery(second), CUDA_ERROR_LAUNCH_FAILED);
}

}  // namespace
}  // namespace fake_cuda
