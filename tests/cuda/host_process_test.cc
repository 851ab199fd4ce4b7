// Berth's effects on the process that uses it: contexts and threads.

#include <array>
#include <latch>
#include <set>

#include "cuda/fake_test.h"

namespace berth::test {
namespace {

using HostProcessTest = FakeTest;
using fake_cuda::ThreadsThatCalled;

CUcontext CurrentContext() {
  CUcontext context = nullptr;
  EXPECT_EQ(cuCtxGetCurrent(&context), CUDA_SUCCESS);
  return context;
}

TEST_F(HostProcessTest, TouchesOnlyItsGpuAndNoCallersContext) {
  Start({.devices = "cuda:2"});
  EXPECT_EQ(CurrentContext(), nullptr);
  EXPECT_EQ(device().properties().ordinal, 2);
  OnThreads(8, [&](int thread) {
    const DeviceRef<uint8_t> buffer = OnDevice(kMiB);
    EXPECT_OK(
        service()
            .Copy(buffer, PinnedPattern(kMiB, thread), {.after = StreamView()})
            .Get());
    EXPECT_OK(buffer.RecordUse({}));
    EXPECT_OK(device().Wrap(buffer.data(), kMiB).status());
    EXPECT_OK(device().Stats().Get());
    EXPECT_EQ(CurrentContext(), nullptr);
  });
  for (int gpu = 0; gpu < 4; ++gpu) {
    EXPECT_EQ(fake_cuda::ContextWasCreated(gpu), gpu == 2) << gpu;
  }

  CUcontext own = nullptr;
  ASSERT_EQ(cuDevicePrimaryCtxRetain(&own, 1), CUDA_SUCCESS);
  ASSERT_EQ(cuCtxPushCurrent(own), CUDA_SUCCESS);
  DeviceRef<uint8_t> last = OnDevice(kMiB);
  EXPECT_OK(last.RecordUse({}));
  DestroyService();
  last = {};
  EXPECT_EQ(CurrentContext(), own);
  EXPECT_EQ(fake_cuda::Calls("cuCtxSynchronize"), 0);
  cuCtxPopCurrent(&own);
  cuDevicePrimaryCtxRelease(1);
}

TEST_F(HostProcessTest, TheDevicesActorMakesNoCallThatCanBlock) {
  for (const bool old : {false, true}) {
    Start({.devices = "cuda:0=64MiB"}, old ? OldDriver() : fake_cuda::Config{});
    for (const auto kind :
         {AllocationKind::kPooled, AllocationKind::kDedicated}) {
      const auto buffer =
          Must(device().Allocate<uint8_t>(48 * kMiB, {.kind = kind}));
      ASSERT_OK(service().Copy(buffer.Slice(0, kMiB), Pinned(kMiB)).Get());
    }
    ASSERT_OK(device().EmptyCache().Get());
    ASSERT_OK(service().EmptyHostCache().Get());

    const std::set<std::thread::id> actor =
        ThreadsThatCalled("cuMemcpyHtoDAsync");
    ASSERT_EQ(actor.size(), 1);
    for (const char* call :
         {"cuMemCreate", "cuMemMap", "cuMemUnmap", "cuMemAlloc", "cuMemFree",
          "cuMemGetInfo", "cuMemHostRegister", "cuMemHostUnregister",
          "cuStreamSynchronize", "cuEventSynchronize"}) {
      EXPECT_FALSE(ThreadsThatCalled(call).contains(*actor.begin())) << call;
    }
  }
}

TEST_F(HostProcessTest, AnOwnersDestructorNeverRunsOnTheActor) {
  Start({.devices = "cuda:0"});
  const DeviceRef<uint8_t> memory = OnDevice(64);
  std::thread::id destroyed_on;
  fake_cuda::PausedGpu paused(0);
  Future<void> copy = service().Copy(
      device().Wrap(memory.data(), 64,
                    std::shared_ptr<void>(nullptr,
                                          [&](void*) {
                                            destroyed_on =
                                                std::this_thread::get_id();
                                          })),
      Pinned(64));
  paused.Resume();
  ASSERT_OK(copy.Get());
  EXPECT_NE(destroyed_on, std::thread::id());
  EXPECT_FALSE(ThreadsThatCalled("cuMemcpyHtoDAsync").contains(destroyed_on));
}

TEST_F(HostProcessTest, ASlowOwnerDestructorDelaysNoOtherReply) {
  Start({.devices = "cuda:0"});
  const DeviceRef<uint8_t> buffer = OnDevice(64);
  std::array<uint8_t, 64> bytes = {};
  std::latch entered(1);
  std::latch release(1);
  fake_cuda::PausedGpu paused(0);
  Future<void> slow = service().Copy(
      buffer, HostBuf<uint8_t>::Borrow(bytes, Owner(nullptr, [&](const void*) {
                                         entered.count_down();
                                         release.wait();
                                       })));
  std::vector<Future<void>> others;
  others.push_back(service().Copy(buffer, HostBuf<uint8_t>(64)));
  others.push_back(service().Copy(buffer, HostBuf<uint8_t>::Borrow(bytes)));
  paused.Resume();
  entered.wait();
  EXPECT_OK(GetAll(others));
  release.count_down();
  EXPECT_OK(slow.Get());
}

TEST_F(HostProcessTest, AutoFallsBackOnlyWhereThereIsNoGpu) {
  Start({.devices = "auto"});
  EXPECT_EQ(service().device_count(), 4);
  EXPECT_EQ(service().fallback_reason(), "");

  Start({.devices = "auto"}, {.init_result = CUDA_ERROR_NO_DEVICE});
  EXPECT_EQ(device().properties().backend, "cpu");
  EXPECT_THAT(service().fallback_reason(), HasSubstr("no GPU"));
  EXPECT_THAT(Service::Start(), StatusIs(Code::kNotFound));

  fake_cuda::Reset({.init_result = CUDA_ERROR_SYSTEM_DRIVER_MISMATCH});
  EXPECT_THAT(Service::Start({.devices = "auto"}),
              StatusIs(Code::kInternal, HasSubstr("(803)")));
}

TEST_F(HostProcessTest, ABadDeviceListOpensNoGpu) {
  fake_cuda::Reset();
  EXPECT_THAT(Service::Start({.devices = "cuda:0,cuda:4"}),
              StatusIs(Code::kInvalidArgument, HasSubstr("no cuda:4")));
  EXPECT_THAT(Service::Start({.devices = "cuda:0=3x3GiB"}),
              StatusIs(Code::kInvalidArgument, HasSubstr("8589934592")));
  EXPECT_THAT(Service::Start({.devices = "cuda:0,cuda"}),
              StatusIs(Code::kInvalidArgument));
  EXPECT_FALSE(fake_cuda::ContextWasCreated(0));
}

TEST_F(HostProcessTest, AFailedStartLeavesNothingBehind) {
  for (const char* call :
       {"cuDevicePrimaryCtxRetain", "cuStreamCreateWithPriority",
        "cuEventCreate", "cuMemGetInfo"}) {
    for (const int skip : {0, 1}) {
      fake_cuda::Reset();
      fake_cuda::FailCalls(call, CUDA_ERROR_UNKNOWN, skip, -1);
      const auto started = Service::Start({.devices = "cuda:0,cuda:1"});
      EXPECT_THAT(started, StatusIs(Code::kInternal, HasSubstr(call)));
      EXPECT_EQ(fake_cuda::CurrentUsage(), fake_cuda::Usage{}) << call << skip;
    }
  }
}

}  // namespace
}  // namespace berth::test
