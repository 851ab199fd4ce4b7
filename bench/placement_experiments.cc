// The speed of placement's decisions, and of the simulator.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <deque>
#include <memory>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "bench/experiment.h"
#include "bench/measure.h"
#include "core/size.h"
#include "placement/placer.h"
#include "workload/generate.h"
#include "workload/simulator.h"
#include "workload/split_mix.h"
#include "workload/traces/read_trace.h"

namespace berth::bench {
namespace {

using internal::PlacementClaim;
using internal::Placer;

constexpr int kPlacerDevices = 8;
constexpr uint64_t kPlacerDeviceBytes = 24 * internal::kGiB;
constexpr char kDefaultPolicy[] = "balanced";

// A Placer in a steady state: each request that is placed is replaced by a new
// one, so the number of waiters stays constant.
class SteadyStatePlacer {
 public:
  explicit SteadyStatePlacer(std::unique_ptr<Policy> policy)
      : placer_({.topologies =
                     std::vector<internal::DeviceTopology>(kPlacerDevices),
                 .policy = std::move(policy)}) {
    for (int i = 0; i < kPlacerDevices; ++i) Publish(i);
  }

  // Keeps the devices about half full, so that the policy scores all of them.
  void RunWithRoom(uint64_t requests) {
    constexpr size_t kLive = 96;
    PlacementClaim claim;
    for (uint64_t i = 0; i < requests; ++i) {
      if (live_.size() == kLive) FreeOldest();
      if (!Submit(claim)) placer_.Withdraw(claim);
    }
  }

  void AddWaiters(size_t count) {
    while (claims_.size() < count) SubmitUntilOneWaits(claims_.emplace_back());
  }

  // Returns how many were placed, which is at least `requests`.
  uint64_t RunWithWaiters(uint64_t requests) {
    const uint64_t before = placed_;
    std::vector<PlacementClaim*> served;
    while (placed_ - before < requests) {
      FreeOldest();
      while (PlacementClaim* claim = placer_.TakeServable()) {
        if (Place(*claim)) served.push_back(claim);
      }
      for (PlacementClaim* claim : served) SubmitUntilOneWaits(*claim);
      served.clear();
    }
    return placed_ - before;
  }

 private:
  struct Allocation {
    int device;
    uint64_t bytes;
  };

  void SubmitUntilOneWaits(PlacementClaim& claim) {
    while (Submit(claim)) {
    }
  }

  // Resets `claim` to a request for 64 MiB to 2 GiB. False if it has to wait.
  bool Submit(PlacementClaim& claim) {
    const uint64_t units = 1 + workload::SplitMix(1, draws_++) % 32;
    claim = blank_;
    claim.parts.push_back(units * 64 * internal::kMiB);
    claim.deadline = internal::kNever;
    claim.affinity_key = draws_ % 1000;
    return Place(claim);
  }

  bool Place(PlacementClaim& claim) {
    const uint64_t bytes = claim.parts.front();
    while (true) {
      const Placer::Decision decision = placer_.Place(claim, {});
      if (decision.kind == Placer::Decision::Kind::kWait) return false;
      BERTH_CHECK(decision.kind == Placer::Decision::Kind::kOffer);
      const Placer::Offer& offer = decision.offers.front();
      internal::LoadSnapshot& device = devices_[offer.device];
      device.arrived_bytes += offer.booked_bytes;
      if (bytes <= device.load.free_bytes) {
        device.load.free_bytes -= bytes;
        Publish(offer.device);
        live_.push_back({offer.device, bytes});
        ++placed_;
        return true;
      }
      placer_.NoteRefusal(claim, 0, offer.device,
                          absl::ResourceExhaustedError(""),
                          device.room_version);
    }
  }

  void FreeOldest() {
    BERTH_CHECK(!live_.empty());
    const auto [device, bytes] = live_.front();
    live_.pop_front();
    devices_[device].load.free_bytes += bytes;
    ++devices_[device].room_version;
    Publish(device);
  }

  void Publish(int device) { placer_.Update(device, devices_[device]); }

  // The devices are only byte counts, so nearly all the time is the Placer's.
  std::vector<internal::LoadSnapshot> devices_{
      kPlacerDevices, {{kPlacerDeviceBytes, kPlacerDeviceBytes}}};
  std::deque<PlacementClaim> claims_;
  // Resets a claim. Assigning a temporary instead draws a false g++ 12 warning.
  const PlacementClaim blank_ = {};
  Placer placer_;
  std::deque<Allocation> live_;
  uint64_t draws_ = 0;
  uint64_t placed_ = 0;
};

absl::StatusOr<std::unique_ptr<SteadyStatePlacer>> MakeSteadyStatePlacer(
    const char* name) {
  BERTH_ASSIGN_OR_RETURN(auto policy, MakePolicy(name));
  return std::make_unique<SteadyStatePlacer>(std::move(policy));
}

absl::Status DecisionRates(const Settings& settings, const RowSink& report) {
  const uint64_t requests = settings.Scale<uint64_t>(200'000, 1000);
  for (const char* policy :
       {kDefaultPolicy, "round-robin", "random", "two-choices", "best-fit",
        "least-fragmentation", "affinity"}) {
    BERTH_ASSIGN_OR_RETURN(const auto placer, MakeSteadyStatePlacer(policy));
    const auto trial = [&]() -> absl::StatusOr<double> {
      const Stopwatch watch;
      placer->RunWithRoom(requests);
      return Divide(requests, watch.seconds()) / kMega;
    };
    BERTH_ASSIGN_OR_RETURN(const double rate, Median(settings, trial));
    report.Add({.name = absl::StrCat("placement/decisions ", policy),
                .unit = "M/s",
                .berth = rate,
                .target = AtLeast(2),
                .note = "8 devices; two reports for each decision"});
  }
  return absl::OkStatus();
}

absl::StatusOr<double> NanosPerRequest(const Settings& settings,
                                       size_t waiters) {
  BERTH_ASSIGN_OR_RETURN(const auto placer,
                         MakeSteadyStatePlacer(kDefaultPolicy));
  placer->AddWaiters(waiters);
  return Median(settings, [&]() -> absl::StatusOr<double> {
    const Stopwatch watch;
    const uint64_t placed =
        placer->RunWithWaiters(settings.Scale<uint64_t>(100'000, 1000));
    return Divide(watch.seconds(), placed) / kNano;
  });
}

absl::Status WaitingCost(const Settings& settings, const RowSink& report) {
  const size_t few = settings.Scale<size_t>(1000, 10);
  const size_t many = 100 * few;
  BERTH_ASSIGN_OR_RETURN(const double base, NanosPerRequest(settings, few));
  BERTH_ASSIGN_OR_RETURN(const double cost, NanosPerRequest(settings, many));
  report.Add({.name = absl::StrCat("placement/waiting ", many),
              .unit = "ns",
              .berth = cost,
              .peer = {absl::StrCat(few, " waiting"), base},
              // The longer queue no longer fits in the processor's cache.
              .target = AtMost(1.5)});
  return absl::OkStatus();
}

absl::Status ReadAndSimulate(const std::string& text) {
  std::FILE* file = fdopen(memfd_create("trace", MFD_CLOEXEC), "w+");
  BERTH_CHECK(file != nullptr);
  BERTH_CHECK(pwrite(fileno(file), text.data(), text.size(), 0) ==
              std::ssize(text));
  const absl::StatusOr<workload::Trace> trace =
      workload::ReadTrace(file, "generated");
  std::fclose(file);
  BERTH_RETURN_IF_ERROR(trace.status());
  BERTH_ASSIGN_OR_RETURN(const auto policy, MakePolicy(kDefaultPolicy));
  // Tight enough that requests wait, and that some are rejected.
  const SimulateOptions options = {.devices = "cuda:0=8x72MiB",
                                   .wait = absl::Milliseconds(20)};
  return workload::RunSimulation(*trace, *policy, {options}).status();
}

absl::StatusOr<double> SecondsToSimulate(uint64_t requests) {
  std::ostringstream out;
  workload::GenerateTrace({.requests = requests}, out);
  std::string text = std::move(out).str();
  return Time([&text] { return ReadAndSimulate(text); });
}

absl::Status SimulationSpeed(const Settings& settings, const RowSink& report) {
  const auto name = [](uint64_t requests) {
    return absl::StrCat("placement/simulate ", requests);
  };
  const uint64_t requests = settings.Scale<uint64_t>(1'000'000, 1000);
  BERTH_ASSIGN_OR_RETURN(const double base, Median(settings, [requests] {
                           return SecondsToSimulate(requests);
                         }));
  report.Add({.name = name(requests),
              .unit = "s",
              .berth = base,
              .target = AtMost(10),
              .note = "with reading the trace"});
  BERTH_ASSIGN_OR_RETURN(const double tenfold, Median(settings, [requests] {
                           return SecondsToSimulate(10 * requests);
                         }));
  report.Add({.name = name(10 * requests),
              .unit = "s",
              .berth = tenfold,
              .peer = {"a tenth as many", base},
              .target = AtMost(12)});
  return absl::OkStatus();
}

}  // namespace

std::vector<Experiment> PlacementExperiments() {
  return {
      {"placement/decisions", absl::Seconds(60), DecisionRates},
      {"placement/waiting", absl::Seconds(60), WaitingCost},
      {"placement/simulate", absl::Seconds(300), SimulationSpeed},
  };
}

}  // namespace berth::bench
