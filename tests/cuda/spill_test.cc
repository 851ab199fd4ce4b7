// Spilling, while the fake driver fails, stalls or has no memory.

#include "berth/random.h"
#include "cuda/fake_test.h"

namespace berth::test {
namespace {

constexpr uint64_t kModelBytes = 16 * kMiB;

class FakeSpillTest : public FakeTest {
 protected:
  void SetUp() override {
    Start({.devices = "cuda:0=16MiB"}, {.gpus = 1, .gpu_bytes = 64 * kMiB});
  }

  DeviceRef<uint8_t> Model(uint64_t seed) {
    DeviceRef<uint8_t> model = Must(device().Allocate<uint8_t>(
        kModelBytes, {.kind = AllocationKind::kSpillable}));
    EXPECT_OK(service().Copy(model, HostBuf(Pattern(kModelBytes, seed))).Get());
    return model;
  }

  void ExpectComesBack(const DeviceRef<uint8_t>& model, uint64_t seed) {
    const Residency resident = Must(service().MakeResident({model}, {}));
    EXPECT_TRUE(HasPattern(device().Wrap(model.data(), model.size()), seed));
  }

  // Waits until all host copies are in pinned memory.
  static bool HasPinned(uint64_t bytes, const fake_cuda::Usage& before) {
    return Eventually([&] {
      return fake_cuda::CurrentUsage().host_bytes == before.host_bytes + bytes;
    });
  }
};

TEST_F(FakeSpillTest, HostCopiesArePinnedAfterwardsAndFreedWithTheBuffer) {
  const fake_cuda::Usage before = fake_cuda::CurrentUsage();
  const uint64_t registered = fake_cuda::Calls("cuMemHostRegister");
  DeviceRef<uint8_t> model = Model(1);
  {
    // The first spill does not wait for any memory to be pinned.
    const fake_cuda::HeldCalls held("cuMemCreate");
    EXPECT_OK(service().Spill({model}).Get());
    EXPECT_EQ(fake_cuda::DeviceBytes(0), 0);
  }
  EXPECT_TRUE(HasPinned(kModelBytes, before));
  ExpectComesBack(model, 1);
  EXPECT_EQ(fake_cuda::Calls("cuMemHostRegister"), registered);
  model = {};
  EXPECT_TRUE(HasPinned(0, before));
}

TEST_F(FakeSpillTest, WithNoPinnedMemoryTheHostCopyStaysPageable) {
  const DeviceRef<uint8_t> model = Model(1);
  const uint64_t calls = fake_cuda::Calls("cuMemCreate");
  fake_cuda::FailCalls("cuMemCreate", CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_OK(service().Spill({model}).Get());
  EXPECT_TRUE(
      Eventually([&] { return fake_cuda::Calls("cuMemCreate") > calls; }));
  ExpectComesBack(model, 1);
}

TEST_F(FakeSpillTest, AnotherProcessCanTakeTheMemoryOfASleepingModel) {
  const DeviceRef<uint8_t> model = Model(1);
  ASSERT_OK(service().Spill({model}).Get());
  fake_cuda::SetOutsideUse(0, 58 * kMiB);
  EXPECT_THAT(service().MakeResident({model}, {}).Get(),
              StatusIs(Code::kResourceExhausted,
                       AllOf(HasSubstr("16777216 bytes"),
                             HasSubstr("only 6291456 free"))));
  EXPECT_TRUE(HasPattern(model, 1));

  Future<Residency> waiting = service().MakeResident({model}, {}, {kLongWait});
  fake_cuda::SetOutsideUse(0, 0);
  EXPECT_OK(waiting.Get());
  ExpectComesBack(model, 1);
}

TEST_F(FakeSpillTest, AWriteGoesToTheHostIfTheDevicesFreeMemoryHasJustGone) {
  const DeviceRef<uint8_t> model = Model(1);
  ASSERT_OK(service().Discard({model}).Get());
  // Berth learns of this only when it tries to map a page.
  fake_cuda::SetOutsideUse(0, 64 * kMiB);
  EXPECT_OK(service().Copy(model, HostBuf(Pattern(kModelBytes, 2))).Get());
  EXPECT_EQ(DeviceStats().spill.spilled_bytes, kModelBytes);
  EXPECT_TRUE(HasPattern(model, 2));
}

TEST_F(FakeSpillTest, AWakeThatIsCancelledHalfwayLosesNothing) {
  const DeviceRef<uint8_t> first = Model(1);
  const DeviceRef<uint8_t> second = Model(2);
  {
    fake_cuda::PausedGpu paused(0);
    Future<Residency> wake = service().MakeResident({first}, {});
    while (DeviceStats().spill.moves_in == 0) paused.Step(1);
    wake.Cancel();
    EXPECT_THAT(wake.Get(), testing::AnyOf(StatusIs(Code::kCancelled), IsOk()));
  }
  EXPECT_TRUE(Eventually([&] {
    return DeviceStats().spill.spillable_bytes == fake_cuda::DeviceBytes(0);
  }));
  ExpectComesBack(second, 2);
  ExpectComesBack(first, 1);
}

TEST_F(FakeSpillTest, AFailureAtAnyStepOfASwapLeavesBothModelsWhole) {
  // With no batch call and no copy kernel, every copy is a plain DMA call.
  Start({.devices = "cuda:0=16MiB", .copy_kernel = false}, {.version = 12060});
  const DeviceRef<uint8_t> first = Model(1);
  const DeviceRef<uint8_t> second = Model(2);
  for (const char* call : {"cuMemCreate", "cuMemMap", "cuMemSetAccess",
                           "cuMemcpyDtoHAsync", "cuMemcpyHtoDAsync"}) {
    SCOPED_TRACE(call);
    ASSERT_OK(service().MakeResident({}, {second}).Get());
    fake_cuda::FailCalls(call, CUDA_ERROR_INVALID_VALUE, /*skip=*/1,
                         /*count=*/-1);
    EXPECT_THAT(service().MakeResident({first}, {}).Get(),
                StatusIs(Code::kInternal, AllOf(HasSubstr("bytes of device 0"),
                                                HasSubstr(call))));
    // Moves that were under way fail too.
    EXPECT_TRUE(Eventually([&] {
      const SpillStats stats = DeviceStats().spill;
      return stats.spillable_bytes + stats.spilled_bytes == 2 * kModelBytes;
    }));
    fake_cuda::ClearFailures();
    EXPECT_TRUE(Eventually(
        [&] { return service().MakeResident({first}, {}).Get().ok(); }));
    ExpectComesBack(first, 1);
    ExpectComesBack(second, 2);
  }
}

TEST_F(FakeSpillTest, WorkOnASpilledPageFaults) {
  const DeviceRef<uint8_t> model = Model(1);
  const DeviceRef<uint8_t> alias = device().Wrap(model.data(), kMiB);
  ASSERT_OK(service().Spill({model}).Get());
  // This kernel uses the address with no Residency.
  EXPECT_THAT(Generator(device()).Uniform(alias.As<float>()).Get(),
              StatusIs(Code::kDataLoss, HasSubstr("ILLEGAL_ADDRESS")));
}

TEST_F(FakeSpillTest, ADriverWithoutVirtualMemoryCannotSpill) {
  Start({.devices = "cuda:0=16MiB"}, OldDriver());
  EXPECT_FALSE(device().properties().capabilities.virtual_memory);
  EXPECT_THAT(
      device().Allocate<uint8_t>(1, {.kind = AllocationKind::kSpillable}).Get(),
      StatusIs(Code::kUnimplemented, HasSubstr("virtual memory")));
}

}  // namespace
}  // namespace berth::test
