// Kinds of hardware and faults that PoCL lacks. CMakeLists.txt sets the devices
// to "cpu old discrete intel", which Berth numbers 2, 3, 0 and 1.

#include "opencl/layer.h"

#include <climits>
#include <string>
#include <utility>
#include <vector>

#include "berth/opencl.h"
#include "conformance/conformance.h"

namespace berth::test {
namespace {

using testing::ElementsAre;

class OpenClLayerTest : public ServiceTest {
 protected:
  void TearDown() override {
    for (const char* name :
         {"a command", "clEnqueueMarkerWithWaitList", "clEnqueueSVMMemcpy",
          "clEnqueueNDRangeKernel", "clFlush", "clGetEventInfo"})
      FailOpenClCalls(name, CL_SUCCESS, 0);
    DestroyService();
    EXPECT_EQ(LiveSvmAllocations(), 0);
  }

  static std::vector<int> OrdinalsOf(const std::string& devices) {
    const Service started = Must(Service::Start({.devices = devices}));
    std::vector<int> ordinals(started.device_count());
    for (int i = 0; i < started.device_count(); ++i)
      ordinals[i] = started.device(i).properties().ordinal;
    return ordinals;
  }

  // Copies 100 blocks with gaps between them, and checks them.
  void CopyBlocks() {
    const PinnedBuf<uint8_t> host = PinnedPattern(100 * 64, 1);
    const DeviceRef<uint8_t> buffer = OnDevice(100 * 128);
    const PinnedBuf<uint8_t> back = Pinned(100 * 64);
    CopyList list;
    for (size_t i = 0; i < 100; ++i)
      list.Add(buffer.Slice(128 * i, 64), host.Slice(64 * i, 64));
    for (size_t i = 0; i < 100; ++i)
      list.Add(back.Slice(64 * i, 64), buffer.Slice(128 * i, 64));
    ASSERT_OK(service().CopyMany(std::move(list)).Get());
    EXPECT_TRUE(SameBytes(back, host));
  }
};

TEST_F(OpenClLayerTest, NamesSelectTheUsableDevices) {
  EXPECT_THAT(OrdinalsOf("opencl=64MiB"), ElementsAre(0, 1, 2));
  EXPECT_THAT(OrdinalsOf("xpu=64MiB"), ElementsAre(1));
  EXPECT_THAT(OrdinalsOf("XPU:0=2x64MiB"), ElementsAre(1, 1));
  EXPECT_THAT(Service::Start({.devices = "xpu:1"}),
              StatusIs(Code::kInvalidArgument, HasSubstr("last is xpu:0")));
  EXPECT_THAT(Service::Start({.devices = "xpu:0,opencl:1"}),
              StatusIs(Code::kInvalidArgument, HasSubstr("opencl:1 has")));

  const Accelerator xpu = Must(Accelerator::Find("xpu"));
  EXPECT_EQ(xpu.name(), "opencl");
  EXPECT_EQ(xpu.ordinal(), 1);
  StartWith({.devices = "opencl:2=64MiB,opencl:1=64MiB"});
  EXPECT_EQ(Must(service().FindDevice("xpu:0")).index(), 1);
  EXPECT_THAT(service().FindDevice("xpu:1"), StatusIs(Code::kNotFound));
}

TEST_F(OpenClLayerTest, AutoTakesTheGpusAndNotTheCpu) {
  if (Must(Accelerator::Find("cuda")).is_available())
    GTEST_SKIP() << "auto prefers cuda";
  EXPECT_EQ(Must(Accelerator::Detect()).name(), "opencl");
  EXPECT_THAT(OrdinalsOf("auto"), ElementsAre(0, 1));
}

TEST_F(OpenClLayerTest, ADeviceWithoutAddressesIsListedWithTheReason) {
  const auto listed = Must(Accelerator::Find("opencl")).ListDevices();
  ASSERT_EQ(listed.size(), 4);
  const auto has_reason =
      StatusIs(Code::kUnimplemented, HasSubstr("shared virtual memory"));
  EXPECT_OK(listed[2].usable);
  EXPECT_THAT(listed[3].usable, has_reason);
  EXPECT_THAT(Service::Start({.devices = "opencl:3"}), has_reason);
}

TEST_F(OpenClLayerTest, NoAllocationExceedsTheDriversLimit) {
  StartWith({.devices = "xpu=1GiB,opencl:0=200MiB"});
  const auto is_too_large =
      StatusIs(Code::kResourceExhausted,
               HasSubstr("at most 134152192 in one allocation"));
  EXPECT_THAT(device().Allocate<uint8_t>(129 * kMiB, {.wait = kLongWait}).Get(),
              is_too_large);
  EXPECT_THAT(service().AllocatePinned<uint8_t>(129 * kMiB).Get(),
              is_too_large);
  std::vector<DeviceRef<uint8_t>> kept;
  for (const size_t bytes : {size_t{134152192}, 5 * kMiB, size_t{1}})
    kept.push_back(OnDevice(bytes));

  // Placement passes over the emptier device, and then gives both reasons.
  kept.push_back(Must(service().Allocate<uint8_t>(140 * kMiB)));
  EXPECT_EQ(kept.back().device(), 1);
  EXPECT_THAT(service().Allocate<uint8_t>(140 * kMiB).Get(), is_too_large);
}

TEST_F(OpenClLayerTest, TheCopyKernelNeedsOneContext) {
  StartWith({.devices = "opencl:1=64MiB,opencl:2=64MiB"});
  EXPECT_TRUE(device().properties().capabilities.copy_kernel);
  EXPECT_TRUE(device(0).Reaches(device(1)));
  CopyBlocks();

  StartWith({.devices = "opencl:1=64MiB,opencl:0=64MiB"});
  EXPECT_THAT(device().properties().capabilities.off_reasons.at("copy_kernel"),
              HasSubstr("several OpenCL contexts"));
  EXPECT_FALSE(device(0).Reaches(device(1)));
  CopyBlocks();
  const Stream stream = Must(Stream::Create(device(1)));
  EXPECT_THAT(
      Stream::Wrap(device(0), opencl::ViewOf(Must(opencl::QueueOf(stream)))),
      StatusIs(Code::kInvalidArgument, HasSubstr("context of opencl:1")));
}

TEST_F(OpenClLayerTest, ARefusedKernelIsReplacedByCopyCommands) {
  StartWith({.devices = "xpu=64MiB"});
  FailOpenClCalls("clEnqueueNDRangeKernel", CL_OUT_OF_RESOURCES, INT_MAX);
  CopyBlocks();

  StartWith({.devices = "xpu=64MiB"});
  const Capabilities& can = device().properties().capabilities;
  EXPECT_FALSE(can.copy_kernel || can.uniform_fill);
  EXPECT_THAT(can.off_reasons.at("uniform_fill"),
              HasSubstr("CL_OUT_OF_RESOURCES"));
}

TEST_F(OpenClLayerTest, ARefusedCallFailsOnlyItsOwnRequest) {
  StartWith({.devices = "opencl:0=64MiB"});
  FailOpenClCalls("clSVMAlloc", CL_OUT_OF_RESOURCES, 1);
  EXPECT_THAT(device().Allocate<uint8_t>(64).Get(),
              StatusIs(Code::kResourceExhausted));
  const DeviceRef<uint8_t> buffer = DevicePattern(64, 1);
  FailOpenClCalls("clEnqueueSVMMemcpy", CL_MEM_OBJECT_ALLOCATION_FAILURE, 1);
  EXPECT_THAT(service().Copy(buffer, Pinned(64)).Get(),
              StatusIs(Code::kResourceExhausted,
                       HasSubstr("CL_MEM_OBJECT_ALLOCATION_FAILURE")));
  EXPECT_TRUE(HasPattern(buffer, 1));
}

TEST_F(OpenClLayerTest, ALostDeviceGivesDataLossAndTheOthersGoOn) {
  const std::vector<std::vector<std::string>> ways = {
      {"a command"},
      {"clFlush"},
      {"clGetEventInfo"},
      {"clEnqueueSVMMemcpy", "clEnqueueMarkerWithWaitList"}};
  for (const std::vector<std::string>& calls : ways) {
    SCOPED_TRACE(calls.front());
    StartWith({.devices = "opencl:0=64MiB,xpu=64MiB"});
    const DeviceRef<uint8_t> lost = DevicePattern(64, 1, 0);
    const DeviceRef<uint8_t> kept = DevicePattern(64, 2, 1);
    const PinnedBuf<uint8_t> host = Pinned(64);
    for (const std::string& call : calls)
      FailOpenClCalls(call, CL_OUT_OF_RESOURCES, 1);
    EXPECT_THAT(service().Copy(host, lost).Get(),
                StatusIs(Code::kDataLoss, HasSubstr("CL_OUT_OF_RESOURCES")));
    EXPECT_THAT(device(0).Allocate<uint8_t>(64).Get(),
                StatusIs(Code::kDataLoss));
    EXPECT_EQ(Must(service().Allocate<uint8_t>(64)).device(), 1);
    EXPECT_TRUE(HasPattern(kept, 2));
  }
}

}  // namespace
}  // namespace berth::test
