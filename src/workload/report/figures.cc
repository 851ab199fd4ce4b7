#include "workload/report/figures.h"

#include <chrono>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "core/size.h"
#include "workload/schedule.h"

namespace berth::workload {
namespace {

std::string Percent(double share) {
  return absl::StrFormat("%.1f%%", 100 * share);
}

Figure Count(const char* key, const char* heading, uint64_t count) {
  return {key, count, heading, absl::StrCat(count)};
}

Figure Share(const char* key, double share) {
  return {key, share, key, Percent(share)};
}

Figure Time(const char* key, const char* heading, Nanos time) {
  return {key, Seconds(time), heading, TimeText(time)};
}

std::string HitRate(const PlacementOutcome& outcome) {
  if (outcome.affinity_repeats == 0) return "-";
  return Percent(static_cast<double>(outcome.affinity_hits) /
                 static_cast<double>(outcome.affinity_repeats));
}

std::vector<std::pair<std::string, std::string>> Describe(
    const std::string& name, const Trace& trace, const SweepOptions& sweep) {
  const auto times = [](const std::vector<absl::Duration>& list) {
    return absl::StrJoin(list, ",", [](std::string* out, absl::Duration time) {
      *out += absl::FormatDuration(time);
    });
  };
  const uint64_t left_out = trace.left_out;
  const std::string aside =
      left_out == 0
          ? ""
          : absl::StrFormat("; %d rows with no GPU left out", left_out);
  return {
      {"trace", absl::StrFormat("%s (%s)", name, DescribeReading(trace))},
      {"requests",
       absl::StrFormat("%d, at most %s at once at load factor 1%s",
                       trace.requests.size(),
                       internal::FormatSize(PeakDemand(trace)), aside)},
      {"devices", sweep.devices},
      {"settings",
       absl::StrFormat("load factor %s, snapshot delay %s, wait %s, seed %s",
                       absl::StrJoin(sweep.load_factors, ","),
                       times(sweep.snapshot_delays), times(sweep.waits),
                       absl::StrJoin(sweep.seeds, ","))},
  };
}

}  // namespace

std::vector<Figure> BalanceFigures(const PlacementOutcome& outcome) {
  return {
      Share("utilisation", outcome.utilisation),
      Share("imbalance", outcome.imbalance),
      {"affinity_hits", outcome.affinity_hits, "affinity hits",
       HitRate(outcome)},
      {"affinity_repeats", outcome.affinity_repeats},
  };
}

std::vector<Figure> Figures(const Simulation& simulation) {
  std::vector<Figure> figures = {
      {"placed", simulation.placed},
      Count("rejected", "rejected", simulation.rejected),
      Count("first_choice_refused", "1st refused",
            simulation.first_choice_refused),
      Time("median_wait_seconds", "median wait", simulation.wait.median),
      Time("p99_wait_seconds", "p99 wait", simulation.wait.p99),
      {"peak_live_bytes", simulation.peak_live_bytes},
  };
  for (Figure& figure : BalanceFigures(simulation)) {
    figures.push_back(std::move(figure));
  }
  return figures;
}

std::vector<Figure> ClusterFigures(const ClusterReport::Run& run) {
  const ClusterSimulation& simulation = run.simulation;
  return {
      Count("placers", "placers", run.scenario.placers),
      {"placed", simulation.placed},
      Count("rejected", "rejected", simulation.rejected),
      Count("retried", "retried", simulation.retried),
      Count("retries", "retries", simulation.retries),
      Count("most_retries", "most", simulation.most_retries),
      Time("median_wait_seconds", "median wait", simulation.wait.median),
      Time("p99_wait_seconds", "p99 wait", simulation.wait.p99),
      {"peak_utilisation", simulation.peak_utilisation, "peak use",
       Percent(simulation.peak_utilisation)},
      {"reports", simulation.reports},
      {"seconds", Seconds(simulation.span)},
  };
}

std::vector<Figure> SettingFigures(const RunSettings& settings,
                                   const SweepOptions& sweep) {
  const auto if_varied = [](const auto& list, const char* heading) {
    return list.size() > 1 ? heading : nullptr;
  };
  const SimulateOptions& options = settings.options;
  return {
      {"load_factor", options.load_factor,
       if_varied(sweep.load_factors, "load factor"),
       absl::StrCat(options.load_factor)},
      {"snapshot_delay_seconds", absl::ToDoubleSeconds(options.snapshot_delay),
       if_varied(sweep.snapshot_delays, "snapshot delay"),
       absl::FormatDuration(options.snapshot_delay)},
      {"wait_seconds", absl::ToDoubleSeconds(options.wait),
       if_varied(sweep.waits, "wait"), absl::FormatDuration(options.wait)},
      Count("seed", if_varied(sweep.seeds, "seed"), settings.seed),
  };
}

double Magnitude(const Figure& figure) {
  return std::visit([](auto value) { return static_cast<double>(value); },
                    figure.value);
}

std::string DescribeReading(const Trace& trace) {
  return absl::StrFormat("%s format, times in %s, spanning %s%s", trace.format,
                         trace.time_unit, TimeText(trace.span()),
                         trace.incomplete ? ", incomplete" : "");
}

std::vector<std::pair<std::string, std::string>> Conditions(
    const SimulateReport& report) {
  return Describe(report.name, report.trace, report.sweep);
}

std::vector<std::pair<std::string, std::string>> Conditions(
    const ClusterReport& report) {
  const ClusterScenario& scenario = report.runs.front().scenario;
  auto conditions = Describe(report.name, report.trace, report.sweep);
  conditions.emplace_back(
      "cluster",
      absl::StrFormat("%d nodes with those devices, %s away", scenario.nodes,
                      absl::FormatDuration(scenario.latency)));
  return conditions;
}

double Seconds(Nanos time) {
  return std::chrono::duration<double>(time).count();
}

std::string TimeText(Nanos time) {
  struct Unit {
    const char* name;
    double seconds;
    double most;
  };
  const double seconds = Seconds(time);
  if (seconds == 0) return "0";
  for (const Unit unit :
       {Unit{"us", 1e-6, 999}, Unit{"ms", 1e-3, 999}, Unit{"s", 1, 120},
        Unit{"min", 60, 120}, Unit{"h", 3600, 72}}) {
    if (const double count = seconds / unit.seconds; count <= unit.most) {
      return absl::StrFormat("%.3g %s", count, unit.name);
    }
  }
  return absl::StrFormat("%.0f days", seconds / 86400);
}

}  // namespace berth::workload
