// The C++ side of berth.simulate.

#include "berth/simulate.h"

#include <memory>
#include <string>
#include <vector>

#include "bindings/arguments.h"
#include "bindings/callback.h"
#include "bindings/module.h"
#include "bindings/policy.h"

namespace berth::python {
namespace {

using Rows = Annotated<"list[dict[str, typing.Any]]">;
using Makers = Annotated<
    "dict[str, collections.abc.Callable[[int], object] | "
    "None]">;

std::vector<absl::Duration> ToDurations(const char* what,
                                        const std::vector<double>& seconds) {
  std::vector<absl::Duration> times;
  times.reserve(seconds.size());
  for (const double one : seconds) times.push_back(ToDuration(what, one));
  return times;
}

nb::dict ToDict(const SweepRow& run) {
  const SimulateResult& result = run.result;
  nb::dict row;
  row["policy"] = run.policy;
  row["load_factor"] = run.options.load_factor;
  row["snapshot_delay"] = absl::ToDoubleSeconds(run.options.snapshot_delay);
  row["wait"] = absl::ToDoubleSeconds(run.options.wait);
  row["seed"] = run.seed;
  row["placed"] = result.placed;
  row["rejected"] = result.rejected;
  row["left_out"] = result.left_out;
  row["first_choice_refused"] = result.first_choice_refused;
  row["median_wait"] = absl::ToDoubleSeconds(result.median_wait);
  row["p99_wait"] = absl::ToDoubleSeconds(result.p99_wait);
  row["utilisation"] = result.utilisation;
  row["imbalance"] = result.imbalance;
  row["affinity_repeats"] = result.affinity_repeats;
  row["affinity_hits"] = result.affinity_hits;
  row["incomplete"] = result.incomplete;
  row["format"] = result.format;
  row["time_unit"] = result.time_unit;
  row["trace_span"] = absl::ToDoubleSeconds(result.trace_span);
  return row;
}

// `makers` maps each name to a function that makes the policy, or else to None.
Rows SweepFromPython(const std::filesystem::path& trace, const Makers& makers,
                     const SweepOptions& options) {
  // Those of the makers and of the latest policy, which may hold an exception.
  std::vector<std::shared_ptr<Callback>> callbacks(1);
  std::vector<SweepPolicy> policies;
  for (const auto [name, maker] : nb::cast<nb::dict>(makers)) {
    SweepPolicy& policy =
        policies.emplace_back(SweepPolicy{nb::cast<std::string>(name)});
    if (maker.is_none()) continue;
    policy.make = [&callbacks, callback = callbacks.emplace_back(Callback::Of(
                                   "a policy", maker))](uint64_t seed) {
      std::shared_ptr<Policy> made;
      callback->RunOrThrow([&](nb::handle make) {
        std::string no_name;
        callbacks.front() = ReadPolicy(make(seed), no_name, made);
      });
      return made;
    };
  }
  const absl::StatusOr<std::vector<SweepRow>> runs =
      WithoutGil([&] { return Sweep(trace, policies, options); });
  for (const std::shared_ptr<Callback>& callback : callbacks) {
    if (callback != nullptr) callback->Reraise();
  }
  ValueOrRaise(runs.status(), Subject::kFile);
  nb::list rows;
  for (const SweepRow& run : *runs) rows.append(ToDict(run));
  return Rows(rows);
}

}  // namespace

void BindSimulate(nb::module_& module) {
  using Path = std::optional<std::filesystem::path>;
  module.def(
      "sweep",
      [](const std::filesystem::path& trace, const Makers& makers,
         const std::string& devices, const std::vector<double>& load_factors,
         const std::vector<double>& delays, const std::vector<double>& waits,
         const std::vector<uint64_t>& seeds, const std::string& columns,
         const Path& report, const Path& timeline, const Path& decisions) {
        return SweepFromPython(
            trace, makers,
            {devices, load_factors, ToDurations("snapshot_delay", delays),
             ToDurations("wait", waits), seeds, columns, report.value_or(""),
             timeline.value_or(""), decisions.value_or("")});
      },
      "trace"_a, "makers"_a, "devices"_a, "load_factors"_a, "snapshot_delays"_a,
      "waits"_a, "seeds"_a, "columns"_a, "report"_a.none(), "timeline"_a.none(),
      "decisions"_a.none(), "The runs of berth.simulate.");
}

}  // namespace berth::python
