#include "workload/simulator.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "core/errors.h"
#include "core/status_macros.h"
#include "placement/placer.h"
#include "workload/model_fleet.h"
#include "workload/snapshot_feed.h"

namespace berth::workload {
namespace {

using internal::Instant;
using internal::PlacementClaim;
using internal::Placer;

// Gives the loads that a policy sees a simulated `taken_at`. A device reports
// every change, so its last report still held at the time that has reached the
// placer.
class TimedPolicy final : public Policy {
 public:
  TimedPolicy(Policy& policy, std::function<Nanos()> time_of_loads)
      : policy_(policy), time_of_loads_(std::move(time_of_loads)) {}

  void Observe(const PlacementRequest& request) override {
    policy_.Observe(request);
  }
  double Score(const PlacementRequest& request,
               const Candidate& candidate) const override {
    return policy_.Score(request, candidate);
  }
  int Choose(const PlacementRequest& request,
             std::span<const Candidate> candidates) override {
    const absl::Time time = absl::FromUnixNanos(time_of_loads_().count());
    loads_.resize(candidates.size());
    timed_.resize(candidates.size());
    for (size_t i = 0; i < candidates.size(); ++i) {
      loads_[i] = *candidates[i].load;
      loads_[i].taken_at = time;
      timed_[i] = {candidates[i].device, &loads_[i]};
    }
    return policy_.Choose(request, timed_);
  }

 private:
  Policy& policy_;
  std::function<Nanos()> time_of_loads_;
  std::vector<DeviceLoad> loads_;
  std::vector<Candidate> timed_;
};

// A request that has been neither placed nor rejected.
struct SimulatedClaim : PlacementClaim {
  size_t request = 0;
  bool was_offered = false;
};

class Simulator {
 public:
  Simulator(const Trace& trace, Policy& policy, const Scenario& scenario,
            ModelFleet fleet)
      : trace_(trace),
        load_factor_(scenario.options.load_factor),
        wait_(absl::ToChronoNanoseconds(scenario.options.wait)),
        fleet_(std::move(fleet)),
        feed_(fleet_.devices,
              absl::ToChronoNanoseconds(scenario.options.snapshot_delay),
              scenario.polling ? std::optional(kPollPeriod) : std::nullopt),
        placer_({.topologies = fleet_.topologies,
                 .policy = std::make_shared<TimedPolicy>(
                     policy, [this] { return feed_.TimeOfLoads(now_); }),
                 .count_own_placements = !scenario.polling,
                 .explain_refusals = false}),
        counter_(trace, fleet_.Capacities(),
                 scenario.keep_timeline ? kTimelineSamples : 0),
        decisions_(scenario.keep_decisions ? trace.requests.size() : 0) {
    for (int device = 0; device < std::ssize(fleet_.devices); ++device) {
      placer_.Update(device, fleet_.devices[device].Measure());
    }
    for (const std::string& name : trace.tenants) {
      tenants_.push_back(name.empty() ? nullptr
                                      : std::make_shared<internal::Tenant>(
                                            name, std::nullopt));
    }
    waits_.reserve(trace.requests.size());
  }

  // Events with equal times are handled in the order of the branches below.
  absl::StatusOr<Simulation> Run() && {
    size_t next_request = 0;
    Nanos arrival = ArrivalOf(next_request);
    while (true) {
      const Nanos departure =
          live_.empty() ? kEndOfTime : std::get<Nanos>(live_.begin()->first);
      const Nanos deadline = placer_.next_deadline().time_since_epoch();
      now_ = std::min({feed_.next_poll(), departure, feed_.next_delivery(),
                       deadline, arrival});
      if (now_ == kEndOfTime) break;
      if (now_ == feed_.next_poll()) {
        feed_.Poll();
      } else if (now_ == departure) {
        Depart();
      } else if (now_ == feed_.next_delivery()) {
        feed_.Deliver(now_, placer_);
        BERTH_RETURN_IF_ERROR(ServeWaiters());
      } else if (now_ == deadline) {
        spare_.push_back(
            static_cast<SimulatedClaim*>(placer_.TakeExpired(instant())));
        BERTH_RETURN_IF_ERROR(ServeWaiters());
      } else {
        BERTH_RETURN_IF_ERROR(Place(Admit(next_request)));
        BERTH_RETURN_IF_ERROR(ServeWaiters());
        arrival = ArrivalOf(++next_request);
      }
    }
    if (next_request < trace_.requests.size() || !live_.empty()) {
      return TimeOverflowError();
    }
    return Simulation{std::move(counter_).Finish(), first_choice_refused_,
                      PercentilesOf(std::move(waits_)), std::move(decisions_)};
  }

 private:
  // A buffer's free time, request index and device.
  using Departure = std::tuple<Nanos, size_t, int>;

  struct Live {
    internal::Lease lease;
    internal::Charge charge;
  };

  Instant instant() const { return Instant(now_); }

  Nanos ArrivalOf(size_t request) const {
    if (request == trace_.requests.size()) return kEndOfTime;
    return Scaled(trace_.requests[request].arrival, 1 / load_factor_);
  }

  SimulatedClaim& Admit(size_t index) {
    if (spare_.empty()) spare_.push_back(&pending_.emplace_back());
    SimulatedClaim& claim = *spare_.back();
    spare_.pop_back();

    const TraceRequest& request = trace_.requests[index];
    claim = blank_;
    claim.request = index;
    claim.parts.assign(request.parts, request.bytes);
    claim.affinity_key = request.affinity_key;
    claim.priority = request.priority;
    claim.tenant = tenants_[request.tenant];
    if (wait_ > Nanos::zero()) claim.deadline = Instant(CappedSum(now_, wait_));
    return claim;
  }

  absl::Status ServeWaiters() {
    while (PlacementClaim* claim = placer_.TakeServable()) {
      BERTH_RETURN_IF_ERROR(Place(static_cast<SimulatedClaim&>(*claim)));
    }
    return absl::OkStatus();
  }

  // Offers the claim to devices until it is placed, queued or rejected.
  absl::Status Place(SimulatedClaim& claim) {
    Placer::Decision decision = placer_.Place(claim, instant());
    while (decision.kind == Placer::Decision::Kind::kOffer) {
      const bool is_first = !std::exchange(claim.was_offered, true);
      if (Offer(claim, decision)) break;
      if (is_first) ++first_choice_refused_;
      decision = placer_.Place(claim, instant());
    }
    if (decision.kind != Placer::Decision::Kind::kWait) {
      spare_.push_back(&claim);
    }
    if (!absl::IsInternal(decision.refusal)) return absl::OkStatus();
    return internal::Annotate(
        decision.refusal,
        absl::StrCat("line ", trace_.requests[claim.request].line));
  }

  // Allocates every part, or none. Returns whether every device had room.
  bool Offer(SimulatedClaim& claim, const Placer::Decision& decision) {
    const TraceRequest& request = trace_.requests[claim.request];
    absl::InlinedVector<int, 8> devices;
    std::vector<std::optional<internal::Lease>> leases;
    bool granted = true;
    for (const Placer::Offer& offer : decision.offers) {
      ModelDevice& device = fleet_.devices[offer.device];
      if (!leases.emplace_back(
              device.Allocate(request.bytes, offer.booked_bytes))) {
        placer_.NoteRefusal(claim, devices.size(), offer.device,
                            absl::ResourceExhaustedError(""),
                            device.room_version());
        granted = false;
      }
      devices.push_back(offer.device);
    }
    for (size_t i = 0; i < devices.size(); ++i) {
      if (granted) {
        live_.emplace(
            Departure(CappedSum(now_, request.duration), claim.request,
                      devices[i]),
            Live{*std::move(leases[i]),
                 {nullptr, request.bytes, decision.offers[i].counters}});
      } else if (leases[i]) {
        fleet_.devices[devices[i]].Undo(*std::move(leases[i]));
      }
    }
    if (granted) {
      counter_.Place(now_, claim.request, devices);
      waits_.push_back(now_ - ArrivalOf(claim.request));
      if (!decisions_.empty())
        decisions_[claim.request] = {{devices.begin(), devices.end()},
                                     waits_.back()};
    }
    for (const int device : devices) feed_.NoteChange(device, now_);
    return granted;
  }

  void Depart() {
    auto entry = live_.extract(live_.begin());
    const auto [time, request, device] = entry.key();
    fleet_.devices[device].Free(std::move(entry.mapped().lease));
    counter_.Free(time, request, device);
    feed_.NoteChange(device, time);
  }

  const Trace& trace_;
  const double load_factor_;
  const Nanos wait_;
  ModelFleet fleet_;
  SnapshotFeed feed_;
  // A deque, since the placer points to claims. `spare_` lists the unused ones.
  std::deque<SimulatedClaim> pending_;
  std::vector<SimulatedClaim*> spare_;
  // Assigned to reset a claim, as a temporary draws a false g++ 12 warning.
  const SimulatedClaim blank_ = {};
  Placer placer_;
  std::vector<std::shared_ptr<internal::Tenant>> tenants_;
  std::map<Departure, Live> live_;
  Nanos now_ = {};
  OutcomeCounter counter_;
  std::vector<RequestDecision> decisions_;
  std::vector<Nanos> waits_;
  uint64_t first_choice_refused_ = 0;
};

}  // namespace

absl::Status TimeOverflowError() {
  return absl::InvalidArgumentError(
      "with this load factor and wait, the trace runs past the limit of 292 "
      "years");
}

absl::Status CheckOptions(const SimulateOptions& options) {
  if (!std::isfinite(options.load_factor) || options.load_factor <= 0) {
    return absl::InvalidArgumentError(
        "the load factor must be a number above 0");
  }
  if (std::min(options.snapshot_delay, options.wait) < absl::ZeroDuration()) {
    return absl::InvalidArgumentError(
        "neither the snapshot delay nor the wait may be negative");
  }
  return absl::OkStatus();
}

absl::StatusOr<Simulation> RunSimulation(const Trace& trace, Policy& policy,
                                         const Scenario& scenario) {
  BERTH_RETURN_IF_ERROR(CheckOptions(scenario.options));
  BERTH_ASSIGN_OR_RETURN(ModelFleet fleet,
                         MakeModelFleet(scenario.options.devices));
  return Simulator(trace, policy, scenario, std::move(fleet)).Run();
}

absl::StatusOr<PolicySetup> MakePolicySetup(absl::string_view name,
                                            uint64_t seed) {
  const bool polling = name == "polling";
  absl::StatusOr<std::unique_ptr<Policy>> policy =
      MakePolicy(polling ? "least-loaded" : std::string{name}, seed);
  if (!policy.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(
        policy.status().message(), "; a simulation also has polling"));
  }
  return PolicySetup{*std::move(policy), polling};
}

}  // namespace berth::workload
