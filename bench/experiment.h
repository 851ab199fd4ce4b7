// An experiment measures a few rows of the results, in a process of its own.

#ifndef BERTH_BENCH_EXPERIMENT_H_
#define BERTH_BENCH_EXPERIMENT_H_

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "bench/row.h"
#include "bench/settings.h"

namespace berth::bench {

// Receives each row from an experiment, as soon as it is measured.
class RowSink {
 public:
  explicit RowSink(std::function<void(const Row&)> add)
      : add_(std::move(add)) {}

  void Add(const Row& row) const { add_(row); }
  void Skip(const std::string& name, const std::string& why) const {
    Add({.name = name, .note = why});
  }
  // Adds a failed row if `status` is an error, so that the experiment can go
  // on.
  void Check(const std::string& name, const absl::Status& status) const {
    if (status.ok()) return;
    Add({.name = name, .note = status.ToString(), .failed = true});
  }

 private:
  std::function<void(const Row&)> add_;
};

struct Experiment {
  // The prefix of the name of each of the experiment's rows.
  std::string name;
  // The experiment is killed after this. Several times its usual duration.
  absl::Duration budget;
  std::function<absl::Status(const Settings&, const RowSink&)> run;
};

using ExperimentGroup = std::vector<Experiment> (*)();
// The groups that this program runs, in order.
std::vector<ExperimentGroup> ExperimentGroups();

// On the cpu back end.
std::vector<Experiment> CpuExperiments();
// On the cuda back end, over a driver whose calls cost nothing.
std::vector<Experiment> HostCostExperiments();
// On the cpu back end, with few and with many requests queued.
std::vector<Experiment> OrderingExperiments();
// On the cpu back end, from files in the page cache.
std::vector<Experiment> CheckpointExperiments();
// On the cpu back end, with more spillable buffers than fit.
std::vector<Experiment> SpillExperiments();
// On the heap's bookkeeping alone. They count, not time, so machines agree.
std::vector<Experiment> HeapExperiments();
// On placement alone, with devices that have no memory.
std::vector<Experiment> PlacementExperiments();
// On the opencl back end, beside direct calls to the same driver.
std::vector<Experiment> OpenClExperiments();
std::vector<Experiment> GpuExperiments();

// The GPU's name and its driver's version, or NotFound. It loads the driver.
absl::StatusOr<std::string> DescribeGpu(int ordinal);

// The device name that the fake driver reports.
inline constexpr char kFakeGpuName[] = "Fake GPU";

}  // namespace berth::bench

#endif  // BERTH_BENCH_EXPERIMENT_H_
