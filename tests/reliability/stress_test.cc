// Many threads on one service. Meant for ThreadSanitizer, but what the clients
// check holds in any build.

#include <iostream>

#include "absl/time/clock.h"
#include "reliability/client_pool.h"
#include "support/service_test.h"
#ifdef BERTH_HAS_FAKE_CUDA
#include "reliability/fake_gpus.h"
#endif

namespace berth::test {
namespace {

constexpr int kClients = 12;
constexpr uint64_t kActions = 2000;
// How many services each shutdown test starts and stops under load.
constexpr uint64_t kShutdowns = 8;

// Shuts down from three threads at once, while the clients keep sending.
void RaceToShutDown(Service& service, ClientPool& clients) {
  clients.Allow(Code::kFailedPrecondition);
  OnThreads(3, [&](int thread) {
    if (thread == 0) return service.Shutdown();
    if (thread == 1) {
      EXPECT_OK(service.Shutdown(absl::Now() + kLongWait));
      return;
    }
    EXPECT_THAT(service.Shutdown(absl::Now()),
                testing::AnyOf(IsOk(), StatusIs(Code::kDeadlineExceeded)));
  });
  clients.AwaitActions(100);
  clients.Stop();
  EXPECT_GT(clients.replies(Code::kFailedPrecondition), 0);
}

TEST(StressTest, ManyClientsOnTheCpuLeakNothing) {
  const Service service =
      Must(Service::Start(TightLimitOptions("cpu=3x32MiB")));
  ClientPool clients(service, kClients, /*seed=*/1);
  clients.AwaitActions(kActions);
  clients.Stop();
  ExpectSettles(service);
  EXPECT_GT(clients.replies(Code::kOk), kActions);
  std::cout << clients.DescribeReplies() << '\n';
}

TEST(StressTest, ShutdownAmidManyCpuClientsAnswersEveryRequest) {
  for (uint64_t seed = 0; seed < kShutdowns; ++seed) {
    Service service = Must(Service::Start(TightLimitOptions("cpu=2x32MiB")));
    ClientPool clients(service, kClients, seed);
    clients.AwaitActions(100);
    RaceToShutDown(service, clients);
  }
}

#ifdef BERTH_HAS_FAKE_CUDA

TEST(StressTest, ManyClientsOnFailingGpusLeakNothing) {
  ResetFakeGpus({});
  {
    Service service = Must(Service::Start(FakeGpuOptions()));
    ClientPool clients(service, kClients, /*seed=*/1);
    clients.AwaitActions(kActions / 2);
    for (int gpu = 0; gpu < kFakeGpus; ++gpu) {
      Stall(service, clients, gpu);
      TakeAllMemory(clients, gpu);
    }
    for (uint64_t choice = 0; choice < kFailableCalls; ++choice)
      FailDriverCalls(clients, choice);
    clients.Stop();
    ExpectSettles(service);
    EXPECT_OK(service.Shutdown(absl::Now() + kLongWait));
    EXPECT_GT(clients.replies(Code::kOk), kActions);
    std::cout << clients.DescribeReplies() << '\n';
  }
  EXPECT_EQ(Leaks(), fake_cuda::Usage{});
}

TEST(StressTest, ShutdownAmidManyClientsAndAGpuFaultLeaksNothing) {
  for (uint64_t seed = 0; seed < kShutdowns; ++seed) {
    ResetFakeGpus({.seed = seed});
    {
      Service service = Must(Service::Start(FakeGpuOptions()));
      ClientPool clients(service, kClients, seed);
      clients.AwaitActions(100);
      if (seed % 2 == 0)
        Fault(service, clients, static_cast<int>(seed / 2 % kFakeGpus));
      RaceToShutDown(service, clients);
    }
    EXPECT_EQ(Leaks(), fake_cuda::Usage{}) << "seed " << seed;
  }
}

#endif  // BERTH_HAS_FAKE_CUDA

}  // namespace
}  // namespace berth::test
