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

constexpr uint64_t kActionsPerFailure = 100;

// The process's first launch on a GPU retains its context for good, as
// cudaSetDevice does. Triggering that on a throwaway fake driver means that any
// context found retained later is a leak.
void RetainContextsOnThrowawayDriver() {
  fake_cuda::Reset({.gpus = kFakeGpus});
  OnThreads(kFakeGpus, [](int gpu) {
    EXPECT_OK(SetDevice(Must(Accelerator::Find("cuda")), gpu));
  });
}

// Waits until `device` reports `health`. Keeps sending it work, because a stall
// or fault is only noticed under load.
bool AwaitHealth(const Device& device, Health health) {
  return Eventually([&] {
    device.Allocate<uint8_t>(1, {.zeroed = true})
        .WaitFor(absl::Milliseconds(1));
    return device.Health().load.health == health;
  });
}

}  // namespace

void ResetFakeGpus(fake_cuda::Config config) {
  static std::once_flag retained;
  std::call_once(retained, RetainContextsOnThrowawayDriver);
  config.gpus = kFakeGpus;
  config.gpu_bytes = kFakeGpuBytes;
  fake_cuda::Reset(config);
}

Options FakeGpuOptions() {
  Options options = TightLimitOptions("cuda:0=32MiB,cuda:1=32MiB");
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
  EXPECT_TRUE(AwaitHealth(service.device(gpu), Health::kStalled));
  paused.Resume();
  EXPECT_TRUE(AwaitHealth(service.device(gpu), Health::kHealthy));
  clients.AwaitActions(kActionsPerFailure);
}

void Fault(const Service& service, ClientPool& clients, int gpu) {
  clients.Allow(Code::kDataLoss);
  fake_cuda::RaiseStickyError(gpu);
  EXPECT_TRUE(AwaitHealth(service.device(gpu), Health::kFailed));
  clients.AwaitActions(kActionsPerFailure);
}

void TakeAllMemory(ClientPool& clients, int gpu) {
  fake_cuda::SetOutsideUse(gpu, kFakeGpuBytes);
  clients.AwaitActions(kActionsPerFailure);
  fake_cuda::SetOutsideUse(gpu, 0);
}

void FailDriverCalls(ClientPool& clients, uint64_t choice) {
  // Leaves out calls that release resources, whose failure would leak through
  // no fault of Berth's, and queries of a copy, whose failure fails the device.
  static constexpr auto kCalls = std::to_array<std::string_view>(
      {"cuEventCreate", "cuEventRecord", "cuGraphLaunch", "cuLaunchKernel",
       "cuMemAddressReserve", "cuMemAlloc", "cuMemCreate", "cuMemGetInfo",
       "cuMemHostRegister", "cuMemMap", "cuMemSetAccess", "cuMemcpyBatchAsync",
       "cuMemcpyDtoHAsync", "cuMemcpyHtoDAsync", "cuMemcpyPeerAsync",
       "cuMemsetD8Async", "cuStreamAddCallback", "cuStreamCreateWithPriority",
       "cuStreamWaitEvent"});
  static_assert(kCalls.size() == kFailableCalls);
  clients.Allow(Code::kInternal);
  fake_cuda::FailCalls(
      kCalls[choice % kFailableCalls],
      choice % 2 == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_OPERATING_SYSTEM,
      /*skip=*/0, /*count=*/3);
  clients.AwaitActions(kActionsPerFailure);
  fake_cuda::ClearFailures();
}

}  // namespace berth::test
