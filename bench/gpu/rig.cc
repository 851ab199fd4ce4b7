#include "bench/gpu/rig.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/gpu/direct_copies.h"
#include "bench/measure.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

Experiment OnGpu(const std::string& name, int budget_seconds,
                 std::function<absl::Status(const Rig&)> run) {
  return {
      "gpu/" + name, absl::Seconds(budget_seconds),
      [run = std::move(run)](const Settings& settings,
                             const RowSink& report) -> absl::Status {
        BERTH_ASSIGN_OR_RETURN(const DirectGpu gpu,
                               DirectGpu::Open(settings.gpu));
        BERTH_ASSIGN_OR_RETURN(
            const Service service,
            Service::Start({.devices = absl::StrCat("cuda:", settings.gpu)}));
        return run({settings, report, gpu, service});
      }};
}

}  // namespace

// Experiments with a target come first, in case time runs out.
std::vector<Experiment> GpuExperiments() {
  const auto copy_many = [](size_t kib, int budget_seconds) {
    return OnGpu(absl::StrFormat("copy-many %d KiB", kib), budget_seconds,
                 [kib](const Rig& rig) {
                   return ScatteredBlocks(rig, kib * internal::kKiB);
                 });
  };
  const auto urgent = [](Direction direction) {
    return OnGpu(
        absl::StrCat("urgent ", NameOf(direction)), 25,
        [=](const Rig& rig) { return UrgentBesideBulk(rig, direction); });
  };
  return {
      OnGpu("small-copies", 20, ManySmallCopies),
      copy_many(4, 20),
      copy_many(16, 20),
      copy_many(64, 45),
      copy_many(256, 80),
      OnGpu("pageable", 25, PageableBulk),
      OnGpu("pinned", 20, PinnedBulk),
      OnGpu("checkpoint", 45, LoadCheckpoint),
      OnGpu("spill/move", 60, SpillAndWake),
      OnGpu("spill/swap", 45, SwapWrittenModels),
      OnGpu("latency", 15, LoneCopyLatency),
      urgent(Direction::kUp),
      urgent(Direction::kDown),
      OnGpu("allocate", 20, AllocateByMessage),
      OnGpu("arena", 60, AllocateFromArena),
      OnGpu("host-pool", 30, PinBesideKernel),
      OnGpu("stalled", 20, CpuWhileStalled),
      OnGpu("price/idle-cpu", 20, CpuWhileIdle),
      OnGpu("price/wake", 15, WakeFromIdle),
      OnGpu("price/waiting", 15, WaitedSmallCopies),
      OnGpu("price/mapping", 20, FirstMapping),
      OnGpu("routes", 45, SweepRoutes),
  };
}

absl::StatusOr<std::string> DescribeGpu(int ordinal) {
  BERTH_ASSIGN_OR_RETURN(const DirectGpu gpu, DirectGpu::Open(ordinal));
  BERTH_ASSIGN_OR_RETURN(const size_t free_bytes, gpu.FreeBytes());
  const int version = gpu.driver().version;
  return absl::StrFormat("%s, %s free, driver for CUDA %d.%d", gpu.name(),
                         internal::FormatSize(free_bytes), version / 1000,
                         version % 1000 / 10);
}

absl::StatusOr<double> CopyRate(const Rig& rig,
                                std::initializer_list<const Copies*> all,
                                const std::function<absl::Status()>& copy) {
  BERTH_ASSIGN_OR_RETURN(
      const double seconds,
      CheckedMedian(rig.settings, all, [&] { return Time(copy); }));
  uint64_t bytes = 0;
  for (const Copies* copies : all) bytes += copies->shape().bytes();
  return Divide(bytes, seconds) / kGiga;
}

size_t LargeCopyBytes(const Settings& settings) {
  return settings.Scale(256, 2) * internal::kMiB;
}

absl::StatusOr<Peer> MeasureLink(const Rig& rig, Direction direction) {
  BERTH_ASSIGN_OR_RETURN(
      const DirectCopies copies,
      DirectCopies::Create(rig.gpu, {direction, LargeCopyBytes(rig.settings)}));
  BERTH_ASSIGN_OR_RETURN(const double rate, CopyRate(rig, {&copies}, [&] {
                           return copies.CopyByLoop(1);
                         }));
  return Peer{"the link", rate};
}

absl::Status KeepFaster(const std::string& name,
                        const absl::StatusOr<double>& rate, Peer& best,
                        std::string& note) {
  if (!note.empty()) note += "; ";
  if (absl::IsUnimplemented(rate.status())) {
    absl::StrAppend(&note, name, " is absent: ", rate.status().message());
    return absl::OkStatus();
  }
  BERTH_RETURN_IF_ERROR(rate.status());
  absl::StrAppendFormat(&note, "%s %.3g", name, *rate);
  if (*rate > best.figure.value_or(0)) best = {name, *rate};
  return absl::OkStatus();
}

}  // namespace berth::bench
