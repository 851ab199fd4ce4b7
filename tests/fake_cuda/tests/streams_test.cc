// Streams, events and callbacks.

#include <chrono>
#include <thread>
#include <vector>

#include "fake_cuda/tests/fixture.h"

namespace fake_cuda {
namespace {

using ::testing::ElementsAre;

TEST_F(FakeCudaTest, AnotherContextCanWaitForAnEventButNotRecordIt) {
  PausedGpu pause(0);
  const CUdeviceptr memory = Allocate(1);
  EXPECT_CU(cuMemsetD8Async(memory, 1, 1, stream_));
  CUevent event = RecordNewEvent(stream_);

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

TEST_F(FakeCudaTest, ContextEventCoversEarlierWorkOnEveryStream) {
  CUevent event = NewEvent();
  LongKernel earlier(stream_);
  EXPECT_CU(cuCtxRecordEvent(context_, event));
  LongKernel later(NewStream());
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  earlier.Finish();
  EXPECT_CU(cuEventSynchronize(event));
  later.Finish();
  EXPECT_EQ(cuCtxRecordEvent(Retain(1), event), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(FakeCudaTest, NullStreamWaitsForBlockingStreamsOnly) {
  LongKernel apart(stream_);
  EXPECT_CU(cuEventSynchronize(RecordNewEvent(nullptr)));
  LongKernel blocking(NewStream(CU_STREAM_DEFAULT));
  CUevent event = RecordNewEvent(nullptr);
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  blocking.Finish();
  EXPECT_CU(cuEventSynchronize(event));
  apart.Finish();
}

TEST_F(FakeCudaTest, FullStreamBlocksItsCaller) {
  const CUdeviceptr address = Allocate(1);
  PausedGpu pause(0);
  [[maybe_unused]] auto flood = OnNewThread([&] {
    for (int i = 0; i < 1100; ++i) cuMemsetD8Async(address, 1, 1, stream_);
  });
  WaitForCalls("cuMemsetD8Async", 1025);
  EXPECT_EQ(Submissions(), 1024);
  pause.Resume();
  WaitForSubmissions(1100);
}

TEST_F(FakeCudaTest, EventsAreTimedWhenTheyAreReached) {
  CUevent start = NewEvent(CU_EVENT_DEFAULT);
  CUevent end = NewEvent(CU_EVENT_DEFAULT);
  float elapsed = 0;
  EXPECT_CU(cuEventRecord(start, stream_));
  EXPECT_EQ(cuEventElapsedTime(&elapsed, start, end),
            CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuEventElapsedTime(&elapsed, start, RecordNewEvent(stream_)),
            CUDA_ERROR_INVALID_HANDLE);
  EXPECT_CU(cuEventSynchronize(start));
  LongKernel long_kernel(stream_);
  EXPECT_CU(cuEventRecord(end, stream_));
  EXPECT_EQ(cuEventElapsedTime(&elapsed, start, end), CUDA_ERROR_NOT_READY);
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  long_kernel.Finish();
  EXPECT_CU(cuEventElapsedTime(&elapsed, start, end));
  EXPECT_GE(elapsed, 5);
}

TEST_F(FakeCudaTest, CallbackRunsOnceEvenAfterAFaultUnlikeAHostFunction) {
  using Results = std::vector<CUresult>;
  const auto note = [](CUstream, CUresult status, void* results) {
    static_cast<Results*>(results)->push_back(status);
  };
  Results results;
  EXPECT_EQ(cuStreamAddCallback(stream_, note, &results, 1), kInvalid);
  EXPECT_CU(cuStreamAddCallback(stream_, note, &results, 0));
  EXPECT_CU(cuStreamSynchronize(stream_));

  PausedGpu pause(0);
  EXPECT_CU(cuMemsetD8Async(Allocate(1), 1, 1, stream_));
  EXPECT_CU(cuLaunchHostFunc(
      stream_, [](void*) { ADD_FAILURE(); }, nullptr));
  EXPECT_CU(cuStreamAddCallback(stream_, note, &results, 0));
  auto waiter = OnNewThread([&] { return cuStreamSynchronize(stream_); });
  WaitForCalls("cuStreamSynchronize", 2);
  RaiseStickyError(0);
  EXPECT_EQ(waiter.get(), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_THAT(results, ElementsAre(CUDA_SUCCESS, CUDA_ERROR_ILLEGAL_ADDRESS));
}

TEST_F(FakeCudaTest,
       AnEventWaitBlocksOtherStreamsOnceAllHardwareQueuesAreBusy) {
  const CUdeviceptr address = Allocate(1);
  PausedGpu pause(0);
  EXPECT_CU(cuMemsetD8Async(address, 1, 1, stream_));
  CUevent pending = RecordNewEvent(stream_);
  for (int i = 0; i < 6; ++i)
    EXPECT_CU(cuStreamWaitEvent(NewStream(), pending, 0));
  EXPECT_CU(cuEventSynchronize(RecordNewEvent(NewStream())));

  for (int i = 0; i < 9; ++i)
    EXPECT_CU(cuStreamWaitEvent(NewStream(), pending, 0));
  CUevent unrelated = RecordNewEvent(NewStream());
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_EQ(cuEventQuery(unrelated), CUDA_ERROR_NOT_READY);
  pause.Resume();
  EXPECT_CU(cuEventSynchronize(unrelated));
}

}  // namespace
}  // namespace fake_cuda
