#include "workload/cluster_simulator.h"

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/numeric/int128.h"
#include "absl/strings/str_format.h"
#include "cluster/client/cluster_placer.h"
#include "core/status_macros.h"
#include "placement/policies/seeded_rng.h"
#include "workload/model_fleet.h"
#include "workload/simulator.h"

namespace berth::workload {
namespace {

using cluster::ReportedLoad;
using internal::Instant;
using Kind = cluster::ClusterPlacer::Decision::Kind;

// Caps placers times devices, as each pair takes some 250 bytes of host memory.
constexpr uint64_t kMaxEntries = uint64_t{1} << 23;

struct UnplacedClaim : cluster::PlacementClaim {
  size_t request = 0;
  uint64_t retries = 0;
  // Counts each part sent to a node against the queued claims it overtook.
  std::vector<internal::Charge> charges;
};

class ClusterSimulator {
 public:
  ClusterSimulator(const Trace& trace, const ClusterScenario& scenario,
                   const ModelFleet& node)
      : trace_(trace),
        options_(scenario.options),
        latency_(absl::ToChronoNanoseconds(scenario.latency)),
        per_node_(static_cast<int>(node.devices.size())),
        next_report_(scenario.nodes),
        is_reporting_(scenario.nodes) {
    std::vector<DeviceProperties> properties;
    std::vector<ReportedLoad> empty;
    for (int i = 0; i < per_node_; ++i) {
      const uint64_t bytes = node.devices[i].capacity_bytes();
      properties.push_back({.ordinal = node.topologies[i].gpu});
      empty.push_back({{.free_bytes = bytes, .total_bytes = bytes}});
    }
    for (uint64_t i = 0; i < scenario.nodes * per_node_; ++i) {
      loads_.push_back(empty[i % per_node_].load);
      capacity_ += static_cast<double>(loads_.back().total_bytes);
    }
    for (uint64_t i = 0; i < scenario.placers; ++i) {
      Client& client = clients_.emplace_back(
          *MakePolicy(scenario.policy, scenario.seed + i), loads_.size(),
          internal::HashPair(scenario.seed, i));
      for (int n = 0; std::cmp_less(n, scenario.nodes); ++n) {
        client.placer.AddNode(n, "", properties, empty);
      }
    }
  }

  absl::StatusOr<ClusterSimulation> Run() && {
    ScheduleArrival(0);
    while (!events_.empty()) {
      auto event = events_.extract(events_.begin());
      now_ = event.key();
      if (now_ == kEndOfTime) return TimeOverflowError();
      event.mapped()();
    }
    // The rejected include requests that were still waiting at the last event.
    result_.rejected = trace_.requests.size() - result_.placed;
    result_.wait = PercentilesOf(std::move(waits_));
    return result_;
  }

 private:
  struct Client {
    Client(std::shared_ptr<Policy> policy, size_t devices, uint64_t seed)
        : placer(std::move(policy), /*explain=*/false, seed), counts(devices) {}

    cluster::ClusterPlacer placer;
    // By device, running totals of the bytes that this client deducted from its
    // free-memory estimate, and freed, in messages that the node has received.
    std::vector<ReportedLoad> counts;
    Instant alarm = internal::kNever;
  };

  // Events with equal times run in the order in which they were scheduled.
  void RunAt(Nanos time, absl::AnyInvocable<void()> event) {
    events_.emplace(time, std::move(event));
  }
  Nanos after(Nanos delay) const { return CappedSum(now_, delay); }
  Nanos ArrivalOf(size_t request) const {
    return Scaled(trace_.requests[request].arrival, 1 / options_.load_factor);
  }

  void ScheduleArrival(size_t index) {
    if (index == trace_.requests.size()) return;
    RunAt(ArrivalOf(index), [this, index] {
      const TraceRequest& request = trace_.requests[index];
      UnplacedClaim& claim = pending_[index];
      claim.request = index;
      // Clamped so that sums of parts cannot overflow. No device is that large.
      claim.parts.assign(request.parts,
                         std::min(request.bytes, kWholeDevice - 1));
      claim.on_one_node = true;
      claim.affinity_key = request.affinity_key;
      claim.priority = request.priority;
      if (options_.wait > absl::ZeroDuration()) {
        claim.deadline =
            Instant(after(absl::ToChronoNanoseconds(options_.wait)));
      }
      Client& client = clients_[index % clients_.size()];
      Place(client, claim);
      ServeWaiters(client);
      ScheduleArrival(index + 1);
    });
  }

  void Place(Client& client, UnplacedClaim& claim) {
    cluster::ClusterPlacer::Decision decision =
        client.placer.Place(claim, Instant(now_));
    if (decision.kind == Kind::kRefuse) return Forget(claim);
    if (decision.kind == Kind::kWait) return;
    for (const int device : decision.devices) {
      claim.charges.push_back(
          decision.is_booked
              ? client.placer.Count(claim, claim.parts.front(), device)
              : internal::Charge());
    }
    RunAt(after(latency_),
          [this, &client, &claim, offer = std::move(decision)] {
            const bool granted = Allocate(client, claim, offer);
            RunAt(after(latency_), [this, &client, &claim, granted, offer] {
              granted ? OnGranted(client, claim, offer.devices)
                      : Retry(client, claim, offer.devices);
            });
          });
  }

  // Runs on the node, which refuses the request unless every part really fits.
  bool Allocate(Client& client, const UnplacedClaim& claim,
                const cluster::ClusterPlacer::Decision& offer) {
    const uint64_t bytes = claim.parts.front();
    const bool fits = std::ranges::all_of(offer.devices, [&](int device) {
      return loads_[device].free_bytes >= bytes;
    });
    for (const int device : offer.devices) {
      if (offer.is_booked) client.counts[device].booked_bytes += bytes;
      if (!fits) continue;
      loads_[device].free_bytes -= bytes;
      used_bytes_ += bytes;
    }
    result_.peak_utilisation = std::max(
        result_.peak_utilisation, static_cast<double>(used_bytes_) / capacity_);
    NoteChange(offer.devices.front() / per_node_);
    return fits;
  }

  void Retry(Client& client, UnplacedClaim& claim,
             const std::vector<int>& devices) {
    if (claim.retries++ == 0) ++result_.retried;
    claim.charges.clear();
    ++result_.retries;
    result_.most_retries = std::max(result_.most_retries, claim.retries);
    for (const int device : devices) {
      cluster::ClusterPlacer::NoteRefusal(
          claim,
          {device, claim.parts.front(), absl::ResourceExhaustedError("")});
    }
    Place(client, claim);
    ServeWaiters(client);
  }

  void OnGranted(Client& client, UnplacedClaim& claim,
                 const std::vector<int>& devices) {
    ++result_.placed;
    waits_.push_back(now_ - ArrivalOf(claim.request));
    const TraceRequest& request = trace_.requests[claim.request];
    for (size_t i = 0; i < devices.size(); ++i) {
      RunAt(after(request.duration),
            [this, &client, device = devices[i], &request,
             charge = std::move(claim.charges[i])]() mutable {
              charge.Refund();
              Free(client, device, request.bytes);
            });
    }
    Forget(claim);
  }

  void Free(Client& client, int device, uint64_t bytes) {
    RunAt(after(latency_), [this, &client, device, bytes] {
      loads_[device].free_bytes += bytes;
      used_bytes_ -= bytes;
      client.counts[device].freed_bytes += bytes;
      NoteChange(device / per_node_);
    });
    client.placer.Credit(device, bytes);
    ServeWaiters(client);
  }

  void Forget(const UnplacedClaim& claim) {
    pending_.erase(size_t{claim.request});
  }

  void ServeWaiters(Client& client) {
    const Instant now(now_);
    while (const auto* claim = client.placer.TakeExpired(now)) {
      Forget(static_cast<const UnplacedClaim&>(*claim));
    }
    while (auto* claim = client.placer.TakeServable(now)) {
      Place(client, static_cast<UnplacedClaim&>(*claim));
    }
    const Instant next = client.placer.next_alarm();
    if (next >= client.alarm) return;
    client.alarm = next;
    RunAt(next.time_since_epoch(), [this, &client, next] {
      if (client.alarm == next) client.alarm = internal::kNever;
      ServeWaiters(client);
    });
  }

  // Schedules a load report: at once, but at most one for each kReportPeriod.
  void NoteChange(int node) {
    if (is_reporting_[node]) return;
    is_reporting_[node] = true;
    RunAt(std::max(now_, next_report_[node]), [this, node] {
      is_reporting_[node] = false;
      next_report_[node] = after(cluster::kReportPeriod);
      SendReport(node);
    });
  }

  void SendReport(int node) {
    ++result_.reports;
    result_.span = now_;
    std::vector<ReportedLoad> readings;
    readings.reserve(clients_.size() * per_node_);
    for (const Client& client : clients_) {
      for (int i = node * per_node_; i < (node + 1) * per_node_; ++i) {
        readings.emplace_back(client.counts[i]).load = loads_[i];
      }
    }
    const Nanos delay = absl::ToChronoNanoseconds(options_.snapshot_delay);
    RunAt(after(CappedSum(latency_, delay)),
          [this, node, readings = std::move(readings)] {
            std::span<const ReportedLoad> rest = readings;
            for (Client& client : clients_) {
              client.placer.Update(node, rest.first(per_node_));
              rest = rest.subspan(per_node_);
              ServeWaiters(client);
            }
          });
  }

  const Trace& trace_;
  const SimulateOptions options_;
  const Nanos latency_;
  const int per_node_;

  // The true state of the nodes: `loads_` by device, the next two by node.
  std::vector<DeviceLoad> loads_;
  std::vector<Nanos> next_report_;
  std::vector<bool> is_reporting_;
  double capacity_ = 0;
  absl::uint128 used_bytes_ = 0;

  std::deque<Client> clients_;
  std::map<size_t, UnplacedClaim> pending_;
  std::multimap<Nanos, absl::AnyInvocable<void()>> events_;
  Nanos now_ = {};
  std::vector<Nanos> waits_;
  ClusterSimulation result_;
};

}  // namespace

absl::Status CheckScenario(const ClusterScenario& scenario) {
  BERTH_RETURN_IF_ERROR(CheckOptions(scenario.options));
  BERTH_RETURN_IF_ERROR(MakePolicy(scenario.policy).status());
  if (scenario.latency < absl::ZeroDuration() ||
      scenario.latency > absl::Hours(1) ||
      scenario.options.snapshot_delay > absl::Hours(1)) {
    return absl::InvalidArgumentError(
        "between nodes, the latency and the snapshot delay are at most an "
        "hour");
  }
  BERTH_ASSIGN_OR_RETURN(const ModelFleet node,
                         MakeModelFleet(scenario.options.devices));
  if (scenario.nodes == 0 || scenario.placers == 0 ||
      scenario.nodes > kMaxEntries / node.devices.size() / scenario.placers) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%d nodes of %d devices, times %d placers, must be from 1 to %d",
        scenario.nodes, node.devices.size(), scenario.placers, kMaxEntries));
  }
  return absl::OkStatus();
}

absl::StatusOr<ClusterSimulation> SimulateCluster(
    const Trace& trace, const ClusterScenario& scenario) {
  BERTH_RETURN_IF_ERROR(CheckScenario(scenario));
  BERTH_ASSIGN_OR_RETURN(const ModelFleet node,
                         MakeModelFleet(scenario.options.devices));
  return ClusterSimulator(trace, scenario, node).Run();
}

}  // namespace berth::workload
