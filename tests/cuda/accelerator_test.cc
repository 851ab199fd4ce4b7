// Tests of the Accelerator API that need to observe or configure the driver.

#include <array>
#include <latch>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "berth/current.h"
#include "berth/sharing.h"
#include "cuda/fake_test.h"

namespace berth::test {
namespace {

class AcceleratorTest : public FakeTest {
 protected:
  static Accelerator Cuda() { return Must(Accelerator::Find("cuda")); }
  const Capabilities& can() { return device().properties().capabilities; }

  void TearDown() override {
    unsetenv("CUDA_VISIBLE_DEVICES");
    FakeTest::TearDown();
  }
};

TEST_F(AcceleratorTest, AskingAboutTheBackEndCreatesNoContext) {
  fake_cuda::Reset();
  EXPECT_TRUE(Cuda().is_available());
  EXPECT_EQ(Cuda().device_count(), 4);
  EXPECT_EQ(Must(Accelerator::Find("cuda:3")).ordinal(), 3);
  EXPECT_EQ(Must(Accelerator::Detect()).name(), "cuda");
  OnThreads(1, [](int) {
    EXPECT_EQ(Must(MaybeExchangeDevice(Cuda(), 2)), 0);
    EXPECT_EQ(Must(CurrentDevice(Cuda())), 2);
  });
  for (int gpu = 0; gpu < 4; ++gpu)
    EXPECT_FALSE(fake_cuda::ContextWasCreated(gpu));

  fake_cuda::Reset({.init_result = CUDA_ERROR_SYSTEM_DRIVER_MISMATCH});
  EXPECT_THAT(Cuda().availability(),
              StatusIs(Code::kInternal, HasSubstr("803")));
  EXPECT_THAT(Accelerator::Detect(), StatusIs(Code::kInternal));
}

TEST_F(AcceleratorTest, ADeviceGuardBindsAContextAndRestoresHavingNone) {
  Start({.devices = "cuda:2=64MiB"});
  OnThreads(1, [this](int) {
    CUdevice bound = -1;
    {
      const DeviceGuard guard(device());
      ASSERT_EQ(cuCtxGetDevice(&bound), CUDA_SUCCESS);
      EXPECT_EQ(bound, 2);
    }
    EXPECT_EQ(cuCtxGetDevice(&bound), CUDA_ERROR_INVALID_CONTEXT);
  });
  EXPECT_FALSE(fake_cuda::ContextWasCreated(0));
}

TEST_F(AcceleratorTest, ALaunchKeepsNoContextOnceTheServiceIsGone) {
  Start({.devices = "cuda:2=64MiB"});
  CUcontext theirs = nullptr;
  ASSERT_EQ(cuDevicePrimaryCtxRetain(&theirs, 0), CUDA_SUCCESS);
  CUdevice bound = -1;
  EXPECT_OK(device()
                .Submit([&](const Stream&) { cuCtxGetDevice(&bound); }, {}, {})
                .Get());
  EXPECT_EQ(bound, 2);
  DestroyService();
  EXPECT_EQ(fake_cuda::CurrentUsage().retained_contexts, 1);
  cuDevicePrimaryCtxRelease(0);
}

TEST_F(AcceleratorTest, ADefaultStreamKeepsItsDeviceWhenAnotherIsCurrent) {
  Start({.devices = "cuda:0=64MiB,cuda:1=64MiB"});
  const DeviceGuard elsewhere(device(0));
  const Stream stream = Must(CurrentStream(device(1)));
  std::latch go_on(1);
  ASSERT_OK(stream.Call([&] { go_on.wait(); }));
  Future<void> first = service().Fill(OnDevice(1, 0), 0, {.after = stream});
  Future<void> second = service().Fill(OnDevice(1, 1), 0, {.after = stream});
  EXPECT_FALSE(first.WaitFor(absl::Milliseconds(5)) || second.ready());
  EXPECT_THAT(Must(Event::Create(device(0))).Record(stream),
              StatusIs(Code::kInvalidArgument, HasSubstr("cuda:1")));
  go_on.count_down();
  EXPECT_OK(first.Get());
  EXPECT_OK(second.Get());
}

TEST_F(AcceleratorTest, AnArenaTellsAnotherDevicesDefaultStreamFromItsOwn) {
  Start({.devices = "cuda:0=4MiB,cuda:1=4MiB"});
  const Stream own = Must(Stream::Wrap(device(0)));
  const Stream other = Must(Stream::Wrap(device(1)));
  Arena arena(device(0));
  void* const pointer = Must(arena.Allocate(4 * kMiB));
  EXPECT_OK(arena.Free(pointer, own));
  EXPECT_EQ(Must(arena.Allocate(4 * kMiB)), pointer);

  std::latch go_on(1);
  ASSERT_OK(other.Call([&] { go_on.wait(); }));
  EXPECT_OK(arena.Free(pointer, other));
  EXPECT_THAT(arena.Allocate(kMiB), StatusIs(Code::kResourceExhausted));
  go_on.count_down();
  ASSERT_OK(other.Synchronize());
  EXPECT_TRUE(Eventually([&] { return arena.Allocate(kMiB).ok(); }));
}

TEST_F(AcceleratorTest, PropertiesGiveThePciAddressAndNumaNode) {
  Start({.devices = "cuda:0=4MiB,cuda:2=4MiB"}, {.numa_nodes = {0, 0, 1}});
  EXPECT_EQ(device(0).properties().pci_address, "0000:E0:00.0");
  EXPECT_EQ(device(0).properties().numa_node, 0);
  EXPECT_EQ(device(1).properties().pci_address, "0000:E2:00.0");
  EXPECT_EQ(device(1).properties().numa_node, 1);
}

TEST_F(AcceleratorTest, DriversBeforeCuda114AreRefused) {
  fake_cuda::Config config = OldDriver();
  config.version = 11030;
  fake_cuda::Reset(config);
  EXPECT_THAT(Cuda().availability(),
              StatusIs(Code::kFailedPrecondition, HasSubstr("CUDA 11.3;")));
  config.version = 11040;
  Start({.devices = "cuda:0=4MiB"}, config);
  EXPECT_TRUE(HasPattern(DevicePattern(kMiB, 1), 1));
}

TEST_F(AcceleratorTest, CapabilitiesFollowTheDriversAttributes) {
  Start({.devices = "cuda:0=64MiB"});
  EXPECT_TRUE(can().gpudirect_rdma && can().registrable_pooled &&
              can().registrable_shareable && can().registrable_dedicated);
  EXPECT_TRUE(can().peer_access && can().read_only_pinning &&
              can().shareable_memory && can().uniform_fill);
  EXPECT_EQ(can().SupportFor(DType::kBFloat16), Support::kNative);

  Start(
      {.devices = "cuda:0=64MiB"},
      {.read_only_host_register = false, .dma_buf = false, .compute_major = 7});
  EXPECT_TRUE(can().pinning && can().registrable_shareable);
  EXPECT_FALSE(can().read_only_pinning || can().registrable_pooled);
  EXPECT_EQ(can().SupportFor(DType::kBFloat16), Support::kEmulated);

  Start({.devices = "cuda:0=64MiB,cuda:1=64MiB"}, {.peer_access = false,
                                                   .host_register = false,
                                                   .gpudirect_rdma = false,
                                                   .posix_fd_export = false});
  EXPECT_FALSE(can().peer_access || can().pinning || can().shareable_memory ||
               device(0).Reaches(device(1)));
  EXPECT_FALSE(can().gpudirect_rdma || can().gpudirect_storage ||
               can().registrable_dedicated);
  std::array<int, 4> values = {};
  EXPECT_THAT(service().Pin(std::span(values)).Get(),
              StatusIs(Code::kUnimplemented));
  EXPECT_THAT(
      service().Allocate<int>(1, {.kind = AllocationKind::kShareable}).Get(),
      StatusIs(Code::kUnimplemented));
}

TEST_F(AcceleratorTest, TheDriversOwnEnumerationAndSizesAreUsed) {
  const fake_cuda::Config config = {
      .gpu_sizes = {80 * kGiB, 20 * kGiB, 8 * kGiB, 4 * kGiB}};
  const auto gibibytes_with = [&](const std::string& visible) {
    setenv("CUDA_VISIBLE_DEVICES", visible.c_str(), 1);
    Start({}, config);
    EXPECT_EQ(Cuda().device_count(), service().device_count());
    std::vector<uint64_t> sizes;
    for (int i = 0; i < service().device_count(); ++i) {
      EXPECT_EQ(device(i).properties().ordinal, i);
      sizes.push_back(Must(device(i).Stats()).total_bytes / kGiB);
    }
    return sizes;
  };
  EXPECT_THAT(gibibytes_with("1,0"), testing::ElementsAre(20, 80));
  const std::string slice = device(0).properties().uuid;
  const std::string card = device(1).properties().uuid;
  EXPECT_THAT(gibibytes_with(card + "," + slice), testing::ElementsAre(80, 20));
  EXPECT_THAT(gibibytes_with("0,-1,1"), testing::ElementsAre(80));
  EXPECT_THAT(gibibytes_with("MIG-" + slice.substr(4)),
              testing::ElementsAre(20));
  EXPECT_THAT(service().Allocate<uint8_t>(21 * kGiB).Get(),
              StatusIs(Code::kResourceExhausted));

  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  Start({.devices = "auto"}, config);
  EXPECT_THAT(service().fallback_reason(), HasSubstr("no GPU"));
  EXPECT_THAT(Cuda().availability(), StatusIs(Code::kNotFound));
}

TEST_F(AcceleratorTest, ARefusalToPinKeepsTheDriversReason) {
  Start({.devices = "cuda:0=64MiB"});
  const auto memory = std::make_shared<Bytes>(4096);
  fake_cuda::FailCalls("cuMemHostRegister", CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_THAT(service().Pin(std::span(*memory), memory).Get(),
              StatusIs(Code::kResourceExhausted,
                       AllOf(HasSubstr("4096 bytes"),
                             HasSubstr("CUDA_ERROR_OUT_OF_MEMORY"))));
  EXPECT_EQ(memory.use_count(), 1);
  EXPECT_EQ(Must(service().Locate(memory->data())).kind, MemoryKind::kOrdinary);
}

TEST_F(AcceleratorTest, LocateKnowsOtherLibrariesMemory) {
  Start({.devices = "cuda:1=64MiB"});
  const Service other =
      Must(Service::Start({.devices = "cuda:1=64MiB,cuda:2=64MiB"}));
  const auto locate = [this](const auto& buffer) {
    return Must(service().Locate(buffer.data()));
  };
  EXPECT_THAT(locate(Must(other.device(0).Allocate<int>(1))),
              testing::FieldsAre(MemoryKind::kDevice, false, 0, "cuda", 1));
  EXPECT_THAT(locate(Must(other.device(1).Allocate<int>(1))),
              testing::FieldsAre(MemoryKind::kDevice, false, -1, "cuda", 2));
  EXPECT_THAT(locate(Must(other.AllocatePinned<int>(1))),
              testing::FieldsAre(MemoryKind::kPinned, false, -1, "", -1));
  EXPECT_THAT(Stream::Wrap(device(), Must(Stream::Create(other.device(1)))),
              StatusIs(Code::kInvalidArgument, HasSubstr("cuda:1")));
}

TEST_F(AcceleratorTest, AStreamWaitsForACopyThatIsOnlyQueued) {
  Start({.devices = "cuda:0=64MiB"});
  const Stream stream = Must(Stream::Create(device()));
  const DeviceRef<uint8_t> buffer = DevicePattern(4096, 1);
  const PinnedBuf<uint8_t> host = Pinned(4096);
  fake_cuda::PausedGpu paused(0);
  Future<void> down = service().Copy(host, buffer);
  ASSERT_OK(stream.Wait(down));
  EXPECT_FALSE(down.ready());
  EXPECT_FALSE(Must(stream.Query()));
  paused.Resume();
  ASSERT_OK(stream.Synchronize());
  EXPECT_TRUE(SameBytes(host, Pattern(4096, 1)));
}

TEST_F(AcceleratorTest, AStreamsWaitEndsWithTheCopysDeadline) {
  Start({.devices = "cuda:0=64MiB"});
  const Stream stream = Must(Stream::Create(device()));
  const DeviceRef<uint8_t> buffer = OnDevice(4096);
  const fake_cuda::PausedGpu paused(0);
  Future<void> down =
      service().Copy(HostBuf<uint8_t>(4096), buffer,
                     {.deadline = absl::Now() + absl::Milliseconds(20)});
  EXPECT_OK(stream.Wait(down));
  EXPECT_THAT(down.Get(), StatusIs(Code::kDeadlineExceeded));
}

TEST_F(AcceleratorTest, TheUnusedPartOfAShareablePageIsZeroed) {
  Start({.devices = "cuda:0=64MiB"}, {.poison_new_memory = true});
  const auto buffer = Must(
      service().Allocate<uint8_t>(1, {.kind = AllocationKind::kShareable}));
  const auto page = Must(ImportBuffer<uint8_t>(
      device(), Must(ExportBuffer(buffer)).get(), 2 * kMiB));
  EXPECT_TRUE(
      SameBytes(Download(page.Slice(1, 2 * kMiB - 1)), Bytes(2 * kMiB - 1)));
}

}  // namespace
}  // namespace berth::test
