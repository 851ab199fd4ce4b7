#include <cuda.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sequence.h>

#include <chrono>
#include <cstdint>
#include <future>
#include <new>
#include <optional>

#include "berth/cuda/memory_resource.h"
#include "berth/cuda/thrust_allocator.h"
#include "berth/dlpack.h"
#include "cuda/busy_stream.h"
#include "fake_cuda/fake_cuda.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

static_assert(
    ::cuda::mr::resource_with<ArenaResource, ::cuda::mr::device_accessible>);
#if CCCL_VERSION < 3001000
static_assert(::cuda::mr::async_resource<ArenaResource>);
#endif

class FakeGpuTest : public ServiceTest {
 protected:
  void SetUp() override {
    StartWith({.devices = "cuda:1=64MiB,cuda:0=64MiB"});
    MakeCurrent(1);
  }

  static void MakeCurrent(int gpu) {
    CUcontext context = nullptr;
    Check(cuDevicePrimaryCtxRetain(&context, gpu));
    Check(cuCtxSetCurrent(context));
  }
};

TEST_F(FakeGpuTest, AResourceReusesMemoryOnlyOnItsStream) {
  const BusyStream first;
  const BusyStream second;
  Arena arena(device());
  ArenaResource resource(arena);
  void* const pointer = resource.allocate(first.get(), 1000, 8);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(pointer) % 256, 0);
  resource.deallocate(first.get(), pointer, 1000, 8);
  EXPECT_EQ(arena.allocated_bytes(), 0);
  EXPECT_NE(resource.allocate(second.get(), 1000), pointer);
  EXPECT_EQ(resource.allocate(first.get(), 1000), pointer);
  EXPECT_THROW(resource.allocate(first.get(), kGiB), std::bad_alloc);
}

TEST_F(FakeGpuTest, ADroppedStreamsSlabIsNotReusedUnderItsWork) {
  Arena arena(device());
  std::optional<Stream> stream = Must(Stream::Create(device()));
  void* const pointer = Must(arena.Allocate(64 * kMiB, *stream));
  fake_cuda::PausedGpu paused(1);
  Check(cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(pointer), 0, 1,
                        stream->cuda()));
  EXPECT_OK(arena.Free(pointer, *stream));
  stream.reset();
  EXPECT_EQ(arena.leased_bytes(), 0);
  EXPECT_THAT(device().Allocate<uint8_t>(kKiB).Get(),
              StatusIs(Code::kResourceExhausted));
  paused.Resume();
  EXPECT_OK(device().Allocate<uint8_t>(64 * kMiB, {.wait = kLongWait}).Get());
}

TEST_F(FakeGpuTest, ASynchronousAllocationWaitsForTheArenasGpu) {
  Arena arena(device());
  ArenaResource resource(arena);
  void* const pointer = resource.allocate_sync(kKiB);
  fake_cuda::PausedGpu paused(1);
  Check(cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(pointer), 0, 1, nullptr));
  resource.deallocate_sync(pointer, kKiB);
  auto next = std::async(std::launch::async, [&] {
    MakeCurrent(0);
    return resource.allocate_sync(kKiB);
  });
  EXPECT_EQ(next.wait_for(std::chrono::milliseconds(100)),
            std::future_status::timeout);
  paused.Resume();
  resource.deallocate_sync(next.get(), kKiB);
}

TEST_F(FakeGpuTest, ASynchronousAllocationThatCannotWaitThrows) {
  Arena arena(device());
  ArenaResource resource(arena);
  resource.deallocate_sync(resource.allocate_sync(kKiB), kKiB);
  fake_cuda::FailCalls("cuStreamSynchronize", CUDA_ERROR_UNKNOWN);
  EXPECT_THAT(
      [&] { resource.allocate_sync(kKiB); },
      testing::ThrowsMessage<std::bad_alloc>(HasSubstr("cuStreamSynchronize")));
  EXPECT_EQ(arena.allocated_bytes(), 0);
}

TEST_F(FakeGpuTest, DLPackNamesTheDriversOrdinal) {
  const DeviceRef<uint8_t> buffer = DevicePattern(kKiB, 5);
  const auto exported = [&] {
    return Must(ToDLPack(service(), buffer, {1024}));
  };
  EXPECT_EQ(exported()->dl_tensor.device.device_type, kDLCUDA);
  EXPECT_EQ(exported()->dl_tensor.device.device_id, 1);
  EXPECT_TRUE(
      HasPattern(Must(FromDLPack<uint8_t>(device(), exported())).data, 5));
  EXPECT_THAT(FromDLPack<uint8_t>(device(1), exported()),
              StatusIs(Code::kInvalidArgument,
                       "the tensor is in cuda:1, not in cuda:0"));
}

TEST_F(FakeGpuTest, ATensorThatIsReleasedDuringACaptureIsFreedWithTheNext) {
  const auto exported = [&] {
    return Must(ToDLPack(service(), OnDevice(kKiB), {1024}));
  };
  DLPackTensor tensor = exported();
  fake_cuda::FailCalls("cuCtxRecordEvent",
                       CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  tensor.reset();
  EXPECT_EQ(DeviceStats().buffers.current, 1);
  exported().reset();
  EXPECT_TRUE(Eventually([&] { return DeviceStats().buffers.current == 0; }));
}

using ThrustTest = ServiceTest;

TEST_F(ThrustTest, AVectorLivesInTheArena) {
  StartWith({.devices = "cpu=64MiB"});
  Arena arena(device());
  const ThrustAllocator<int> allocator(arena);
  {
    thrust::device_vector<int, ThrustAllocator<int>> numbers(1024, allocator);
    EXPECT_EQ(arena.allocated_bytes(), 1024 * sizeof(int));
    thrust::sequence(numbers.begin(), numbers.end(), 1);
    numbers.resize(4096);
    EXPECT_EQ(thrust::reduce(numbers.begin(), numbers.end()), 1024 * 1025 / 2);
    EXPECT_THROW(numbers.resize(kGiB), std::bad_alloc);
  }
  EXPECT_EQ(arena.allocated_bytes(), 0);
  EXPECT_THROW(ThrustAllocator<double>(allocator).allocate(SIZE_MAX / 4),
               std::bad_alloc);
}

}  // namespace
}  // namespace berth::test
