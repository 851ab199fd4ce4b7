// How the heap scales, and how tightly it packs real traces.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "bench/experiment.h"
#include "bench/instruction_count.h"
#include "bench/measure.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "workload/model_pool.h"
#include "workload/schedule.h"
#include "workload/split_mix.h"
#include "workload/traces/read_trace.h"

namespace berth::bench {
namespace {

using internal::Lease;
using internal::Pool;
using std::filesystem::path;

// Instructions for one free and allocation, in a heap fragmented by replacing
// its `live` buffers at random.
absl::StatusOr<double> InstructionsPerPair(size_t live, size_t pairs) {
  BERTH_ASSIGN_OR_RETURN(Pool pool,
                         workload::CreateModelPool(80 * internal::kGiB));
  uint64_t draws = 0;
  const auto draw = [&] { return workload::SplitMix(1, draws++); };
  const auto allocate = [&] {
    std::optional<Lease> lease =
        workload::AllocateNow(pool, 1 + draw() % (64 * internal::kKiB));
    BERTH_CHECK(lease);
    return *std::move(lease);
  };
  std::vector<Lease> leases(live);
  std::generate(leases.begin(), leases.end(), allocate);
  const auto replace = [&](size_t count) {
    for (size_t i = 0; i < count; ++i) {
      Lease& lease = leases[draw() % live];
      pool.Free(std::move(lease));
      lease = allocate();
    }
  };
  replace(2 * live);
  BERTH_ASSIGN_OR_RETURN(const uint64_t instructions,
                         CountInstructions([&] { replace(pairs); }));
  return Divide(instructions, pairs);
}

absl::Status Instructions(const Settings& settings, const RowSink& report) {
  const size_t pairs = settings.Scale(200, 2);
  const size_t many = settings.Scale(1'000'000, 4000);
  const std::string name = absl::StrFormat("heap/instructions %d live", many);
  const absl::StatusOr<double> among_few = InstructionsPerPair(1000, pairs);
  if (absl::IsUnavailable(among_few.status())) {
    report.Skip(name, among_few.status().ToString());
    return absl::OkStatus();
  }
  BERTH_RETURN_IF_ERROR(among_few.status());
  BERTH_ASSIGN_OR_RETURN(const double among_many,
                         InstructionsPerPair(many, pairs));
  report.Add({.name = name,
              .unit = "a pair",
              .berth = among_many,
              .peer = {"1000 live", *among_few},
              .target = AtMost(2)});
  return absl::OkStatus();
}

// Tracks the address ranges of live buffers, to detect an overlap.
class Occupancy {
 public:
  absl::Status Add(const Lease& lease) {
    if (lease.requested_bytes == 0) return absl::OkStatus();
    const auto start = reinterpret_cast<uintptr_t>(lease.data);
    const auto next = starts_by_end_.upper_bound(start);
    if (next != starts_by_end_.end() && next->second < EndOf(lease)) {
      return absl::DataLossError("two live buffers overlap");
    }
    starts_by_end_.emplace(EndOf(lease), start);
    return absl::OkStatus();
  }
  void Remove(const Lease& lease) { starts_by_end_.erase(EndOf(lease)); }

 private:
  static uintptr_t EndOf(const Lease& lease) {
    return reinterpret_cast<uintptr_t>(lease.data) + lease.requested_bytes;
  }

  std::map<uintptr_t, uintptr_t> starts_by_end_;
};

// The pool's statistics after `trace`, with `slack_percent` over its peak
// demand.
absl::StatusOr<MemoryStats> ReplayOnPool(const workload::Trace& trace,
                                         uint64_t slack_percent) {
  BERTH_ASSIGN_OR_RETURN(
      Pool pool, workload::CreateModelPool(workload::PeakDemand(trace) *
                                           (100 + slack_percent) / 100));
  std::vector<std::optional<Lease>> leases(trace.requests.size());
  Occupancy occupancy;
  for (const workload::TraceEvent& event : workload::Schedule(trace)) {
    std::optional<Lease>& lease = leases[event.request];
    const uint64_t bytes = trace.requests[event.request].bytes;
    if (event.kind == workload::TraceEvent::Kind::kArrival) {
      lease = workload::AllocateNow(pool, bytes);
      if (!lease) pool.Refuse({.bytes = bytes}).IgnoreError();
      if (lease) BERTH_RETURN_IF_ERROR(occupancy.Add(*lease));
    } else if (lease) {
      occupancy.Remove(*lease);
      pool.Free(*std::move(lease));
    }
  }
  return pool.stats();
}

// Trace files that are treated alike.
struct TraceFamily {
  std::string name;
  std::string extension;
  uint64_t size_factor;
  // The target: at most this ratio of bytes mapped to bytes requested.
  double most_mapped;
};

absl::Status Pack(const TraceFamily& family, const path& file,
                  const std::string& name, const RowSink& report) {
  BERTH_ASSIGN_OR_RETURN(workload::Trace trace, workload::ReadTraceFile(file));
  for (workload::TraceRequest& request : trace.requests) {
    request.bytes *= family.size_factor;
  }
  BERTH_ASSIGN_OR_RETURN(const MemoryStats tight, ReplayOnPool(trace, 5));
  report.Add({.name = name + " +5%",
              .unit = "refused",
              .berth = tight.refusals,
              .target = AtMost(0)});
  BERTH_ASSIGN_OR_RETURN(const MemoryStats roomy, ReplayOnPool(trace, 10));
  // A refused request maps nothing, so it does not count as requested either.
  report.Add({.name = name + " +10%",
              .unit = "GiB mapped",
              .berth = Divide(roomy.reserved_bytes.accumulated, internal::kGiB),
              .peer = {"requested", Divide(roomy.requested_bytes.accumulated,
                                           internal::kGiB)},
              .target = AtMost(family.most_mapped),
              .note = roomy.refusals == 0 ? ""
                                          : absl::StrFormat("%d were refused",
                                                            roomy.refusals)});
  return absl::OkStatus();
}

// `root` is empty if `flag` was not given.
absl::Status PackAll(const TraceFamily& family, const char* flag,
                     const path& root, const path& subfolder,
                     const RowSink& report) {
  if (root.empty()) {
    report.Skip(family.name, absl::StrFormat("it needs %s DIR", flag));
    return absl::OkStatus();
  }
  const path folder = root / subfolder;
  std::vector<path> files;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (entry.path().extension() == family.extension) files.push_back(entry);
  }
  if (files.empty()) {
    report.Skip(family.name, absl::StrFormat("there is no *%s in %s",
                                             family.extension, folder.c_str()));
  }
  std::sort(files.begin(), files.end());
  for (const path& file : files) {
    const std::string name = family.name + " " + file.stem().string();
    report.Check(name, Pack(family, file, name, report));
  }
  return absl::OkStatus();
}

absl::Status Minimalloc(const Settings& settings, const RowSink& report) {
  return PackAll({"heap/minimalloc", ".csv", 4096, 0.5}, "--traces",
                 settings.traces, "minimalloc", report);
}

absl::Status Mooncake(const Settings& settings, const RowSink& report) {
  return PackAll({"heap/mooncake", ".jsonl", 1, 0.05}, "--traces",
                 settings.traces, "mooncake", report);
}

absl::Status Models(const Settings& settings, const RowSink& report) {
  return PackAll({"heap/model", ".csv", 1, 0.5}, "--model-traces",
                 settings.model_traces, "", report);
}

}  // namespace

std::vector<Experiment> HeapExperiments() {
  constexpr absl::Duration kBudget = absl::Seconds(60);
  return {
      {"heap/instructions", 2 * kBudget, Instructions},
      {"heap/minimalloc", kBudget, Minimalloc},
      {"heap/mooncake", kBudget, Mooncake},
      {"heap/model", kBudget, Models},
  };
}

}  // namespace berth::bench
