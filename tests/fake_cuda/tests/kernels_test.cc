// Modules and the kernels in them.

#include <numeric>

#include "backend/cuda/copy_kernel_body.h"
#include "backend/cuda/uniform_kernel_body.h"
#include "fake_cuda/tests/fixture.h"

namespace fake_cuda {
namespace {

namespace kernel = berth::internal::cuda;
using ::testing::Each;
using ::testing::ElementsAreArray;

alignas(8) constexpr uint32_t kFatbin[] = {0xBA55ED50, 0xBA55ED50, 0, 0};

CUfunction LoadKernel(const char* name = kernel::kCopyKernelName) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  EXPECT_CU(cuModuleLoadData(&module, kFatbin));
  EXPECT_CU(cuModuleGetFunction(&function, module, name));
  return function;
}

CUresult Launch(CUfunction function, std::span<kernel::Tile> table,
                CUstream stream) {
  kernel::Tile* tiles = table.data();
  auto count = static_cast<uint32_t>(table.size());
  void* arguments[] = {&tiles, &count};
  return cuLaunchKernel(function, 2, 1, 1, kernel::kKernelThreads, 1, 1, 0,
                        stream, arguments, nullptr);
}

CUresult CopyByKernel(const kernel::Tile& tile, CUstream stream) {
  const std::span<kernel::Tile> table = Pinned<kernel::Tile>(1);
  table[0] = tile;
  EXPECT_CU(Launch(LoadKernel(), table, stream));
  return cuStreamSynchronize(stream);
}

CUresult LaunchFill(CUfunction function, kernel::UniformJob job,
                    CUstream stream) {
  void* arguments[] = {&job};
  return cuLaunchKernel(function, 3, 1, 1, 10, 1, 1, 0, stream, arguments,
                        nullptr);
}

CUresult FillAndWait(const kernel::UniformJob& job, CUstream stream) {
  EXPECT_CU(LaunchFill(LoadKernel(kernel::kUniformKernelName), job, stream));
  return cuStreamSynchronize(stream);
}

Bytes FillOnHost(kernel::UniformJob job) {
  Bytes bytes(kernel::UniformBytes(job));
  job.to = Address(bytes.data());
  kernel::FillUniform(job, 0, 1);
  return bytes;
}

TEST_F(FakeCudaTest, UniformKernelFillsWithinAndAcrossMappings) {
  const CUdeviceptr base = MapPages(2, kGpu0);
  for (const CUdeviceptr to : {base, base + kPage - 40}) {
    const kernel::UniformJob job = {to, 1001, 7, 4,
                                    kernel::UniformJob::kDouble};
    EXPECT_CU(FillAndWait(job, stream_));
    Bytes expected = FillOnHost(job);
    expected.push_back(0);
    EXPECT_EQ(Read(to, expected.size()), expected);
  }
}

TEST_F(FakeCudaTest, UniformKernelFaultsOnBadAddresses) {
  constexpr uint32_t kType = kernel::UniformJob::kDouble;
  EXPECT_EQ(FillAndWait({Allocate(15), 2, 0, 0, kType}, stream_),
            CUDA_ERROR_ILLEGAL_ADDRESS);
  Start({});
  EXPECT_EQ(FillAndWait({Allocate(16) + 4, 1, 0, 0, kType}, stream_),
            CUDA_ERROR_MISALIGNED_ADDRESS);
}

TEST_F(FakeCudaTest, CapturedKernelKeepsItsArgumentsForTheLaunch) {
  CUfunction function = LoadKernel(kernel::kUniformKernelName);
  const kernel::UniformJob job = {Allocate(8), 2, 7, 0,
                                  kernel::UniformJob::kBits};
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  EXPECT_CU(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_CU(LaunchFill(function, job, stream_));
  EXPECT_CU(cuStreamEndCapture(stream_, &graph));
  EXPECT_CU(cuGraphInstantiateWithFlags(&executable, graph, 0));
  EXPECT_CU(cuStreamSynchronize(stream_));
  EXPECT_THAT(Read(job.to, 8), Each(0));
  EXPECT_CU(cuGraphLaunch(executable, nullptr));
  EXPECT_EQ(Read(job.to, 8), FillOnHost(job));
}

TEST_F(FakeCudaTest, KernelReadsItsTableWhenItRuns) {
  const CUdeviceptr to = MapPages(2, kGpu0) + kPage - 1001;
  const std::span<uint8_t> from = Pinned(2 * kernel::kTileBytes);
  std::iota(from.begin(), from.end(), 0);
  const std::span<kernel::Tile> table = Pinned<kernel::Tile>(2);
  PausedKernels pause(0);
  EXPECT_CU(Launch(LoadKernel(), table, stream_));
  EXPECT_THAT(Read(to, from.size()), Each(0));  // Copies go on.
  for (size_t i = 0; i < table.size(); ++i) {
    const size_t offset = i * kernel::kTileBytes;
    table[i] = {to + offset, Address(&from[offset]), kernel::kTileBytes};
  }
  pause.Resume();
  EXPECT_CU(cuStreamSynchronize(stream_));
  EXPECT_THAT(Read(to, from.size()), ElementsAreArray(from));
}

TEST_F(FakeCudaTest, KernelFaultsOnInaccessibleMemory) {
  constexpr CUresult kFault = CUDA_ERROR_ILLEGAL_ADDRESS;
  uint8_t byte = 0;
  EXPECT_EQ(CopyByKernel({Allocate(1), Address(&byte), 1}, stream_), kFault);

  Start({});
  EXPECT_EQ(CopyByKernel({Allocate(1), MapPages(1, kGpu1), 1}, stream_),
            kFault);

  Start({.host_pointer_for_registered = false});
  EXPECT_CU(cuMemHostRegister(&byte, 1, CU_MEMHOSTREGISTER_DEVICEMAP));
  EXPECT_EQ(CopyByKernel({Allocate(1), Address(&byte), 1}, stream_), kFault);

  Start({});
  kernel::Tile pageable_table = {Allocate(1), Allocate(1), 1};
  PausedKernels pause(0);
  EXPECT_CU(Launch(LoadKernel(), {&pageable_table, 1}, stream_));
  pause.Resume();
  EXPECT_EQ(cuStreamSynchronize(stream_), kFault);
}

TEST_F(FakeCudaTest, LoadsOnlyAlignedFatbins) {
  CUmodule module = nullptr;
  EXPECT_EQ(cuModuleLoadData(&module, &kFatbin[1]), CUDA_ERROR_INVALID_IMAGE);
  EXPECT_EQ(cuModuleLoadData(&module, &kFatbin[2]), CUDA_ERROR_INVALID_IMAGE);
}

}  // namespace
}  // namespace fake_cuda
