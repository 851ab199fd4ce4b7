// Fails each driver call of a typical run in turn, from Start to Shutdown.

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "reliability/actions.h"
#include "reliability/fake_gpus.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

using fake_cuda::Usage;

struct Sweep {
  std::string name;
  // If set, the whole GPU faults. Otherwise only the one call fails.
  bool sticky = false;
  fake_cuda::Config driver = {.max_delay = {}};
};

void PrintTo(const Sweep& sweep, std::ostream* out) { *out << sweep.name; }

void RunTypically(const ReplyObserver& observer) {
  absl::StatusOr<Service> service =
      Service::Start({.devices = "cuda:0=32MiB,cuda:1=32MiB",
                      .max_pinned_bytes = 16 * kMiB,
                      .staging_threads = 1,
                      .stall_timeout = kLongWait});
  observer("Start", service.status());
  if (!service.ok()) return;
  CheckingClient client(*service, /*seed=*/1, observer);
  for (const Action& action : WorkActions()) client.Run(action);
  observer("Shutdown",
           service->Shutdown(absl::Now() + CheckingClient::kReplyTimeout));
}

// Whether `status` is acceptable after an injected failure: OK, an error that
// names the injected cause, or Unimplemented (the failure turned a capability
// off).
bool IsClean(const absl::Status& status, bool sticky) {
  if (status.ok() || status.code() == Code::kUnimplemented) return true;
  if (sticky) {
    return absl::IsDataLoss(status) &&
           absl::StrContains(status.message(), "ILLEGAL_ADDRESS");
  }
  return (absl::IsInternal(status) || absl::IsDataLoss(status)) &&
         absl::StrContains(status.message(), "OPERATING_SYSTEM");
}

// Subtracts from `leaks` the one object that the failed `call` would have
// freed.
Usage WithoutExpectedLeak(Usage leaks, std::string_view call) {
  const auto excuse_one = [](int& count) { count = std::max(count - 1, 0); };
  const auto excuse_memory = [&leaks] {
    constexpr uint64_t kLargestPage = 8 * kMiB;
    constexpr uint64_t kStagingSlab = 36 * kMiB;
    uint64_t& bytes =
        leaks.device_bytes > 0 ? leaks.device_bytes : leaks.host_bytes;
    if (bytes <= kLargestPage || bytes == kStagingSlab) bytes = 0;
  };
  if (call == "cuDevicePrimaryCtxRelease") {
    excuse_one(leaks.retained_contexts);
    // Berth's two modules are part of the context.
    leaks.modules = std::max(leaks.modules - 2, 0);
  }
  if (call == "cuStreamDestroy") excuse_one(leaks.streams);
  if (call == "cuEventDestroy") excuse_one(leaks.events);
  if (call == "cuMemHostUnregister") excuse_one(leaks.registrations);
  if (call == "cuGraphDestroy" || call == "cuGraphExecDestroy")
    excuse_one(leaks.graphs);
  // Addresses cannot be freed while a page is mapped there.
  if (call == "cuMemAddressFree" || call == "cuMemUnmap")
    excuse_one(leaks.reservations);
  if (call == "cuMemFree" || call == "cuMemFreeHost" ||
      call == "cuMemRelease" || call == "cuMemUnmap")
    excuse_memory();
  return leaks;
}

// Event polls and context switches are most of a run's calls, and much alike.
// So only a sample of them is failed, unless BERTH_SWEEP_ALL is set.
uint64_t StrideFor(std::string_view call, uint64_t count) {
  constexpr uint64_t kSamples = 16;
  const bool routine = call == "cuEventQuery" || call == "cuCtxPushCurrent" ||
                       call == "cuCtxPopCurrent" ||
                       call == "cuThreadExchangeStreamCaptureMode";
  return routine && std::getenv("BERTH_SWEEP_ALL") == nullptr
             ? 1 + count / kSamples
             : 1;
}

class SweepTest : public testing::TestWithParam<Sweep> {
 protected:
  static std::map<std::string, uint64_t> CountCalls() {
    ResetFakeGpus(GetParam().driver);
    RunTypically([](std::string_view action, const absl::Status& status) {
      const bool lacks_it =
          action == "ExportAndImport" && !GetParam().driver.virtual_memory;
      EXPECT_TRUE(status.ok() || (lacks_it && absl::IsUnimplemented(status)))
          << action << ": " << status;
    });
    EXPECT_EQ(Leaks(), Usage{});
    return fake_cuda::CallsByName();
  }

  // Fails the `n`th call to the driver function `call`. Counting per function
  // keeps the numbering stable however often Berth polls.
  void RunFailing(const std::string& call, uint64_t n) {
    SCOPED_TRACE(testing::Message() << call << " number " << n);
    const bool sticky = GetParam().sticky;
    ResetFakeGpus(GetParam().driver);
    if (sticky) {
      fake_cuda::FaultAtNthCall(n, call);
    } else {
      fake_cuda::FailNthCall(n, CUDA_ERROR_OPERATING_SYSTEM, call);
    }
    bool noticed = false;
    RunTypically([&](std::string_view action, const absl::Status& status) {
      EXPECT_TRUE(IsClean(status, sticky)) << action << ": " << status;
      noticed = noticed || !(status.ok() || absl::IsUnimplemented(status));
    });
    const std::string failed = fake_cuda::LastFailedCall();
    EXPECT_EQ(WithoutExpectedLeak(Leaks(), sticky ? "" : failed), Usage{});
    ++runs_;
    reached_ += failed.empty() ? 0 : 1;
    noticed_ += noticed ? 1 : 0;
  }

  int runs_ = 0;
  int reached_ = 0;
  int noticed_ = 0;
};

TEST_P(SweepTest, EveryFailureEndsInACleanStatusAndLeaksNothing) {
  const std::map<std::string, uint64_t> calls = CountCalls();
  ASSERT_FALSE(HasFailure());
  for (const auto& [call, count] : calls) {
    for (uint64_t n = 0; n < count; n += StrideFor(call, count))
      RunFailing(call, n);
  }
  EXPECT_GT(noticed_, 0);
  // Timing decides how often some calls are made.
  EXPECT_GT(reached_, runs_ / 2);
  std::cout << calls.size() << " kinds of call, " << runs_ << " runs, "
            << reached_ << " reached their call, " << noticed_
            << " gave a request an error\n";
}

// An old driver, with no virtual memory management and no cuMemcpyBatchAsync.
fake_cuda::Config Cuda12() {
  return {.version = 12000,
          .virtual_memory = false,
          .host_virtual_memory = false,
          .max_delay = {}};
}

INSTANTIATE_TEST_SUITE_P(
    Fake, SweepTest,
    testing::Values(Sweep{"Error"}, Sweep{"Fault", true},
                    Sweep{"ErrorOnOldDriver", false, Cuda12()},
                    Sweep{"FaultOnOldDriver", true, Cuda12()}));

}  // namespace
}  // namespace berth::test
