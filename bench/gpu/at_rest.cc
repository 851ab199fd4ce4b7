// What a service costs when it is not busy: CPU time, and the time to wake it.

#include <cstddef>
#include <future>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "bench/berth_copies.h"
#include "bench/gpu/direct_copies.h"
#include "bench/gpu/rig.h"
#include "bench/measure.h"
#include "bench/waiting.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

// Times `request`, in microseconds, after an idle pause. Destroying its result
// is not timed.
template <typename Request>
Trial AfterIdling(const Settings& settings, Request request) {
  return [=]() -> absl::StatusOr<double> {
    absl::SleepFor(absl::Milliseconds(settings.Scale(20, 1)));
    const Stopwatch watch;
    const auto result = request();
    const double seconds = watch.seconds();
    BERTH_RETURN_IF_ERROR(StatusOf(result));
    return seconds / kMicro;
  };
}

absl::Status WakeToAllocate(const Rig& rig) {
  constexpr size_t kBytes = 2 * internal::kMiB;
  const Settings& settings = rig.settings;
  const auto direct = [&] { return rig.gpu.AllocateDevice(kBytes); };
  const auto placed = [&] {
    return rig.service.Allocate<std::byte>(kBytes).Get();
  };
  BERTH_RETURN_IF_ERROR(placed().status());
  Row row = {
      .name = "gpu/price/wake allocate", .unit = "us", .peer = {"cuMemAlloc"}};
  BERTH_ASSIGN_OR_RETURN(row.peer.figure,
                         Median(settings, AfterIdling(settings, direct)));
  BERTH_ASSIGN_OR_RETURN(row.berth,
                         Median(settings, AfterIdling(settings, placed)));
  rig.report.Add(row);
  return absl::OkStatus();
}

absl::Status WakeToCopy(const Rig& rig) {
  const CopyShape shape = {.block_bytes = 4 * internal::kKiB};
  BERTH_ASSIGN_OR_RETURN(const DirectCopies direct,
                         DirectCopies::Create(rig.gpu, shape));
  BERTH_ASSIGN_OR_RETURN(const BerthCopies berth,
                         BerthCopies::Create(rig.service, shape, rig.gpu));
  const auto measure = [&](const Copies& copies, auto request) {
    return CheckedMedian(rig.settings, {&copies},
                         AfterIdling(rig.settings, request));
  };
  Row row = {
      .name = "gpu/price/wake copy", .unit = "us", .peer = {"copy and sync"}};
  BERTH_ASSIGN_OR_RETURN(row.peer.figure,
                         measure(direct, [&] { return direct.CopyByLoop(1); }));
  BERTH_ASSIGN_OR_RETURN(row.berth,
                         measure(berth, [&] { return berth.Copy(0).Get(); }));
  rig.report.Add(row);
  return absl::OkStatus();
}

// Blocks `stream` with a host function, until `release` is set or destroyed.
absl::Status BlockStream(const DirectGpu& gpu, CUstream stream,
                         std::promise<void>& release) {
  const CUhostFn block = [](void* future) {
    std::unique_ptr<std::future<void>>(static_cast<std::future<void>*>(future))
        ->wait();
  };
  return BERTH_CU(gpu, cuLaunchHostFunc, stream, block,
                  new std::future<void>(release.get_future()));
}

}  // namespace

absl::Status WakeFromIdle(const Rig& rig) {
  BERTH_RETURN_IF_ERROR(WakeToAllocate(rig));
  return WakeToCopy(rig);
}

absl::Status CpuWhileIdle(const Rig& rig) {
  const std::string devices =
      absl::StrCat("cuda:", rig.settings.gpu, "=8x64MiB");
  BERTH_ASSIGN_OR_RETURN(const double percent,
                         IdlePercent(rig.settings, devices, rig.gpu));
  rig.report.Add({.name = "gpu/price/idle-cpu 8 devices",
                  .unit = "% core",
                  .berth = percent,
                  .note = "the driver's own threads count too"});
  return absl::OkStatus();
}

absl::Status CpuWhileStalled(const Rig& rig) {
  BERTH_ASSIGN_OR_RETURN(
      const BerthCopies copies,
      BerthCopies::Create(rig.service, {.block_bytes = internal::kMiB},
                          rig.gpu));
  std::promise<void> release;
  BERTH_RETURN_IF_ERROR(BlockStream(rig.gpu, rig.gpu.stream(0), release));
  Future<void> copy = copies.Copy(0, {.after = rig.gpu.stream(0)});
  BERTH_ASSIGN_OR_RETURN(const double percent,
                         StalledPercent(rig.settings, copy));
  release.set_value();
  BERTH_RETURN_IF_ERROR(copy.Get());
  BERTH_RETURN_IF_ERROR(copies.Check());
  rig.report.Add({.name = "gpu/stalled",
                  .unit = "% core",
                  .berth = percent,
                  .target = AtMost(5),
                  .note = "a host function holds the copy's `after` stream"});
  return absl::OkStatus();
}

}  // namespace berth::bench
