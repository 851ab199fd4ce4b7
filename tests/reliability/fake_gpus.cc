#include "reliability/fake_gpus.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <string_view>
#include <utility>

#include "berth/current.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

constexpr uint64_t kActionsPerTrouble = 100;

// The first launch on a GPU keeps its context for good, as cudaSetDevice does.
// Doing that on a driver that is then thrown away leaves every count that is
// found later a leak.
void SpendTheKeptContexts() {
  fake_cuda::Reset({.gpus = kFakeGpus});
  OnThreads(kFakeGpus, [](int gpu) {
    EXPECT_OK(SetDevice(Must(Accelerator::Find("cuda")), gpu));
  });
}

// Keeps the device in work until then, in case no client does.
bool Becomes(const Device& device, Health health) {
  return Eventually([&] {
    device.Allocate<uint8_t>(1, {.zeroed = true})
        .WaitFor(absl::Milliseconds(1));
    return device.Health().load.health == health;
  });
}

}  // namespace

void ResetFakeGpus(fake_cuda::Config config) {
  static std::once_flag spent;
  std::call_once(spent, SpendTheKeptContexts);
  config.gpus = kFakeGpus;
  config.gpu_bytes = kFakeGpuBytes;
  fake_cuda::Reset(config);
}

Options FakeGpuOptions() {
  Options options = CrowdedOptions("cuda:0=32MiB,cuda:1=32MiB");
  options.stall_timeout = absl::Milliseconds(200);
  return options;
}

fake_cuda::Usage Leaks() {
  fake_cuda::Usage leaks = fake_cuda::CurrentUsage();
  const fake_cuda::Usage hidden = fake_cuda::FreedWithContexts();
  leaks.streams += hidden.streams;
  leaks.events += hidden.events;
  // Berth's kernels are meant to stay until the context goes.
  leaks.modules += std::max(hidden.modules - 2 * kFakeGpus, 0);
  leaks.registrations += hidden.registrations;
  leaks.device_bytes += hidden.device_bytes;
  leaks.host_bytes += hidden.host_bytes;
  return leaks;
}

void Stall(const Service& service, ClientPool& clients, int gpu) {
  fake_cuda::PausedGpu paused(gpu);
  EXPECT_TRUE(Becomes(service.device(gpu), Health::kStalled));
  paused.Resume();
  EXPECT_TRUE(Becomes(service.device(gpu), Health::kHealthy));
  clients.AwaitActions(kActionsPerTrouble);
}

void Fault(const Service& service, ClientPool& clients, int gpu) {
  clients.Allow(Code::kDataLoss);
  fake_cuda::RaiseStickyError(gpu);
  EXPECT_TRUE(Becomes(service.device(gpu), Health::kFailed));
  clients.AwaitActions(kActionsPerTrouble);
}

void Squeeze(ClientPool& clients, int gpu) {
  fake_cuda::SetOutsideUse(gpu, kFakeGpuBytes);
  clients.AwaitActions(kActionsPerTrouble);
  fake_cuda::SetOutsideUse(gpu, 0);
}

void Hiccup(ClientPool& clients, uint64_t choice) {
  // A failed release would leak by no fault of Berth's, and a failed query of a
  // copy is final.
  static constexpr auto kCalls = std::to_array<std::string_view>(
      {"cuEventCreate", "cuEventRecord", "cuGraphLaunch", "cuLaunchKernel",
       "cuMemAddressReserve", "cuMemAlloc", "cuMemCreate", "cuMemGetInfo",
       "cuMemHostRegister", "cuMemMap", "cuMemSetAccess", "cuMemcpyBatchAsync",
       "cuMemcpyDtoHAsync", "cuMemcpyHtoDAsync", "cuMemcpyPeerAsync",
       "cuMemsetD8Async", "cuStreamAddCallback", "cuStreamCreateWithPriority",
       "cuStreamWaitEvent"});
  static_assert(kCalls.size() == kHiccups);
  clients.Allow(Code::kInternal);
  fake_cuda::FailCalls(
      kCalls[choice % kHiccups],
      choice % 2 == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_OPERATING_SYSTEM,
      /*skip=*/0, /*count=*/3);
  clients.AwaitActions(kActionsPerTrouble);
  fake_cuda::ClearFailures();
}

}  // namespace berth::test
