// Two GPUs of the fake driver, and the troubles that can befall them.

#ifndef BERTH_TESTS_RELIABILITY_FAKE_GPUS_H_
#define BERTH_TESTS_RELIABILITY_FAKE_GPUS_H_

#include <cstdint>

#include "berth/berth.h"
#include "fake_cuda/fake_cuda.h"
#include "reliability/client_pool.h"

namespace berth::test {

inline constexpr int kFakeGpus = 2;
inline constexpr uint64_t kFakeGpuBytes = uint64_t{128} << 20;

// Resets the driver, with the GPUs above. No service may be using it.
void ResetFakeGpus(fake_cuda::Config config);

// For a crowd on them. A stall is noticed soon.
Options FakeGpuOptions();

// What the driver has not had back from services that are gone.
fake_cuda::Usage Leaks();

// Each of these lets the crowd go on for a while before it returns.
//
// Pauses a GPU, and then lets it recover.
void Stall(const Service& service, ClientPool& clients, int gpu);
// Fails a GPU for good.
void Fault(const Service& service, ClientPool& clients, int gpu);
// Has another process take all of a GPU's memory for a time.
void Squeeze(ClientPool& clients, int gpu);
// Fails a few calls, none of them fatally. Each of this many choices in a row
// is another kind of call.
inline constexpr uint64_t kHiccups = 19;
void Hiccup(ClientPool& clients, uint64_t choice);

}  // namespace berth::test

#endif  // BERTH_TESTS_RELIABILITY_FAKE_GPUS_H_
