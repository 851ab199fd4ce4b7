// Which GPUs there are, and what they say about themselves.

#include <cstdlib>
#include <utility>
#include <vector>

#include "fake_cuda/tests/fixture.h"

namespace fake_cuda {
namespace {

using ::testing::ElementsAre;

CUresult InitWithVisibleDevices(const char* variable,
                                const Config& config = {}) {
  Reset(config);
  setenv("CUDA_VISIBLE_DEVICES", variable, /*replace=*/1);
  const CUresult result = cuInit(0);
  unsetenv("CUDA_VISIBLE_DEVICES");
  return result;
}

// The physical GPUs, told apart by their UUIDs.
std::vector<int> Visible(const char* variable) {
  int count = 0;
  EXPECT_CU(InitWithVisibleDevices(variable));
  EXPECT_CU(cuDeviceGetCount(&count));
  std::vector<int> gpus;
  for (int device = 0; device < count; ++device) {
    CUuuid uuid = {};
    EXPECT_CU(cuDeviceGetUuid_v2(&uuid, device));
    gpus.push_back(uuid.bytes[15]);
  }
  return gpus;
}

TEST_F(FakeCudaTest, VisibleDevicesPicksAndOrdersTheGpus) {
  EXPECT_THAT(Visible("1,0"), ElementsAre(1, 0));
  EXPECT_THAT(Visible("0,-1,1"), ElementsAre(0));
  EXPECT_THAT(Visible("3,4,1"), ElementsAre(3));
  EXPECT_THAT(Visible("GPU-fafafa02-fafa-fafa-fafa-fafafafafa02,GPU-fafafa01"),
              ElementsAre(2, 1));
  EXPECT_THAT(Visible("MIG-fafafa03,GPU-fafa,GPU-fafafa00"), ElementsAre(3));
  for (const char* none : {"", "-1", "4", "all", "GPU-", "GPU-0"}) {
    EXPECT_EQ(InitWithVisibleDevices(none), CUDA_ERROR_NO_DEVICE) << none;
    EXPECT_EQ(cuInit(0), CUDA_ERROR_NO_DEVICE) << none;
  }
  EXPECT_EQ(InitWithVisibleDevices("1,1"), CUDA_ERROR_INVALID_DEVICE);
}

TEST_F(FakeCudaTest, PropertiesFollowThePhysicalGpuNotTheOrdinal) {
  constexpr uint64_t kGiB = uint64_t{1} << 30;
  EXPECT_CU(
      InitWithVisibleDevices("1,2", {.gpu_bytes = 80 * kGiB,
                                     .numa_nodes = {0, 1},
                                     .gpu_sizes = {40 * kGiB, 20 * kGiB}}));
  char address[16] = {};
  EXPECT_CU(cuDeviceGetPCIBusId(address, sizeof(address), 0));
  EXPECT_STREQ(address, "0000:E1:00.0");
  EXPECT_EQ(Attribute(CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID), 1);
  size_t total = 0;
  EXPECT_CU(cuDeviceTotalMem(&total, 1));
  EXPECT_EQ(total, 80 * kGiB);
  EXPECT_EQ(cuDeviceTotalMem(&total, 2), CUDA_ERROR_INVALID_DEVICE);
  EXPECT_CU(cuCtxSetCurrent(Retain(0)));
  EXPECT_CU(cuMemGetInfo(nullptr, &total));
  EXPECT_EQ(total, 20 * kGiB);
  CUdeviceptr memory = 0;
  EXPECT_EQ(cuMemAlloc(&memory, total + 1), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_F(FakeCudaTest, ConfigSwitchesAttributes) {
  const std::pair<bool Config::*, int> switches[] = {
      {&Config::host_register, 99},   {&Config::posix_fd_export, 103},
      {&Config::gpudirect_rdma, 110}, {&Config::read_only_host_register, 113},
      {&Config::gpudirect_rdma, 116}, {&Config::dma_buf, 124}};
  for (const auto& [member, number] : switches) {
    for (const bool on : {true, false}) {
      Config config;
      config.*member = on;
      Start(config);
      EXPECT_EQ(Attribute(static_cast<CUdevice_attribute>(number)), on)
          << number;
    }
  }
  Start({.compute_major = 8, .compute_minor = 6});
  EXPECT_EQ(Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR), 8);
  EXPECT_EQ(Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR), 6);
}

TEST_F(FakeCudaTest, PeerAccessIsEnabledOnceAndOnlyWithALink) {
  EXPECT_EQ(cuCtxEnablePeerAccess(context_, 0),
            CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  EXPECT_CU(cuCtxEnablePeerAccess(Retain(1), 0));
  EXPECT_EQ(cuCtxEnablePeerAccess(Retain(1), 0),
            CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  Start({.peer_access = false});
  EXPECT_EQ(cuCtxEnablePeerAccess(Retain(1), 0),
            CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  EXPECT_NE(Grant(MapPages(1, kGpu1), kPage, kGpu0), CUDA_SUCCESS);
}

}  // namespace
}  // namespace fake_cuda
