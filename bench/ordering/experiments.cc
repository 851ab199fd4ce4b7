// Whether the cost of a request depends on how many others are queued. Each
// scenario runs at a small and a large count, and a row's ratio is the cost at
// the large one over the cost at the small one.

#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "bench/experiment.h"
#include "bench/measure.h"
#include "bench/ordering/scenario.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

using Scenario = std::function<Costs(size_t count)>;
// The costs of each round.
using Rounds = std::vector<std::vector<Cost>>;

// The limit on a row's ratio. Quadratic work gives 10 or more, and cache misses
// on ten times the data explain some growth.
constexpr Target kNoGrowth = AtMost(2);

double MedianMicroseconds(const Rounds& rounds, size_t index) {
  std::vector<double> samples;
  for (const std::vector<Cost>& costs : rounds) {
    samples.push_back(costs[index].seconds);
  }
  return Quantile(std::move(samples), 0.5) / kMicro;
}

absl::Status CompareCounts(const std::string& name, const Scenario& scenario,
                           size_t few, size_t many, int rounds,
                           const RowSink& report) {
  Rounds with_few;
  Rounds with_many;
  for (int round = 0; round < rounds; ++round) {
    BERTH_ASSIGN_OR_RETURN(with_few.emplace_back(), scenario(few));
    BERTH_ASSIGN_OR_RETURN(with_many.emplace_back(), scenario(many));
  }
  for (size_t i = 0; i < with_many.back().size(); ++i) {
    const Cost& cost = with_many.back()[i];
    report.Add(
        {.name = absl::StrCat(name, " ", many, ", ", cost.what),
         .unit = "us",
         .berth = MedianMicroseconds(with_many, i),
         .peer = {absl::StrCat("with ", few), MedianMicroseconds(with_few, i)},
         .target = cost.constant ? kNoGrowth : Target(),
         .note = cost.note});
  }
  return absl::OkStatus();
}

Experiment AtTwoCounts(const std::string& what, size_t few, size_t many,
                       Scenario scenario) {
  const std::string name = "ordering/" + what;
  return {name, absl::Seconds(120),
          [=, scenario = std::move(scenario)](const Settings& settings,
                                              const RowSink& report) {
            return CompareCounts(name, scenario, settings.Scale(few, 4),
                                 settings.Scale(many, 40), settings.Scale(3, 1),
                                 report);
          }};
}

template <typename Variant>
Scenario With(Costs (*scenario)(size_t, Variant), Variant variant) {
  return [=](size_t count) { return scenario(count, variant); };
}

}  // namespace

std::vector<Experiment> OrderingExperiments() {
  return {
      AtTwoCounts("lists", 200, 2000, With(QueuedLists, ListStart::kAtOnce)),
      AtTwoCounts("held-lists", 200, 2000,
                  With(QueuedLists, ListStart::kAfterBusyStream)),
      AtTwoCounts("list-across-devices", 1000, 10'000, ListAcrossDevices),
      AtTwoCounts("busy-stream fills", 350, 3500,
                  With(BehindBusyStream, Backlog::kFills)),
      AtTwoCounts("busy-stream overlapping", 2200, 22'000,
                  With(BehindBusyStream, Backlog::kOverlappingCopies)),
      AtTwoCounts("busy-stream cancelled", 140'000, 1'400'000,
                  With(BehindBusyStream, Backlog::kCancelledCopies)),
      AtTwoCounts("urgent-read", 6000, 60'000, UrgentReadOfShuffledWrites),
      AtTwoCounts("migration fills", 350, 3500,
                  With(BehindMigration, Backlog::kFills)),
      AtTwoCounts("migration overlapping", 2200, 22'000,
                  With(BehindMigration, Backlog::kOverlappingCopies)),
      AtTwoCounts("stream-waiters copies", 3000, 30'000,
                  With(BesideStreamWaiters, StreamWaiter::kCopy)),
      AtTwoCounts("stream-waiters RecordUse", 3000, 30'000,
                  With(BesideStreamWaiters, StreamWaiter::kRecordUse)),
      AtTwoCounts("cancel copies", 6000, 60'000, CancelCopies),
      AtTwoCounts("cancel allocations", 6000, 60'000,
                  With(CancelAllocations, MemoryHolder::kApplication)),
      AtTwoCounts("cancel behind-copy allocations", 6000, 60'000,
                  With(CancelAllocations, MemoryHolder::kRunningCopy)),
      AtTwoCounts("snapshot", 100'000, 1'000'000, PlacementBesideSnapshot),
      AtTwoCounts("arena-streams", 8, 800, ArenaOnStreams),
  };
}

}  // namespace berth::bench
