// Loads checkpoints onto the cpu back end. bench/checkpoint/peers.py compares
// Berth with other loaders.

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "absl/strings/str_format.h"
#include "bench/checkpoint/model_file.h"
#include "bench/experiment.h"
#include "bench/fresh_memory.h"
#include "bench/measure.h"
#include "bench/team.h"
#include "core/host_limits.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

using internal::kMiB;

absl::StatusOr<Service> StartForLoading() {
  return Service::Start({.devices = "cpu=8GiB"});
}

// The seconds that `team` takes to read all of `file`'s tensors into `to`.
absl::StatusOr<double> TimePread(const ModelFile& file, ThreadTeam& team,
                                 std::byte* to) {
  constexpr size_t kReadBytes = 4 * kMiB;
  const size_t bytes = file.shape().bytes();
  std::atomic<size_t> next = 0;
  return team.Time([&](size_t /*thread*/) {
    for (size_t at = 0; (at = next.fetch_add(kReadBytes)) < bytes;)
      BERTH_RETURN_IF_ERROR(
          file.Read(at, {to + at, std::min(kReadBytes, bytes - at)}));
    return absl::OkStatus();
  });
}

absl::Status LoadBesidePread(const Settings& settings, const RowSink& report) {
  BERTH_ASSIGN_OR_RETURN(const ModelFile file,
                         ModelFile::Write(ModelFile::LargeShape(settings)));
  BERTH_ASSIGN_OR_RETURN(const Service service, StartForLoading());
  ThreadTeam team(internal::UsableCores());
  const auto pread_into = [&](bool huge_pages) {
    return [&, huge_pages]() -> absl::StatusOr<double> {
      BERTH_ASSIGN_OR_RETURN(const auto memory,
                             FreshMemory(file.shape().bytes(), huge_pages));
      return TimePread(file, team, memory.get());
    };
  };
  BERTH_ASSIGN_OR_RETURN(
      const std::vector<double> seconds,
      AlternatingMedians(settings,
                         {[&] { return file.TimeLoad(service, kHostAccess); },
                          pread_into(false), pread_into(true)}));
  const double gigabytes = Divide(file.shape().bytes(), kGiga);
  report.Add(
      {.name = "checkpoint/load",
       .unit = "GB/s",
       .berth = gigabytes / seconds[0],
       .peer = {"pread threads", gigabytes / std::min(seconds[1], seconds[2])},
       .target = AtLeast(0.9),
       .note =
           absl::StrFormat("pread into small pages %.3g, into huge pages %.3g",
                           gigabytes / seconds[1], gigabytes / seconds[2])});
  return absl::OkStatus();
}

// Reads all of the file's one tensor, and then copies out its last columns.
absl::StatusOr<double> TimeReadAndSlice(const ModelFile& file, ThreadTeam& team,
                                        size_t threads, size_t width) {
  const auto [tensors, rows, columns] = file.shape();
  BERTH_ASSIGN_OR_RETURN(const auto whole, FreshMemory(rows * columns, true));
  BERTH_ASSIGN_OR_RETURN(const auto slice, FreshMemory(rows * width, true));
  BERTH_ASSIGN_OR_RETURN(const double reading,
                         TimePread(file, team, whole.get()));
  BERTH_ASSIGN_OR_RETURN(const double slicing, team.Time([&](size_t thread) {
    for (size_t row = rows * thread / threads;
         row < rows * (thread + 1) / threads; ++row)
      std::memcpy(slice.get() + row * width,
                  whole.get() + (row + 1) * columns - width, width);
    return absl::OkStatus();
  }));
  return reading + slicing;
}

absl::Status LoadColumnShard(const Settings& settings, const RowSink& report) {
  constexpr int kShards = 8;
  BERTH_ASSIGN_OR_RETURN(const Service service, StartForLoading());
  const size_t threads = internal::UsableCores();
  ThreadTeam team(threads);
  // GPT-2's embedding, and a matrix with a 70-billion-parameter Llama's rows.
  for (const ModelFile::Shape shape :
       {ModelFile::Shape{1, settings.Scale<size_t>(50'257, 100), 768 * 4},
        ModelFile::Shape{1, settings.Scale<size_t>(8192, 20), 8192 * 2}}) {
    BERTH_ASSIGN_OR_RETURN(const ModelFile file, ModelFile::Write(shape));
    BERTH_ASSIGN_OR_RETURN(
        const std::vector<double> seconds,
        AlternatingMedians(
            settings,
            {[&] { return file.TimeLoad(service, kHostAccess, kShards); },
             [&] {
               return TimeReadAndSlice(file, team, threads,
                                       shape.columns / kShards);
             }}));
    report.Add({.name = absl::StrFormat("checkpoint/column-shard %d B rows",
                                        shape.columns),
                .unit = "ms",
                .berth = seconds[0] / kMilli,
                .peer = {"read all and slice", seconds[1] / kMilli},
                .target = AtMost(1)});
  }
  return absl::OkStatus();
}

// The experiment's process is new, so its peak is that of this one load.
absl::Status MeasureHostMemory(const Settings& settings,
                               const RowSink& report) {
  ModelFile::Shape shape = ModelFile::LargeShape(settings);
  shape.tensors *= 4;
  BERTH_ASSIGN_OR_RETURN(const ModelFile file, ModelFile::Write(shape));
  BERTH_ASSIGN_OR_RETURN(const Service service, StartForLoading());
  BERTH_RETURN_IF_ERROR(file.TimeLoad(service, kHostAccess).status());
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  report.Add(
      {.name = "checkpoint/host-memory",
       .unit = "MiB",
       .berth = Divide(usage.ru_maxrss, 1024) - Divide(shape.bytes(), kMiB),
       .target = AtMost(256),
       .note = "the whole process's peak, less a model of " +
               internal::FormatSize(shape.bytes())});
  return absl::OkStatus();
}

absl::Status LoadManyTensors(const Settings& settings, const RowSink& report) {
  const size_t few = settings.Scale<size_t>(10'000, 50);
  BERTH_ASSIGN_OR_RETURN(const ModelFile small,
                         ModelFile::Write({few, 1, 1000}));
  BERTH_ASSIGN_OR_RETURN(const ModelFile large,
                         ModelFile::Write({10 * few, 1, 1000}));
  BERTH_ASSIGN_OR_RETURN(const Service service, StartForLoading());
  BERTH_ASSIGN_OR_RETURN(
      const std::vector<double> seconds,
      AlternatingMedians(
          settings, {[&] { return large.TimeLoad(service, kHostAccess); },
                     [&] { return small.TimeLoad(service, kHostAccess); }}));
  report.Add({.name = "checkpoint/many-tensors",
              .unit = "ms",
              .berth = seconds[0] / kMilli,
              .peer = {"a tenth as many", seconds[1] / kMilli},
              .target = AtMost(12)});
  return absl::OkStatus();
}

}  // namespace

std::vector<Experiment> CheckpointExperiments() {
  constexpr absl::Duration kBudget = absl::Minutes(3);
  return {{"checkpoint/load", kBudget, LoadBesidePread},
          {"checkpoint/column-shard", kBudget, LoadColumnShard},
          {"checkpoint/host-memory", kBudget, MeasureHostMemory},
          {"checkpoint/many-tensors", kBudget, LoadManyTensors}};
}

}  // namespace berth::bench
