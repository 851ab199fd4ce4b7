// Two GPUs on the fake driver, and the failures that tests inject into them.

#ifndef BERTH_TESTS_RELIABILITY_FAKE_GPUS_H_
#define BERTH_TESTS_RELIABILITY_FAKE_GPUS_H_

#include <cstdint>

#include "berth/berth.h"
#include "fake_cuda/fake_cuda.h"
#include "reliability/client_pool.h"

namespace berth::test {

inline constexpr int kFakeGpus = 2;
inline constexpr uint64_t kFakeGpuBytes = uint64_t{128} << 20;

// Resets the fake driver to kFakeGpus GPUs. No service may be using it.
void ResetFakeGpus(fake_cuda::Config config);

// TightLimitOptions for the fake GPUs, with a short `stall_timeout`.
Options FakeGpuOptions();

// The driver resources that destroyed services did not release.
fake_cuda::Usage Leaks();

// Each injector below lets `clients` run some more actions before it returns.
//
// Pauses a GPU, and then lets it recover.
void Stall(const Service& service, ClientPool& clients, int gpu);
// Fails a GPU for good.
void Fault(const Service& service, ClientPool& clients, int gpu);
// Pretends that another process takes all of a GPU's memory for a time.
void TakeAllMemory(ClientPool& clients, int gpu);
// Makes one driver function fail three times, without failing the GPU.
// `choice`, modulo kFailableCalls, selects the function.
inline constexpr uint64_t kFailableCalls = 19;
void FailDriverCalls(ClientPool& clients, uint64_t choice);

}  // namespace berth::test

#endif  // BERTH_TESTS_RELIABILITY_FAKE_GPUS_H_
