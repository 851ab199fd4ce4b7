// The cost of Berth's own machinery, on the cpu back end.

#include <cstddef>
#include <cstring>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/allocation.h"
#include "bench/berth_copies.h"
#include "bench/caf_peer.h"
#include "bench/experiment.h"
#include "bench/frozen_page.h"
#include "bench/heap_allocations.h"
#include "bench/measure.h"
#include "bench/waiting.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

using internal::FormatSize;
using internal::kKiB;
using internal::kMiB;

absl::StatusOr<Service> StartOnCpu() {
  return Service::Start({.devices = "cpu=8GiB"});
}

// Seconds for each block with a bare memcpy, which is a copy's least cost.
absl::StatusOr<double> MemcpySeconds(const Settings& settings,
                                     const Copies& copies) {
  return CheckedMedian(settings, {&copies}, [&] {
    const Stopwatch watch;
    for (size_t block = 0; block < copies.shape().blocks; ++block) {
      const internal::Piece piece = copies.piece(block);
      std::memcpy(piece.to, piece.from, piece.bytes);
    }
    return Divide(watch.seconds(), copies.shape().blocks);
  });
}

absl::Status SmallCopy(const Settings& settings, const RowSink& report) {
  BERTH_ASSIGN_OR_RETURN(const Service service, StartOnCpu());
  const Traffic traffic = {.in_flight = 256,
                           .passes = settings.Scale<size_t>(64, 1)};
  for (const size_t bytes : {size_t{64}, 4 * kKiB}) {
    BERTH_ASSIGN_OR_RETURN(
        const BerthCopies copies,
        BerthCopies::Create(service, {.block_bytes = bytes, .blocks = 1024},
                            kHostAccess));
    BERTH_ASSIGN_OR_RETURN(const Peer message, BareMessage(settings));
    const auto send = [&](size_t thread) {
      return copies.Send(traffic, thread);
    };
    BERTH_ASSIGN_OR_RETURN(const double seconds,
                           SecondsPerCopy(settings, copies, traffic, send));
    BERTH_ASSIGN_OR_RETURN(const double floor, MemcpySeconds(settings, copies));
    report.Add(
        {.name = "cpu/small-copy " + FormatSize(bytes),
         .unit = "ns",
         .berth = seconds / kNano,
         .peer = message,
         .target = AtMost(bytes == 64 ? 1.3 : 3),
         .note = absl::StrFormat("memcpy alone takes %.0f ns", floor / kNano)});
  }
  return absl::OkStatus();
}

absl::Status HeapAllocationsOnCpu(const Settings& settings,
                                  const RowSink& report) {
  BERTH_ASSIGN_OR_RETURN(const Service service, StartOnCpu());
  BERTH_ASSIGN_OR_RETURN(
      const BerthCopies copies,
      BerthCopies::Create(service, {.block_bytes = 64, .blocks = 1024},
                          kHostAccess));
  BERTH_RETURN_IF_ERROR(copies.ClearDestination());
  BERTH_ASSIGN_OR_RETURN(
      const Row row,
      HeapAllocationsRow("cpu/heap-allocations 64 B", settings, copies));
  report.Add(row);
  return row.berth ? copies.Check() : absl::OkStatus();
}

absl::Status CopyManyEntry(const Settings& settings, const RowSink& report) {
  BERTH_ASSIGN_OR_RETURN(const Service service, StartOnCpu());
  const size_t entries = settings.Scale(10'000, 500);
  BERTH_ASSIGN_OR_RETURN(
      const BerthCopies copies,
      BerthCopies::Create(service, {.block_bytes = 64, .blocks = entries},
                          kHostAccess));
  BERTH_ASSIGN_OR_RETURN(const Peer message, BareMessage(settings));
  for (const auto& way : {std::pair("AddBlocks", &BerthCopies::ListByBlocks),
                          std::pair("Add", &BerthCopies::ListByEntries)}) {
    std::vector<double> building;
    const Trial trial = [&]() -> absl::StatusOr<double> {
      const Stopwatch watch;
      CopyList list = (copies.*way.second)();
      building.push_back(watch.seconds());
      BERTH_RETURN_IF_ERROR(service.CopyMany(std::move(list)).Get());
      return watch.seconds();
    };
    BERTH_ASSIGN_OR_RETURN(const double seconds,
                           CheckedMedian(settings, {&copies}, trial));
    const std::string name = absl::StrCat("cpu/copy-many ", way.first);
    report.Add({.name = name,
                .unit = "ns",
                .berth = Divide(seconds, entries) / kNano,
                .peer = message,
                .target = AtMost(1.0 / 3)});
    report.Add({.name = name + ", list only",
                .unit = "ns",
                .berth = Divide(Quantile(building, 0.5), entries) / kNano,
                .peer = message});
  }
  return absl::OkStatus();
}

absl::Status Idle(const Settings& settings, const RowSink& report) {
  BERTH_ASSIGN_OR_RETURN(const double percent,
                         IdlePercent(settings, "cpu=8x1GiB", kHostAccess));
  report.Add({.name = "cpu/idle 8 devices",
              .unit = "% core",
              .berth = percent,
              .target = AtMost(0.1)});
  return absl::OkStatus();
}

absl::Status Stalled(const Settings& settings, const RowSink& report) {
  BERTH_ASSIGN_OR_RETURN(const Service service, StartOnCpu());
  // Too large for the device actor to copy inline, so the actor has to wait
  // too.
  constexpr size_t kBytes = 8 * kMiB;
  BERTH_ASSIGN_OR_RETURN(
      const BerthCopies copies,
      BerthCopies::Create(service, {.block_bytes = kBytes}, kHostAccess));
  std::optional<FrozenPage> frozen(copies.piece(0).from + kBytes / 2);
  Future<void> copy = copies.Copy(0);
  BERTH_ASSIGN_OR_RETURN(const double percent, StalledPercent(settings, copy));
  frozen.reset();
  BERTH_RETURN_IF_ERROR(copy.Get());
  BERTH_RETURN_IF_ERROR(copies.Check());
  report.Add({.name = "cpu/stalled",
              .unit = "% core",
              .berth = percent,
              .target = AtMost(5),
              .note = "a page of the source blocks whoever reads it"});
  return absl::OkStatus();
}

absl::Status AllocateRates(const Settings& settings, const RowSink& report) {
  BERTH_ASSIGN_OR_RETURN(const Service service, StartOnCpu());
  for (const bool placed : {false, true}) {
    BERTH_ASSIGN_OR_RETURN(const double rate,
                           MessageRate(settings, service, placed, kHostAccess));
    report.Add({.name = placed ? "cpu/allocate placed" : "cpu/allocate",
                .unit = "M/s",
                .berth = rate});
  }
  return absl::OkStatus();
}

absl::Status ArenaRates(const Settings& settings, const RowSink& report) {
  BERTH_ASSIGN_OR_RETURN(const Service service, StartOnCpu());
  for (const Churn& churn : ArenaChurns(settings)) {
    // On the cpu back end a stream is only a key, so any distinct address
    // works.
    std::vector<StreamView> streams(churn.threads);
    for (StreamView& stream : streams) {
      stream = reinterpret_cast<CUstream_st*>(&stream);
    }
    ArenaAllocator arena(service.device(0), streams);
    BERTH_ASSIGN_OR_RETURN(const double rate,
                           ChurnRate(settings, churn, arena, kHostAccess));
    report.Add(
        {.name = "cpu/arena " + churn.name(), .unit = "M/s", .berth = rate});
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Experiment> CpuExperiments() {
  constexpr absl::Duration kBudget = absl::Seconds(30);
  return {
      {"cpu/small-copy", kBudget, SmallCopy},
      {"cpu/heap-allocations", kBudget, HeapAllocationsOnCpu},
      {"cpu/copy-many", kBudget, CopyManyEntry},
      {"cpu/idle", kBudget, Idle},
      {"cpu/stalled", kBudget, Stalled},
      {"cpu/allocate", kBudget, AllocateRates},
      {"cpu/arena", kBudget, ArenaRates},
  };
}

}  // namespace berth::bench
