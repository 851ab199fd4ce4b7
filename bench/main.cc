// berth_bench: measures Berth against baselines, which the code calls peers.

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "bench/experiment.h"
#include "bench/isolate.h"
#include "bench/output.h"
#include "bench/settings.h"
#include "core/host_limits.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

bool NeedsGpu(const Experiment& experiment) {
  return experiment.name.starts_with("gpu/");
}

std::vector<Experiment> SelectExperiments(const Settings& settings) {
  std::vector<Experiment> selected;
  for (const ExperimentGroup group : ExperimentGroups()) {
    for (Experiment& experiment : group()) {
      if (!settings.Selects(experiment.name)) continue;
      selected.push_back(std::move(experiment));
    }
  }
  return selected;
}

std::string DescribeCpu() {
  std::ifstream info("/proc/cpuinfo");
  std::string model = "unknown";
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) model = line.substr(line.find(':') + 1);
  }
  return absl::StrFormat("%s, %d usable cores",
                         absl::StripAsciiWhitespace(model),
                         internal::UsableCores());
}

// Runs experiments one after another, and gathers their rows.
class Runner {
 public:
  explicit Runner(const Settings& settings)
      : settings_(settings), deadline_(absl::Now() + settings.time_limit) {}

  void FindGpu() {
    gpu_status_ = Isolate(
        std::min(absl::Seconds(60), settings_.time_limit),
        [&](const LineSink& send) -> absl::Status {
          BERTH_ASSIGN_OR_RETURN(const auto gpu, DescribeGpu(settings_.gpu));
          send(gpu);
          return absl::OkStatus();
        },
        [&](const std::string& gpu) { results_.gpu = gpu; });
    if (!gpu_status_.ok())
      results_.gpu = absl::StrCat("none: ", gpu_status_.message());
    // A machine may have no GPU, but a broken one is an error.
    if (!absl::IsNotFound(gpu_status_)) report_.Check("gpu", gpu_status_);
    results_.fake_driver = results_.gpu.starts_with(kFakeGpuName);
    absl::FPrintF(stderr, "GPU: %s%s\n", results_.gpu,
                  results_.fake_driver ? " *** NOT A REAL GPU ***" : "");
  }

  void Run(const Experiment& experiment) {
    smoke_test_ =
        settings_.quick || (NeedsGpu(experiment) && results_.fake_driver);
    if (NeedsGpu(experiment) && !gpu_status_.ok()) {
      return report_.Skip(experiment.name, "no GPU");
    }
    const absl::Time start = absl::Now();
    const absl::Duration budget =
        std::min(experiment.budget, deadline_ - start);
    if (budget <= absl::ZeroDuration()) {
      return report_.Skip(experiment.name, "past the time limit");
    }
    absl::FPrintF(stderr, "%s ...\n", experiment.name);
    const absl::Status status = Isolate(
        budget,
        [&](const LineSink& send) {
          return experiment.run(settings_, RowSink([&](const Row& row) {
                                  send(EncodeRow(row));
                                }));
        },
        [&](const std::string& line) { Add(DecodeRow(line)); });
    if (absl::IsDeadlineExceeded(status) && absl::Now() >= deadline_) {
      return report_.Skip(experiment.name, "cut short by the time limit");
    }
    report_.Check(experiment.name, status);
    absl::FPrintF(stderr, "  (%.1f s)\n",
                  absl::ToDoubleSeconds(absl::Now() - start));
  }

  const Results& results() const { return results_; }

 private:
  void Add(Row row) {
    row.smoke_test = smoke_test_;
    absl::FPrintF(stderr, "  %s\n", FormatProgress(row));
    results_.rows.push_back(std::move(row));
  }

  const Settings& settings_;
  const absl::Time deadline_;
  const RowSink report_{[this](const Row& row) { Add(row); }};
  Results results_ = {
      .cpu = DescribeCpu(), .gpu = "not used", .quick = settings_.quick};
  absl::Status gpu_status_;
  bool smoke_test_ = false;
};

int Benchmark(const Settings& settings,
              const std::vector<Experiment>& experiments) {
  Runner runner(settings);
  if (std::any_of(experiments.begin(), experiments.end(), NeedsGpu)) {
    runner.FindGpu();
  }
  for (const Experiment& experiment : experiments) runner.Run(experiment);

  const Results& results = runner.results();
  absl::FPrintF(settings.json ? stderr : stdout, "\n%s", FormatTable(results));
  if (settings.json) absl::PrintF("%s", FormatJson(results));
  const bool failed = std::any_of(results.rows.begin(), results.rows.end(),
                                  [](const Row& row) { return row.failed; });
  return failed ? kFailure : 0;
}

int Main(int argc, char** argv) {
  const absl::StatusOr<Settings> settings = ParseSettings(argc, argv);
  if (!settings.ok()) {
    absl::FPrintF(stderr, "berth_bench: %s\n", settings.status().message());
    return kBadUsage;
  }
  if (settings->help) {
    absl::PrintF("%s", Usage());
    return 0;
  }
  const std::vector<Experiment> experiments = SelectExperiments(*settings);
  if (experiments.empty()) {
    absl::FPrintF(stderr, "berth_bench: --filter: no match; see --list\n");
    return kBadUsage;
  }
  if (!settings->list) return Benchmark(*settings, experiments);
  for (const Experiment& experiment : experiments) {
    absl::PrintF("%s\n", experiment.name);
  }
  return 0;
}

}  // namespace
}  // namespace berth::bench

int main(int argc, char** argv) { return berth::bench::Main(argc, argv); }
