// Optional features: their self-tests, fall-backs and BERTH_CUDA_DISABLE.

#include <array>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "berth/graph.h"
#include "berth/log.h"
#include "berth/random.h"
#include "cuda/fake_test.h"

namespace berth::test {
namespace {

using fake_cuda::Broken;

class FeaturesTest : public FakeTest {
 protected:
  void SetUp() override {
    SetLogSink([this](LogLevel level, std::string_view line) {
      const std::lock_guard lock(mutex_);
      (log_[level] += line) += '\n';
    });
  }
  void TearDown() override {
    FakeTest::TearDown();
    SetLogSink(nullptr);
    unsetenv("BERTH_CUDA_DISABLE");
  }

  static void Disable(const char* list) {
    setenv("BERTH_CUDA_DISABLE", list, 1);
  }
  const Capabilities& can() { return device().properties().capabilities; }
  std::string WhyOff(const std::string& feature) {
    const auto found = can().off_reasons.find(feature);
    return found == can().off_reasons.end() ? "" : found->second;
  }
  std::string TakeLog(LogLevel level) {
    const std::lock_guard lock(mutex_);
    return std::exchange(log_[level], "");
  }

  // Checks pageable, pinned and scattered copies, and a copy to the last
  // device.
  void ExpectCopiesWork() {
    constexpr size_t kBlocks = 32;
    constexpr size_t kBlockBytes = 64;
    constexpr size_t kBytes = kBlocks * kBlockBytes;
    const DeviceRef<uint8_t> buffer = DevicePattern(kBytes, 1);
    EXPECT_TRUE(HasPattern(buffer, 1));
    std::vector<BlockMove> reversed;
    reversed.reserve(kBlocks);
    for (size_t i = 0; i < kBlocks; ++i)
      reversed.push_back({kBlocks - 1 - i, i});
    const PinnedBuf<uint8_t> back = Pinned(kBytes);
    CopyList list;
    list.AddBlocks(buffer, PinnedPattern(kBytes, 2), kBlockBytes, reversed)
        .AddBlocks(back, buffer, kBlockBytes, reversed);
    EXPECT_OK(service().CopyMany(list).Get());
    EXPECT_TRUE(SameBytes(back, Pattern(kBytes, 2)));
    ExpectCopyWorks(service().device_count() - 1, 0);
  }
  void ExpectCopyWorks(int to, int from) {
    const DeviceRef<uint8_t> target = OnDevice(4096, to);
    EXPECT_OK(service().Copy(target, DevicePattern(4096, ++seed_, from)).Get());
    EXPECT_TRUE(HasPattern(target, seed_)) << from << " to " << to;
  }

  // Makes each optional API call, which must succeed or be Unimplemented.
  void UseOptionalCalls() {
    const Stream stream = Must(Stream::Create(device()));
    std::array<int, 4> values = {};
    for (const absl::Status& status :
         {service().Pin(std::span(values)).Get().status(),
          Generator(device()).Uniform(OnDevice(64).As<float>()).Get(),
          device()
              .Allocate<int>(1, {.kind = AllocationKind::kShareable})
              .Get()
              .status(),
          Graph::Capture(stream, {}, [](const Stream&) {
            return absl::OkStatus();
          }).status()}) {
      EXPECT_TRUE(status.ok() || absl::IsUnimplemented(status)) << status;
    }
  }

  static fake_cuda::Config CoherentDriver() {
    return {.coherent_host_memory = true, .pageable_copies_block = false};
  }

 private:
  std::mutex mutex_;
  std::map<LogLevel, std::string> log_;
  uint64_t seed_ = 100;
};

constexpr char kTwoGpus[] = "cuda:0=64MiB,cuda:1=64MiB";

struct FeatureCalls {
  const char* name;
  bool Capabilities::*flag;
  // Driver calls that Berth makes only for this feature.
  std::vector<const char*> calls;
};

std::vector<FeatureCalls> AllFeatures() {
  return {
      {"virtual_memory",
       &Capabilities::virtual_memory,
       {"cuMemGetAllocationGranularity", "cuMemAddressReserve", "cuMemCreate"}},
      {"pinned_virtual_memory", &Capabilities::pinned_virtual_memory, {}},
      {"gpudirect_rdma", &Capabilities::gpudirect_rdma, {}},
      {"peer_access",
       &Capabilities::peer_access,
       {"cuDeviceCanAccessPeer", "cuCtxEnablePeerAccess", "cuMemcpyPeerAsync"}},
      {"batch_copy", &Capabilities::batch_copy, {"cuMemcpyBatchAsync"}},
      {"copy_kernel", &Capabilities::copy_kernel, {}},
      {"uniform_fill", &Capabilities::uniform_fill, {}},
      {"shareable_memory",
       &Capabilities::shareable_memory,
       {"cuMemExportToShareableHandle", "cuMemImportFromShareableHandle"}},
      {"graphs",
       &Capabilities::graphs,
       {"cuStreamBeginCapture", "cuGraphLaunch"}},
      {"pinning", &Capabilities::pinning, {"cuMemHostRegister"}},
      {"coherent_host_memory", &Capabilities::coherent_host_memory, {}},
  };
}

TEST_F(FeaturesTest, EveryFeatureIsOnAndUsedWhenTheDriverSupportsIt) {
  Start({.devices = kTwoGpus}, CoherentDriver());
  EXPECT_THAT(can().off_reasons, testing::IsEmpty());
  ExpectCopiesWork();
  for (const FeatureCalls& feature : AllFeatures()) {
    EXPECT_TRUE(can().*feature.flag) << feature.name;
    // The peer link is opened and self-tested in the background.
    for (const char* call : feature.calls)
      EXPECT_TRUE(Eventually([&] { return fake_cuda::Calls(call) > 0; }))
          << call;
  }
  EXPECT_EQ(TakeLog(LogLevel::kWarning), "");
}

TEST_F(FeaturesTest, ADisabledFeaturesCallsAreNeverMade) {
  for (const FeatureCalls& feature : AllFeatures()) {
    SCOPED_TRACE(feature.name);
    Disable(feature.name);
    Start({.devices = kTwoGpus}, CoherentDriver());
    EXPECT_FALSE(can().*feature.flag);
    EXPECT_THAT(WhyOff(feature.name), HasSubstr("BERTH_CUDA_DISABLE"));
    EXPECT_THAT(TakeLog(LogLevel::kInfo),
                HasSubstr(absl::StrCat("cuda:1: ", feature.name, " is off")));
    ExpectCopiesWork();
    UseOptionalCalls();
    DestroyService();
    for (const char* call : feature.calls)
      EXPECT_EQ(fake_cuda::Calls(call), 0) << call;
  }
  EXPECT_EQ(TakeLog(LogLevel::kWarning), "");
}

TEST_F(FeaturesTest, DisablingAllLeavesPlainAllocationsAndCopies) {
  Disable("all");
  Start({.devices = kTwoGpus}, CoherentDriver());
  ExpectCopiesWork();
  UseOptionalCalls();
  for (const FeatureCalls& feature : AllFeatures()) {
    EXPECT_FALSE(can().*feature.flag) << feature.name;
    for (const char* call : feature.calls)
      EXPECT_EQ(fake_cuda::Calls(call), 0) << call;
  }
  EXPECT_EQ(fake_cuda::Calls("cuModuleLoadData"), 0);
}

TEST_F(FeaturesTest, ADriverThatCrashesOnHostPagesIsNotAskedForThem) {
  Disable("pinned_virtual_memory,gpudirect_rdma");
  Start({.devices = kTwoGpus},
        {.rdma_pages_work = false, .host_pages_crash = true});
  EXPECT_TRUE(can().virtual_memory);
  ExpectCopiesWork();
  EXPECT_EQ(TakeLog(LogLevel::kWarning), "");
}

TEST_F(FeaturesTest, AKernelThatIsOffHasNoModule) {
  Start({.devices = "cuda:0"});
  EXPECT_EQ(fake_cuda::Calls("cuModuleLoadData"), 2);
  Start({.devices = "cuda:0", .copy_kernel = false});
  EXPECT_EQ(fake_cuda::Calls("cuModuleLoadData"), 1);
  EXPECT_THAT(WhyOff("copy_kernel"), HasSubstr("Options::copy_kernel"));
  for (const char* kernel : {"copy_kernel", "uniform_fill"}) {
    Disable(kernel);
    Start({.devices = "cuda:0"});
    EXPECT_EQ(fake_cuda::Calls("cuModuleLoadData"), 1);
    EXPECT_NE(can().copy_kernel, can().uniform_fill);
  }
}

TEST_F(FeaturesTest, TheDisableListIgnoresSpacesAndCaseButRejectsUnknownNames) {
  Disable(" Graphs ,, BATCH_COPY,");
  Start({.devices = "cuda:0"});
  EXPECT_FALSE(can().graphs || can().batch_copy);
  EXPECT_TRUE(can().copy_kernel);

  DestroyService();
  fake_cuda::Reset();
  Disable("graphs,vmm");
  EXPECT_THAT(Service::Start({.devices = "auto"}),
              StatusIs(Code::kInvalidArgument,
                       AllOf(HasSubstr("\"vmm\""), HasSubstr("virtual_memory"),
                             HasSubstr("coherent_host_memory"))));
  EXPECT_FALSE(fake_cuda::ContextWasCreated(0));
}

TEST_F(FeaturesTest, AFeatureThatGivesWrongBytesIsTurnedOff) {
  const std::map<Broken, std::set<std::string>> cases = {
      {Broken::kDevicePages, {"virtual_memory", "shareable_memory"}},
      {Broken::kHostPages, {"pinned_virtual_memory"}},
      {Broken::kImportedPages, {"shareable_memory"}},
      {Broken::kRegisteredMemory, {"pinning", "read_only_pinning"}},
      {Broken::kBatchCall, {"batch_copy"}},
      {Broken::kKernels, {"copy_kernel", "uniform_fill"}},
  };
  for (const auto& [broken, expected] : cases) {
    SCOPED_TRACE(*expected.begin());
    fake_cuda::Config driver = CoherentDriver();
    driver.broken = broken;
    Start({.devices = kTwoGpus}, driver);
    std::set<std::string> off;
    for (const auto& [name, reason] : can().off_reasons) off.insert(name);
    EXPECT_EQ(off, expected);
    for (const FeatureCalls& feature : AllFeatures())
      EXPECT_EQ(can().*feature.flag, !expected.contains(feature.name));
    EXPECT_THAT(TakeLog(LogLevel::kWarning), HasSubstr("wrong bytes"));
    ExpectCopiesWork();
  }
}

TEST_F(FeaturesTest, AFeatureWhoseCallFailsIsTurnedOffWithTheDriversError) {
  const std::map<std::string, std::string> feature_of_call = {
      {"cuMemAddressReserve", "virtual_memory"},
      {"cuMemCreate", "pinned_virtual_memory"},
      {"cuMemMap", "virtual_memory"},
      {"cuMemSetAccess", "virtual_memory"},
      {"cuMemcpyBatchAsync", "batch_copy"},
      {"cuModuleLoadData", "copy_kernel"},
      {"cuLaunchKernel", "uniform_fill"},
      {"cuMemExportToShareableHandle", "shareable_memory"},
      {"cuGraphLaunch", "graphs"},
      {"cuMemHostRegister", "pinning"},
  };
  for (const auto& [call, feature] : feature_of_call) {
    SCOPED_TRACE(call);
    DestroyService();
    fake_cuda::Reset();
    // The GPU has free memory, so even out-of-memory means a broken feature.
    fake_cuda::FailCalls(call, CUDA_ERROR_OUT_OF_MEMORY, 0, -1);
    StartWith({.devices = kTwoGpus});
    EXPECT_THAT(WhyOff(feature), AllOf(HasSubstr(call), HasSubstr("(2)")));
    EXPECT_THAT(TakeLog(LogLevel::kWarning), HasSubstr(WhyOff(feature)));
    ExpectCopiesWork();
    UseOptionalCalls();
  }
}

TEST_F(FeaturesTest, PlainPagesAreUsedWhereRdmaCapableOnesFail) {
  Start({.devices = kTwoGpus}, {.rdma_pages_work = false});
  EXPECT_TRUE(can().virtual_memory && can().shareable_memory);
  EXPECT_TRUE(device(1).Reaches(device(0)));
  EXPECT_FALSE(can().gpudirect_rdma || can().registrable_pooled ||
               can().registrable_shareable);
  EXPECT_THAT(WhyOff("gpudirect_rdma"),
              AllOf(HasSubstr("cuMemSetAccess"), HasSubstr("999")));
  ExpectCopiesWork();
}

TEST_F(FeaturesTest, AGpuThatIsFullAtStartLosesNoFeature) {
  for (const bool rdma_pages_work : {true, false}) {
    DestroyService();
    const fake_cuda::Config driver = {.rdma_pages_work = rdma_pages_work};
    fake_cuda::Reset(driver);
    fake_cuda::SetOutsideUse(0, driver.gpu_bytes);
    StartWith({.devices = "cuda:0=64MiB"});
    // The only feature off is one that this GPU does not offer.
    EXPECT_THAT(can().off_reasons,
                testing::ElementsAre(testing::Key("coherent_host_memory")));
    fake_cuda::SetOutsideUse(0, 0);
    ExpectCopiesWork();
    EXPECT_EQ(TakeLog(LogLevel::kWarning).empty(), rdma_pages_work);
  }
}

TEST_F(FeaturesTest, SlabsAreUsedWhereOnlyTheLargeReservationFails) {
  Start({.devices = "cuda:0=1GiB,cuda:1=16MiB", .max_pinned_bytes = kGiB},
        {.max_reservation_bytes = 16 * kMiB});
  EXPECT_FALSE(can().virtual_memory || can().pinned_virtual_memory);
  EXPECT_TRUE(device(1).properties().capabilities.virtual_memory);
  for (const char* feature : {"virtual_memory", "pinned_virtual_memory"})
    EXPECT_THAT(WhyOff(feature), HasSubstr("cuMemAddressReserve"));
  EXPECT_THAT(TakeLog(LogLevel::kWarning), HasSubstr("cuMemAddressReserve"));
  ExpectCopiesWork();
  EXPECT_OK(service().Copy(OnDevice(32 * kMiB), Pinned(32 * kMiB)).Get());
  // Aligning this allocation would need a slab larger than the device.
  EXPECT_EQ(
      ReasonOf(
          device().Allocate<char>(kGiB, {.alignment = kMiB}).Get().status()),
      Reason::kNeverFits);
}

TEST_F(FeaturesTest, PeersAreGrantedOnlyAsFarAsTheDriverAllows) {
  constexpr int kGpus = 10;
  Start({.staging_threads = 1}, {.gpus = kGpus, .gpu_bytes = 256 * kMiB});
  std::vector<DeviceRef<uint8_t>> live;
  live.reserve(kGpus);
  for (int gpu = kGpus - 1; gpu >= 0; --gpu) live.push_back(OnDevice(1, gpu));
  for (int gpu = 1; gpu < kGpus; ++gpu) {
    EXPECT_EQ(device(gpu).Reaches(device(0)), gpu <= 8) << gpu;
    ExpectCopyWorks(gpu, 0);
    ExpectCopyWorks(0, gpu);
  }
  EXPECT_THAT(TakeLog(LogLevel::kInfo), HasSubstr("TOO_MANY_PEERS"));
}

TEST_F(FeaturesTest, AllocationsGoOnWhenTheApplicationTakesTheLastPeerLink) {
  Start({.devices = kTwoGpus}, {.max_peers = 1});
  EXPECT_TRUE(device(1).Reaches(device(0)));
  std::array<CUcontext, 2> contexts = {};
  ASSERT_EQ(cuDevicePrimaryCtxRetain(contexts.data(), 0), CUDA_SUCCESS);
  ASSERT_EQ(cuDevicePrimaryCtxRetain(&contexts[1], 2), CUDA_SUCCESS);
  ASSERT_EQ(cuCtxPushCurrent(contexts[1]), CUDA_SUCCESS);
  EXPECT_EQ(cuCtxEnablePeerAccess(contexts[0], 0), CUDA_SUCCESS);
  cuCtxPopCurrent(nullptr);

  ExpectCopiesWork();
  EXPECT_FALSE(device(1).Reaches(device(0)));
  cuDevicePrimaryCtxRelease(0);
  cuDevicePrimaryCtxRelease(2);
}

TEST_F(FeaturesTest, AnIntegratedGpuCanAllocateWhatThePageCacheHolds) {
  for (const bool integrated : {true, false}) {
    Start({.devices = "cuda:0"}, {.gpu_bytes = 128 * kMiB,
                                  .integrated = integrated,
                                  .page_cache_bytes = 96 * kMiB});
    EXPECT_EQ(Must(device().Stats()).free_bytes,
              (integrated ? 128 : 32) * kMiB);
    EXPECT_EQ(device().Allocate<char>(64 * kMiB).Get().ok(), integrated);
  }
}

TEST_F(FeaturesTest, OnCoherentMemoryOnlyBorrowedBuffersAreStaged) {
  Start({.devices = "cuda:0=64MiB"}, CoherentDriver());
  ExpectCopiesWork();
  // Staging would take a submission for each 4 MiB.
  const DeviceRef<uint8_t> buffer = OnDevice(12 * kMiB);
  const HostBuf<uint8_t> back(buffer.size());
  const uint64_t before = fake_cuda::Submissions();
  ASSERT_OK(service().Copy(buffer, HostBuf(Pattern(buffer.size(), 1))).Get());
  ASSERT_OK(service().Copy(back, buffer).Get());
  EXPECT_EQ(fake_cuda::Submissions() - before, 2);
  EXPECT_TRUE(SameBytes(back, Pattern(buffer.size(), 1)));

  Bytes borrowed(64);
  fake_cuda::PausedGpu paused(0);
  Future<void> owned = service().Copy(back, buffer);
  EXPECT_THAT(service()
                  .Copy(HostBuf<uint8_t>::Borrow(borrowed), buffer.Slice(0, 64),
                        {.deadline = absl::Now() + absl::Milliseconds(20)})
                  .Get(),
              StatusIs(Code::kDeadlineExceeded));
  // The device's actor answers, so the driver has not blocked it.
  EXPECT_EQ(DeviceStats().buffers.current, 1);
  paused.Resume();
  EXPECT_OK(owned.Get());
  EXPECT_OK(device().Synchronize().Get());
  EXPECT_EQ(borrowed, Bytes(64));
}

TEST_F(FeaturesTest, CoherentMemoryIsStagedIfTheDriverBlocksOnIt) {
  Start({.devices = "cuda:0=64MiB"}, {.coherent_host_memory = true});
  EXPECT_FALSE(can().coherent_host_memory);
  EXPECT_THAT(WhyOff("coherent_host_memory"), HasSubstr("block"));
  ExpectCopiesWork();
}

}  // namespace
}  // namespace berth::test
