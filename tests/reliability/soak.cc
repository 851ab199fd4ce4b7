// Runs 32 clients under injected failures, for long enough to show a slow leak.
//
// A GPU fault is permanent, so the run is split into rounds, each with a new
// service on a reset fake driver. A second service, on the cpu back end, lasts
// through all rounds.
//
// Usage: soak [--seconds=600] [--flat]
//
// With --flat the test also fails if the process has grown. Telling growth from
// warm-up takes a run of minutes.

#include <iostream>
#include <random>
#include <span>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "reliability/client_pool.h"
#include "reliability/fake_gpus.h"
#include "reliability/process_usage.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

constexpr int kRounds = 5;
constexpr int kGpuClients = 24;
constexpr int kCpuClients = 8;

// Under load, streams and subscriptions come and go with their threads, and
// exported buffers with their descriptors.
constexpr ProcessUsage kSlackUnderLoad = {16 * kMiB, 4 * kMiB, 8, 8};
// At rest only malloc's own caches vary.
constexpr ProcessUsage kSlackAtRest = {16 * kMiB, 512 * kKiB, 0, 0};

struct Flags {
  int seconds = 600;
  bool flat = false;
};
Flags flags;

struct SoakRound {
  // Medians of the second and the last quarter of the samples.
  ProcessUsage early;
  ProcessUsage late;
  // After the round, with only the cpu service left and its caches empty.
  ProcessUsage at_rest;
};

// Injects failures until `until`, and samples the process's usage after each.
std::vector<ProcessUsage> InjectFailures(const Service& service,
                                         ClientPool& clients, absl::Time until,
                                         uint64_t seed) {
  constexpr size_t kFewestSamples = 4;
  std::mt19937_64 random(seed);
  std::vector<ProcessUsage> samples;
  while (absl::Now() < until || samples.size() < kFewestSamples) {
    const auto gpu = static_cast<int>(random() % kFakeGpus);
    // A stall takes far longer than the others.
    if (samples.size() % 32 == 0) {
      Stall(service, clients, gpu);
    } else if (samples.size() % 4 == 1) {
      TakeAllMemory(clients, gpu);
    } else {
      FailDriverCalls(clients, random());
    }
    samples.push_back(ProcessUsage::Measure());
  }
  return samples;
}

std::vector<ProcessUsage> RunGpusUntilFault(absl::Time until, uint64_t seed) {
  ResetFakeGpus({.seed = seed});
  Service service = Must(Service::Start(FakeGpuOptions()));
  ClientPool clients(service, kGpuClients, seed);
  std::vector<ProcessUsage> samples =
      InjectFailures(service, clients, until, seed);
  Fault(service, clients, static_cast<int>(seed % kFakeGpus));
  clients.Allow(Code::kFailedPrecondition);
  EXPECT_OK(service.Shutdown(absl::Now() + kLongWait));
  clients.Stop();
  std::cout << "  gpu replies: " << clients.DescribeReplies() << '\n';
  return samples;
}

SoakRound RunRound(const Service& cpu, absl::Time until, uint64_t seed) {
  ClientPool clients(cpu, kCpuClients, seed);
  const std::vector<ProcessUsage> samples = RunGpusUntilFault(until, seed);
  clients.Stop();
  std::cout << "  cpu replies: " << clients.DescribeReplies() << '\n';
  EXPECT_EQ(Leaks(), fake_cuda::Usage{});
  ExpectSettles(cpu);

  for (int i = 0; i < cpu.device_count(); ++i)
    EXPECT_OK(cpu.device(i).EmptyCache().Get());
  EXPECT_OK(cpu.EmptyHostCache().Get());
  // Resetting the fake driver waits for its threads to end.
  ResetFakeGpus({});
  const size_t quarter = samples.size() / 4;
  return {ProcessUsage::Median(std::span(samples).subspan(quarter, quarter)),
          ProcessUsage::Median(std::span(samples).last(quarter)),
          ProcessUsage::Measure()};
}

TEST(Soak, RepliesStayValidAndTheProcessDoesNotGrow) {
  const Service cpu = Must(Service::Start(TightLimitOptions("cpu=2x32MiB")));
  const absl::Time start = absl::Now();
  std::vector<SoakRound> rounds;
  for (int i = 1; i <= kRounds; ++i) {
    std::cout << "round " << i << " of " << kRounds << '\n';
    const SoakRound round =
        RunRound(cpu, start + absl::Seconds(flags.seconds) * i / kRounds, i);
    std::cout << "  early:   " << round.early << "\n  late:    " << round.late
              << "\n  at rest: " << round.at_rest << std::endl;
    rounds.push_back(round);
  }
  if (!flags.flat) return;

  // The first round is for warming up.
  const SoakRound& first = rounds[1];
  const SoakRound& last = rounds.back();
  EXPECT_TRUE(IsFlat(first.at_rest, last.at_rest, kSlackAtRest));
  EXPECT_TRUE(IsFlat(first.late, last.late, kSlackUnderLoad));
  for (const SoakRound& round : std::span(rounds).subspan(1))
    EXPECT_TRUE(IsFlat(round.early, round.late, kSlackUnderLoad)) << round.late;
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
