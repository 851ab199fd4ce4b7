// Capturing work, and launching it as a graph.

#include "fake_cuda/tests/fixture.h"

namespace fake_cuda {
namespace {

using ::testing::ElementsAre;

template <typename Work>
CUgraphExec Instantiate(CUstream stream, Work work) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  EXPECT_CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  work();
  EXPECT_CU(cuStreamEndCapture(stream, &graph));
  EXPECT_CU(cuGraphInstantiateWithFlags(&executable, graph, 0));
  EXPECT_CU(cuGraphDestroy(graph));
  return executable;
}

void Increment(void* byte) { ++*static_cast<uint8_t*>(byte); }

TEST_F(FakeCudaTest, UnsafeCallInvalidatesAGlobalCaptureUnlessRelaxed) {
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

TEST_F(FakeCudaTest, GraphRunsInOrderAtEachLaunch) {
  const CUdeviceptr device = Allocate(2);
  uint8_t pageable = 0;
  CUgraphExec graph = Instantiate(stream_, [&] {
    EXPECT_CU(cuLaunchHostFunc(stream_, Increment, &pageable));
    EXPECT_CU(cuMemsetD8Async(device, 9, 2, stream_));
    EXPECT_CU(cuMemcpyHtoDAsync(device, &pageable, 1, stream_));
  });
  EXPECT_CU(cuCtxSynchronize());
  EXPECT_EQ(pageable, 0);
  EXPECT_EQ(Submissions(), 0);
  EXPECT_CU(cuGraphLaunch(graph, stream_));
  EXPECT_CU(cuGraphLaunch(graph, NewStream()));
  EXPECT_CU(cuCtxSynchronize());
  EXPECT_THAT(Read(device, 2), ElementsAre(2, 9));
}

TEST_F(FakeCudaTest, LaunchesQueueUpAndOutliveTheirGraph) {
  uint8_t runs = 0;
  CUgraphExec graph = Instantiate(
      stream_, [&] { EXPECT_CU(cuLaunchHostFunc(stream_, Increment, &runs)); });
  CUstream other = NewStream();
  LongKernel long_kernel(stream_);
  EXPECT_CU(cuGraphLaunch(graph, stream_));
  EXPECT_CU(cuGraphLaunch(graph, other));
  EXPECT_EQ(CurrentUsage().graphs, 1);
  EXPECT_CU(cuGraphExecDestroy(graph));
  EXPECT_EQ(CurrentUsage().graphs, 0);
  EXPECT_EQ(cuGraphLaunch(graph, stream_), kInvalid);
  EXPECT_EQ(cuStreamQuery(other), CUDA_ERROR_NOT_READY);
  long_kernel.Finish();
  EXPECT_CU(cuStreamSynchronize(other));
  EXPECT_EQ(runs, 2);
}

TEST_F(FakeCudaTest, GraphNeedsItsContextAndItsMemoryAtLaunch) {
  const CUdeviceptr page = MapPages(1, kGpu0);
  CUgraphExec graph = Instantiate(
      stream_, [&] { EXPECT_CU(cuMemsetD8Async(page, 1, 1, stream_)); });
  EXPECT_CU(cuCtxPushCurrent(Retain(1)));
  EXPECT_EQ(cuGraphLaunch(graph, NewStream()), kInvalid);
  EXPECT_CU(cuCtxPopCurrent(nullptr));
  EXPECT_CU(cuMemUnmap(page, kPage));
  EXPECT_CU(cuGraphLaunch(graph, stream_));
  EXPECT_EQ(cuStreamSynchronize(stream_), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(FakeCudaTest, UncapturableCallsInvalidateTheCapture) {
  const auto invalidate = [&](auto call) {
    EXPECT_CU(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_RELAXED));
    const CUresult result = call();
    CUgraph graph = nullptr;
    EXPECT_EQ(cuStreamEndCapture(stream_, &graph),
              CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    return result;
  };
  const auto ignore = [](CUstream, CUresult, void*) {};
  EXPECT_EQ(invalidate([&] {
              return cuStreamAddCallback(stream_, ignore, nullptr, 0);
            }),
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CUgraphExec empty = Instantiate(stream_, [] {});
  EXPECT_EQ(invalidate([&] { return cuGraphLaunch(empty, stream_); }),
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CUevent outside = RecordNewEvent(NewStream());
  EXPECT_EQ(invalidate([&] { return cuStreamWaitEvent(stream_, outside, 0); }),
            CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
}

}  // namespace
}  // namespace fake_cuda
