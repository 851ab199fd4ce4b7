// The hooks' services last as long as the process, so these tests do not reset
// the fake driver, and each frees all that it allocates.

#include "berth/allocator_hooks.h"

#include <cuda.h>

#include <chrono>
#include <cstdlib>
#include <future>
#include <new>
#include <ostream>
#include <stop_token>
#include <thread>

#include "cuda/busy_stream.h"
#include "fake_cuda/fake_cuda.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

using testing::ThrowsMessage;

void UseGpu(int gpu) {
  CUcontext context = nullptr;
  Check(cuInit(0));
  Check(cuDevicePrimaryCtxRetain(&context, gpu));
  Check(cuCtxSetCurrent(context));
}

TEST(AllocatorHooksTest, MemoryWorksInTheCallersOwnDriverCalls) {
  UseGpu(0);
  void* const pointer = berth_torch_alloc(kMiB, 0, nullptr);
  EXPECT_EQ(berth_allocated_bytes(0), kMiB);
  // No test in this program allocates on GPU 3.
  EXPECT_FALSE(fake_cuda::ContextWasCreated(3));

  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  Bytes back(kMiB);
  Check(cuMemcpyHtoD(address, Pattern(kMiB, 1).data(), kMiB));
  Check(cuMemcpyDtoH(back.data(), address, kMiB));
  EXPECT_TRUE(SameBytes(back, Pattern(kMiB, 1)));

  berth_torch_free(pointer, kMiB, 0, nullptr);
  EXPECT_EQ(berth_allocated_bytes(0), 0);
  void* const array = berth_cupy_alloc(nullptr, kMiB, 0);
  EXPECT_EQ(berth_allocated_bytes(0), kMiB);
  berth_cupy_free(nullptr, array, 0);
  EXPECT_EQ(berth_allocated_bytes(0), 0);
}

// One pair of hooks, in PyTorch's order of arguments.
struct Hooks {
  const char* name;
  void* (*allocate)(size_t bytes, int gpu, CUstream stream);
  void (*free)(void* pointer, size_t bytes, int gpu, CUstream stream);
};
void PrintTo(const Hooks& hooks, std::ostream* out) { *out << hooks.name; }

template <auto kAllocate, auto kFree>
constexpr Hooks CuPyHooks(const char* name) {
  return {name,
          [](size_t bytes, int gpu, CUstream stream) {
            return kAllocate(stream, bytes, gpu);
          },
          [](void* pointer, size_t /*bytes*/, int gpu, CUstream stream) {
            kFree(stream, pointer, gpu);
          }};
}

constexpr Hooks kTorch = {"Torch", berth_torch_alloc, berth_torch_free};
constexpr Hooks kTorchOrdered = {"TorchOrdered", berth_torch_alloc_ordered,
                                 berth_torch_free_ordered};
constexpr Hooks kCuPy = CuPyHooks<berth_cupy_alloc, berth_cupy_free>("CuPy");
constexpr Hooks kCuPyOrdered =
    CuPyHooks<berth_cupy_alloc_ordered, berth_cupy_free_ordered>("CuPyOrdered");

// A stream that is never destroyed, as the ordered hooks require.
CUstream PermanentStream() {
  CUstream stream = nullptr;
  Check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

CUresult EndCapture(CUstream stream) {
  CUgraph graph = nullptr;
  const CUresult result = cuStreamEndCapture(stream, &graph);
  if (result == CUDA_SUCCESS) Check(cuGraphDestroy(graph));
  return result;
}

class HooksTest : public testing::TestWithParam<Hooks> {
 protected:
  void SetUp() override { UseGpu(1); }
  void TearDown() override {
    berth_empty_cache();
    EXPECT_EQ(berth_allocated_bytes(1), 0);
    EXPECT_EQ(fake_cuda::DeviceBytes(1), 0);
  }

  // A whole slab, so that the next allocation reuses the address if it may.
  static constexpr size_t kBytes = 32 * kMiB;
  static void* Allocate(CUstream stream = nullptr) {
    return GetParam().allocate(kBytes, 1, stream);
  }
  static void Free(void* pointer, CUstream stream = nullptr) {
    GetParam().free(pointer, kBytes, 1, stream);
  }
};

TEST_P(HooksTest, RunningOutOfMemoryThrows) {
  EXPECT_THAT([] { GetParam().allocate(1024 * kGiB, 1, nullptr); },
              ThrowsMessage<std::bad_alloc>(HasSubstr("berth")));
}

TEST_P(HooksTest, AnAllocationOnACapturingStreamThrows) {
  CUstream stream = PermanentStream();
  Free(Allocate(stream), stream);
  Check(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_THAT([&] { Allocate(stream); },
              ThrowsMessage<std::bad_alloc>(HasSubstr("capturing")));
  EXPECT_EQ(EndCapture(stream), CUDA_SUCCESS);
}

TEST_P(HooksTest, AnotherGpuCanWriteTheMemory) {
  void* const pointer = Allocate();
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  UseGpu(0);
  Check(cuMemsetD8Async(address, 7, 64, nullptr));
  Check(cuStreamSynchronize(nullptr));
  UseGpu(1);
  Bytes back(64);
  Check(cuMemcpyDtoH(back.data(), address, back.size()));
  EXPECT_EQ(back, Bytes(64, 7));
  Free(pointer);
}

INSTANTIATE_TEST_SUITE_P(All, HooksTest,
                         testing::Values(kTorch, kTorchOrdered, kCuPy,
                                         kCuPyOrdered));

class DefaultHooksTest : public HooksTest {
 protected:
  static void ExpectNoReuseWhileBusy(int busy_gpu) {
    void* const pointer = Allocate();
    UseGpu(busy_gpu);
    BusyStream unreported;
    unreported.Block();
    // Without cuCtxRecordEvent the free waits: first for the GPU that has the
    // memory, and then for its peers.
    const uint64_t blocking_call =
        fake_cuda::Calls("cuCtxSynchronize") + (busy_gpu == 1 ? 1 : 2);
    const std::jthread finisher([&](const std::stop_token& checked) {
      EXPECT_TRUE(Eventually([&] {
        return checked.stop_requested() ||
               fake_cuda::Calls("cuCtxSynchronize") >= blocking_call;
      }));
      unreported.Unblock();
    });
    Free(pointer);
    void* const next = Allocate();
    // Either the free waited for the stream, or the memory is not reused.
    EXPECT_TRUE(cuStreamQuery(unreported.get()) == CUDA_SUCCESS ||
                next != pointer);
    Free(next);
  }
};

TEST_P(DefaultHooksTest, MemoryIsNotReusedUnderAStreamThatWasNotReported) {
  ExpectNoReuseWhileBusy(1);
}

TEST_P(DefaultHooksTest, MemoryIsNotReusedUnderAnotherGpusStream) {
  ExpectNoReuseWhileBusy(0);
}

TEST_P(DefaultHooksTest, MemoryIsReusedOnAnyStreamOnceTheWorkIsOver) {
  void* const pointer = Allocate();
  Free(pointer);
  CUstream other = PermanentStream();
  EXPECT_EQ(Allocate(other), pointer);
  Free(pointer, other);
}

TEST_P(DefaultHooksTest,
       MemoryThatAnOrderedHookFreedIsNotHandedToOtherStreams) {
  void* const ordered = berth_torch_alloc_ordered(kBytes, 1, nullptr);
  berth_torch_free_ordered(ordered, kBytes, 1, nullptr);
  void* const pointer = Allocate();
  EXPECT_NE(pointer, ordered);
  Free(pointer);
}

TEST_P(DefaultHooksTest, AFreeDuringACaptureLeavesNoGraphAndNoLeak) {
  void* const pointer = Allocate();
  CUstream unreported = PermanentStream();
  Check(cuStreamBeginCapture(unreported, CU_STREAM_CAPTURE_MODE_GLOBAL));
  Free(pointer);
  EXPECT_EQ(EndCapture(unreported), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_EQ(berth_allocated_bytes(1), kBytes);
  Free(Allocate());
  EXPECT_EQ(berth_allocated_bytes(1), 0);
}

INSTANTIATE_TEST_SUITE_P(All, DefaultHooksTest, testing::Values(kTorch, kCuPy));

using OrderedHooksTest = HooksTest;

TEST_P(OrderedHooksTest, MemoryIsReusedOnItsStreamAtOnce) {
  BusyStream unrelated;
  void* const pointer = Allocate();
  unrelated.Block();
  const uint64_t events = fake_cuda::Calls("cuEventCreate");
  Free(pointer);
  EXPECT_EQ(Allocate(), pointer);
  Free(pointer);
  EXPECT_EQ(fake_cuda::Calls("cuEventCreate"), events);
}

TEST_P(OrderedHooksTest, ARecordedStreamDelaysReuse) {
  BusyStream idle;
  BusyStream busy;
  void* const pointer = Allocate();
  berth_torch_record_stream(pointer, idle.get());
  berth_torch_record_stream(pointer, busy.get());
  busy.Block();
  Free(pointer);
  void* const next = Allocate();
  EXPECT_NE(next, pointer);
  busy.Unblock();
  EXPECT_EQ(Allocate(), pointer);
  Free(pointer);
  Free(next);
}

TEST_P(OrderedHooksTest, AFreeDoesNotLeakWhenTheDriverFailsOnAStream) {
  CUstream stream = PermanentStream();
  void* const own = Allocate(stream);
  void* const recorded = Allocate();
  berth_torch_record_stream(recorded, stream);
  fake_cuda::FailCalls("cuStreamIsCapturing", CUDA_ERROR_INVALID_VALUE,
                       /*skip=*/0, /*count=*/-1);
  Free(own, stream);
  Free(recorded);
  fake_cuda::ClearFailures();
  EXPECT_EQ(berth_allocated_bytes(1), 0);
}

TEST_P(OrderedHooksTest, MemoryThatIsFreedDuringACaptureIsKeptForTheGraph) {
  CUstream stream = PermanentStream();
  void* const own = Allocate(stream);
  void* const recorded = Allocate();
  berth_torch_record_stream(recorded, stream);
  Check(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  Free(own, stream);
  Free(recorded);
  EXPECT_EQ(EndCapture(stream), CUDA_SUCCESS);
  EXPECT_EQ(berth_allocated_bytes(1), 2 * kBytes);
  Free(own, stream);
  Free(recorded);
}

INSTANTIATE_TEST_SUITE_P(All, OrderedHooksTest,
                         testing::Values(kTorchOrdered, kCuPyOrdered));

TEST(AllocatorHooksTest, AnAllocationAtTheLimitWaitsForEarlierFrees) {
  const auto allocate = [] { berth_torch_alloc(65 * kMiB, 2, nullptr); };
  setenv("BERTH_ALLOCATOR_LIMIT", "plenty", 1);
  EXPECT_THAT(allocate,
              ThrowsMessage<std::bad_alloc>(HasSubstr("ALLOCATOR_LIMIT")));
  setenv("BERTH_ALLOCATOR_LIMIT", "64MiB", 1);
  EXPECT_THAT(allocate, ThrowsMessage<std::bad_alloc>(HasSubstr("65 MiB")));
  unsetenv("BERTH_ALLOCATOR_LIMIT");

  // Free with another GPU current, while the default stream has work.
  UseGpu(2);
  const BusyStream side;
  void* const all = berth_torch_alloc(62 * kMiB, 2, side.get());
  void* const small = berth_torch_alloc(2 * kMiB, 2, side.get());
  fake_cuda::PausedGpu paused(2);
  Check(cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(all), 0, 64, nullptr));
  UseGpu(0);
  berth_torch_free(all, 62 * kMiB, 2, side.get());
  auto next = std::async(std::launch::async, [&] {
    return berth_torch_alloc(62 * kMiB, 2, side.get());
  });
  constexpr std::chrono::milliseconds kMoment(50);
  EXPECT_EQ(next.wait_for(kMoment), std::future_status::timeout);
  // A request over the limit fails without waiting. A later free, which is
  // pending too, does not end the other request's wait.
  EXPECT_THROW(allocate(), std::bad_alloc);
  berth_torch_free(small, 2 * kMiB, 2, side.get());
  EXPECT_EQ(next.wait_for(kMoment), std::future_status::timeout);
  paused.Resume();
  berth_torch_free(next.get(), 62 * kMiB, 2, side.get());

  berth_empty_cache();
  EXPECT_EQ(fake_cuda::DeviceBytes(2), 0);
}

TEST(AllocatorHooksTest, ARecordedDefaultStreamIsThatOfTheMemorysGpu) {
  UseGpu(1);
  CUstream side = PermanentStream();
  void* const pointer = berth_torch_alloc_ordered(kMiB, 1, side);
  const fake_cuda::PausedGpu paused(1);
  Check(cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(pointer), 0, 1, nullptr));
  berth_torch_record_stream(pointer, nullptr);
  UseGpu(0);
  berth_torch_free_ordered(pointer, kMiB, 1, side);
  void* const next = berth_torch_alloc_ordered(kMiB, 1, side);
  EXPECT_NE(next, pointer);
  berth_torch_free_ordered(next, kMiB, 1, side);
}

TEST(AllocatorHooksTest, BadInputIsReported) {
  EXPECT_EQ(berth_torch_alloc(0, 3, nullptr), nullptr);
  EXPECT_THROW(berth_torch_alloc(1, -1, nullptr), std::bad_alloc);
  EXPECT_THROW(berth_torch_alloc(1, 9, nullptr), std::bad_alloc);

  int not_ours = 0;
  testing::internal::CaptureStderr();
  berth_torch_free(nullptr, 0, 3, nullptr);
  berth_cupy_free(nullptr, &not_ours, 3);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr("nothing was allocated on GPU 3"));
}

}  // namespace
}  // namespace berth::test
