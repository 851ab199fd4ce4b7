// Spilling on the cpu back end. gpu/spilling.cc has the rows that need a GPU.

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/caf_peer.h"
#include "bench/experiment.h"
#include "bench/fresh_memory.h"
#include "bench/instruction_count.h"
#include "bench/measure.h"
#include "bench/spill/model.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "memory/spill/spill_table.h"

namespace berth::bench {
namespace {

size_t ModelBytes(const Settings& settings) {
  return settings.Scale(512, 4) * internal::kMiB;
}

absl::StatusOr<Service> StartWithDeviceOf(size_t bytes) {
  return Service::Start({.devices = absl::StrCat("cpu=", bytes)});
}

absl::StatusOr<SpillStats> SpillStatsOf(const Service& service) {
  BERTH_ASSIGN_OR_RETURN(const MemoryStats stats,
                         service.device(0).MemoryStats().Get());
  return stats.spill;
}

// A virtual machine is slow to fault in pages that have been free for a second
// or two, which is as long as creating a model takes. So Berth and its peer
// both call this just before they are timed.
absl::Status TouchAndFree(size_t bytes) {
  BERTH_ASSIGN_OR_RETURN(const auto memory, FreshMemory(bytes, true));
  std::memset(memory.get(), 1, bytes);
  return absl::OkStatus();
}

absl::Status WakeAndFirstSpill(const Settings& settings,
                               const RowSink& report) {
  const size_t bytes = ModelBytes(settings);
  BERTH_ASSIGN_OR_RETURN(const Service service, StartWithDeviceOf(bytes));
  BERTH_ASSIGN_OR_RETURN(const auto source, FreshMemory(bytes, true));
  std::memset(source.get(), 1, bytes);
  const auto copy_into = [&](bool huge_pages) {
    return [&, huge_pages]() -> absl::StatusOr<double> {
      BERTH_RETURN_IF_ERROR(TouchAndFree(bytes));
      BERTH_ASSIGN_OR_RETURN(const auto to, FreshMemory(bytes, huge_pages));
      const Stopwatch watch;
      std::memcpy(to.get(), source.get(), bytes);
      return watch.seconds();
    };
  };
  const auto spill_and_wake = [&](bool times_wake) {
    return [&, times_wake]() -> absl::StatusOr<double> {
      BERTH_ASSIGN_OR_RETURN(
          const auto model,
          SpillableModel::Create(service, kHostAccess, bytes, 1));
      BERTH_RETURN_IF_ERROR(TouchAndFree(bytes));
      BERTH_ASSIGN_OR_RETURN(const double spill, model.TimeSpill());
      BERTH_RETURN_IF_ERROR(TouchAndFree(bytes));
      BERTH_ASSIGN_OR_RETURN(const double wake, model.TimeWake());
      return times_wake ? wake : spill;
    };
  };
  BERTH_ASSIGN_OR_RETURN(
      const std::vector<double> seconds,
      AlternatingMedians(
          settings, {copy_into(false), copy_into(true), spill_and_wake(true),
                     spill_and_wake(false)}));
  const double gigabytes = Divide(bytes, kGiga);
  const Peer copy = {"memcpy into fresh memory",
                     gigabytes / std::min(seconds[0], seconds[1])};
  report.Add({.name = "spill/move in",
              .unit = "GB/s",
              .berth = gigabytes / seconds[2],
              .peer = copy,
              .target = AtLeast(0.85),
              .note = absl::StrFormat(
                  "into small pages %.3g, into huge pages %.3g",
                  gigabytes / seconds[0], gigabytes / seconds[1])});
  report.Add({.name = "spill/move out, the first time",
              .unit = "GB/s",
              .berth = gigabytes / seconds[3],
              .peer = copy});
  return absl::OkStatus();
}

absl::Status SwapModelsThatAreRead(const Settings& settings,
                                   const RowSink& report) {
  const size_t bytes = ModelBytes(settings);
  BERTH_ASSIGN_OR_RETURN(const Service service, StartWithDeviceOf(bytes));
  BERTH_ASSIGN_OR_RETURN(
      const auto first, SpillableModel::Create(service, kHostAccess, bytes, 1));
  BERTH_ASSIGN_OR_RETURN(
      const auto second,
      SpillableModel::Create(service, kHostAccess, bytes, 2));
  // Each model is copied out once, since it was written when it was created.
  BERTH_RETURN_IF_ERROR(first.TimeWake().status());
  BERTH_ASSIGN_OR_RETURN(const SpillStats before, SpillStatsOf(service));
  for (const SpillableModel* model : {&second, &first, &second, &first})
    BERTH_RETURN_IF_ERROR(model->TimeWake().status());
  BERTH_ASSIGN_OR_RETURN(const SpillStats after, SpillStatsOf(service));
  report.Add({.name = "spill/swap-read",
              .unit = "B out",
              .berth = after.copied_out_bytes - before.copied_out_bytes,
              .target = AtMost(0),
              .note = internal::FormatSize(after.copied_in_bytes -
                                           before.copied_in_bytes) +
                      " were copied in"});
  return absl::OkStatus();
}

absl::Status HoldResidentPages(const Settings& settings,
                               const RowSink& report) {
  const size_t bytes = ModelBytes(settings);
  BERTH_ASSIGN_OR_RETURN(const Service service, StartWithDeviceOf(bytes));
  BERTH_ASSIGN_OR_RETURN(
      const auto model, SpillableModel::Create(service, kHostAccess, bytes, 1));
  BERTH_ASSIGN_OR_RETURN(const Peer message, BareMessage(settings));
  const size_t calls = settings.Scale(100'000, 100);
  BERTH_ASSIGN_OR_RETURN(
      const double seconds, Median(settings, [&] {
        return Time([&] {
          absl::Status status;
          for (size_t i = 0; i < calls; ++i)
            status.Update(
                service.MakeResident({model.buffer()}, {}).Get().status());
          return status;
        });
      }));
  report.Add({.name = "spill/make-resident",
              .unit = "ns",
              .berth = Divide(seconds, calls) / kNano,
              .peer = message,
              .target = AtMost(2)});
  return absl::OkStatus();
}

// Allocates awkward sizes on a full device, and keeps them.
absl::Status MeasureExcess(const Settings& settings, const RowSink& report) {
  constexpr size_t kDeviceBytes = 64 * internal::kMiB;
  constexpr size_t kPageBytes = kDeviceBytes / 2048;
  BERTH_ASSIGN_OR_RETURN(const Service service,
                         StartWithDeviceOf(kDeviceBytes));
  BERTH_ASSIGN_OR_RETURN(
      const auto model,
      SpillableModel::Create(service, kHostAccess, kDeviceBytes, 1));
  std::vector<DeviceRef<std::byte>> kept;
  double worst = 0;
  for (size_t i = 1; i <= settings.Scale<size_t>(200, 5); ++i) {
    const size_t bytes = i * 7919 % 1000 * 256 + 256;
    BERTH_ASSIGN_OR_RETURN(const DeviceLoad before,
                           service.device(0).Stats().Get());
    BERTH_ASSIGN_OR_RETURN(kept.emplace_back(),
                           service.Allocate<std::byte>(bytes).Get());
    BERTH_ASSIGN_OR_RETURN(const DeviceLoad after,
                           service.device(0).Stats().Get());
    const uint64_t lacked = internal::SaturatingSub(bytes, before.free_bytes);
    worst = std::max(worst,
                     Divide(after.spilled_bytes - before.spilled_bytes - lacked,
                            kPageBytes));
  }
  report.Add(
      {.name = "spill/excess",
       .unit = "pages",
       .berth = worst,
       .target = AtMost(1),
       .note = "the most that was spilled beyond what a request lacked"});
  return absl::OkStatus();
}

// The instructions that the SpillTable takes to choose a victim, spill it and
// bring it back under a hold, among `count` resident buffers.
absl::StatusOr<double> InstructionsPerVictim(size_t count, size_t victims) {
  using internal::SpillTable;
  constexpr uint64_t kPageBytes = 2 * internal::kMiB;
  SpillTable table(/*devices=*/1, /*max_host_bytes=*/count * kPageBytes);
  std::deque<SpillTable::Buffer> buffers(count);
  for (size_t i = 0; i < count; ++i) {
    buffers[i].pages = {i * kPageBytes, (i + 1) * kPageBytes};
    buffers[i].page_bytes = kPageBytes;
    buffers[i].priority = static_cast<int>(i % 3);
    table.Add(buffers[i], /*resident=*/true);
  }
  SpillTable::Moves moves;
  const auto end_move = [&] {
    const SpillTable::Move move = moves.back();
    moves.clear();
    table.EndMove(move, /*succeeded=*/true, moves);
    return move.buffer;
  };
  const absl::StatusOr<uint64_t> instructions = CountInstructions([&] {
    for (size_t i = 0; i < victims; ++i) {
      table.StartEviction(0, kPageBytes, moves);
      SpillTable::Buffer& victim = *end_move();
      table.Hold(victim, victim.pages, SpillTable::Holder::kResidency, false,
                 1);
      table.StartMoveIn(victim, victim.pages, kPageBytes, moves);
      end_move();
      table.Hold(victim, victim.pages, SpillTable::Holder::kResidency, false,
                 -1);
    }
  });
  BERTH_RETURN_IF_ERROR(instructions.status());
  return Divide(*instructions, victims);
}

absl::Status ChooseVictims(const Settings& settings, const RowSink& report) {
  const size_t victims = settings.Scale(50, 1);
  const size_t many = settings.Scale(100'000, 4000);
  const std::string name = absl::StrFormat("spill/choose among %d", many);
  const absl::StatusOr<double> among_few = InstructionsPerVictim(1000, victims);
  if (absl::IsUnavailable(among_few.status())) {
    report.Skip(name, among_few.status().ToString());
    return absl::OkStatus();
  }
  BERTH_RETURN_IF_ERROR(among_few.status());
  BERTH_ASSIGN_OR_RETURN(const double among_many,
                         InstructionsPerVictim(many, victims));
  report.Add({.name = name,
              .unit = "a victim",
              .berth = among_many,
              .peer = {"1000 buffers", *among_few},
              .target = AtMost(2)});
  return absl::OkStatus();
}

}  // namespace

std::vector<Experiment> SpillExperiments() {
  return {{"spill/move", absl::Minutes(3), WakeAndFirstSpill},
          {"spill/swap-read", absl::Seconds(30), SwapModelsThatAreRead},
          {"spill/make-resident", absl::Seconds(30), HoldResidentPages},
          {"spill/excess", absl::Seconds(30), MeasureExcess},
          {"spill/choose", absl::Minutes(1), ChooseVictims}};
}

}  // namespace berth::bench
