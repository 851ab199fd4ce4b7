// 32 clients and a run of troubles, for long enough to show a slow leak.
//
// A fault is final, so the time is cut into eras, each with a new service on a
// reset fake driver. A second service, on the cpu, lasts through all of them.
//
// Usage: soak [--seconds=600] [--flat]
//
// With --flat it also fails if the process has grown, which takes minutes to
// tell from warming up.

#include <iostream>
#include <random>
#include <span>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "reliability/client_pool.h"
#include "reliability/fake_gpus.h"
#include "reliability/footprint.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

constexpr int kEras = 5;
constexpr int kGpuClients = 24;
constexpr int kCpuClients = 8;

// Under load, streams and subscriptions come and go with their threads, and
// exported buffers with their descriptors.
constexpr Footprint kSlackUnderLoad = {16 * kMiB, 4 * kMiB, 8, 8};
// At rest only malloc's own caches vary.
constexpr Footprint kSlackAtRest = {16 * kMiB, 512 * kKiB, 0, 0};

struct Flags {
  int seconds = 600;
  bool flat = false;
};
Flags flags;

struct Era {
  // Medians of the second and the last quarter of the samples.
  Footprint early;
  Footprint late;
  // Afterwards, with only the cpu service left and its caches empty.
  Footprint at_rest;
};

// Samples the process after each trouble.
std::vector<Footprint> MakeTrouble(const Service& service, ClientPool& clients,
                                   absl::Time until, uint64_t seed) {
  constexpr size_t kFewestSamples = 4;
  std::mt19937_64 random(seed);
  std::vector<Footprint> samples;
  while (absl::Now() < until || samples.size() < kFewestSamples) {
    const auto gpu = static_cast<int>(random() % kFakeGpus);
    // A stall takes far longer than the others.
    if (samples.size() % 32 == 0) {
      Stall(service, clients, gpu);
    } else if (samples.size() % 4 == 1) {
      Squeeze(clients, gpu);
    } else {
      Hiccup(clients, random());
    }
    samples.push_back(Footprint::Measure());
  }
  return samples;
}

std::vector<Footprint> RunGpusToTheirEnd(absl::Time until, uint64_t seed) {
  ResetFakeGpus({.seed = seed});
  Service service = Must(Service::Start(FakeGpuOptions()));
  ClientPool clients(service, kGpuClients, seed);
  std::vector<Footprint> samples = MakeTrouble(service, clients, until, seed);
  Fault(service, clients, static_cast<int>(seed % kFakeGpus));
  clients.Allow(Code::kFailedPrecondition);
  EXPECT_OK(service.Shutdown(absl::Now() + kLongWait));
  clients.Stop();
  std::cout << "  gpu replies: " << clients.DescribeReplies() << '\n';
  return samples;
}

Era RunEra(const Service& cpu, absl::Time until, uint64_t seed) {
  ClientPool clients(cpu, kCpuClients, seed);
  const std::vector<Footprint> samples = RunGpusToTheirEnd(until, seed);
  clients.Stop();
  std::cout << "  cpu replies: " << clients.DescribeReplies() << '\n';
  EXPECT_EQ(Leaks(), fake_cuda::Usage{});
  ExpectSettles(cpu);

  for (int i = 0; i < cpu.device_count(); ++i)
    EXPECT_OK(cpu.device(i).EmptyCache().Get());
  EXPECT_OK(cpu.EmptyHostCache().Get());
  // This waits for the driver's threads to end.
  ResetFakeGpus({});
  const size_t quarter = samples.size() / 4;
  return {Footprint::Median(std::span(samples).subspan(quarter, quarter)),
          Footprint::Median(std::span(samples).last(quarter)),
          Footprint::Measure()};
}

TEST(Soak, KeepsItsPromisesAndItsSize) {
  const Service cpu = Must(Service::Start(CrowdedOptions("cpu=2x32MiB")));
  const absl::Time start = absl::Now();
  std::vector<Era> eras;
  for (int i = 1; i <= kEras; ++i) {
    std::cout << "era " << i << " of " << kEras << '\n';
    const Era era =
        RunEra(cpu, start + absl::Seconds(flags.seconds) * i / kEras, i);
    std::cout << "  early:   " << era.early << "\n  late:    " << era.late
              << "\n  at rest: " << era.at_rest << std::endl;
    eras.push_back(era);
  }
  if (!flags.flat) return;

  // The first era is for warming up.
  const Era& first = eras[1];
  const Era& last = eras.back();
  EXPECT_TRUE(IsFlat(first.at_rest, last.at_rest, kSlackAtRest));
  EXPECT_TRUE(IsFlat(first.late, last.late, kSlackUnderLoad));
  for (const Era& era : std::span(eras).subspan(1))
    EXPECT_TRUE(IsFlat(era.early, era.late, kSlackUnderLoad)) << era.late;
}

bool ReadFlag(absl::string_view word) {
  if (word == "--flat") {
    flags.flat = true;
    return true;
  }
  return absl::ConsumePrefix(&word, "--seconds=") &&
         absl::SimpleAtoi(word, &flags.seconds) && flags.seconds > 0;
}

}  // namespace
}  // namespace berth::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  for (const char* word : std::span(argv, argc).subspan(1)) {
    if (berth::test::ReadFlag(word)) continue;
    std::cerr << "usage: soak [--seconds=600] [--flat]\n";
    return 2;
  }
  return RUN_ALL_TESTS();
}
