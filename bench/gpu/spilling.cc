// Experiments on spilling models to the host, and bringing them back.

#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "bench/gpu/direct_copies.h"
#include "bench/gpu/rig.h"
#include "bench/measure.h"
#include "bench/spill/model.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

// Berth pins a new host copy in the background, in up to 0.6 s for each GiB.
void AwaitPinning(size_t bytes) {
  absl::SleepFor(absl::Seconds(Divide(bytes, internal::kGiB)));
}

// The usual way to swap two models that have both been written, with their
// pinned host memory ready: copy one out, free it, allocate, copy the other in.
absl::StatusOr<double> TimeSwapByHand(const Rig& rig, size_t bytes) {
  const DirectGpu& gpu = rig.gpu;
  BERTH_ASSIGN_OR_RETURN(Memory leaving, gpu.AllocatePinned(bytes));
  BERTH_ASSIGN_OR_RETURN(Memory arriving, gpu.AllocatePinned(bytes));
  BERTH_ASSIGN_OR_RETURN(Memory device, gpu.AllocateDevice(bytes));
  return Median(rig.settings, [&] {
    std::swap(leaving, arriving);
    return Time([&]() -> absl::Status {
      BERTH_RETURN_IF_ERROR(BERTH_CU(gpu, cuMemcpyDtoH, leaving.get(),
                                     DeviceAddress(device.get()), bytes));
      device = nullptr;
      BERTH_ASSIGN_OR_RETURN(device, gpu.AllocateDevice(bytes));
      return BERTH_CU(gpu, cuMemcpyHtoD, DeviceAddress(device.get()),
                      arriving.get(), bytes);
    });
  });
}

}  // namespace

absl::Status SpillAndWake(const Rig& rig) {
  const size_t bytes = rig.settings.Scale(4096, 4) * internal::kMiB;
  const double gigabytes = Divide(bytes, kGiga);
  BERTH_ASSIGN_OR_RETURN(
      const auto model, SpillableModel::Create(rig.service, rig.gpu, bytes, 1));
  // Only one spill of a buffer is its first, so this is a single run.
  BERTH_ASSIGN_OR_RETURN(const double first_spill, model.TimeSpill());
  AwaitPinning(bytes);
  {
    BERTH_ASSIGN_OR_RETURN(
        const DirectCopies pageable,
        DirectCopies::Create(rig.gpu,
                             {.direction = Direction::kDown,
                              .block_bytes = LargeCopyBytes(rig.settings),
                              .pageable = true}));
    BERTH_ASSIGN_OR_RETURN(const double direct, CopyRate(rig, {&pageable}, [&] {
                             return pageable.CopyBlocking();
                           }));
    rig.report.Add({.name = "gpu/spill/move out, the first time",
                    .unit = "GB/s",
                    .berth = gigabytes / first_spill,
                    .peer = {"pageable cuMemcpy", direct},
                    .target = AtLeast(2)});
  }

  BERTH_ASSIGN_OR_RETURN(const Peer link, MeasureLink(rig, Direction::kUp));
  BERTH_ASSIGN_OR_RETURN(const double wake,
                         Median(rig.settings, [&]() -> absl::StatusOr<double> {
                           BERTH_RETURN_IF_ERROR(model.TimeSpill().status());
                           return model.TimeWake();
                         }));
  rig.report.Add({.name = "gpu/spill/move in",
                  .unit = "GB/s",
                  .berth = gigabytes / wake,
                  .peer = link,
                  .target = AtLeast(0.85)});
  return absl::OkStatus();
}

absl::Status SwapWrittenModels(const Rig& rig) {
  const size_t bytes = rig.settings.Scale(2048, 4) * internal::kMiB;
  BERTH_ASSIGN_OR_RETURN(const double by_hand, TimeSwapByHand(rig, bytes));
  BERTH_ASSIGN_OR_RETURN(
      const Service service,
      Service::Start(
          {.devices = absl::StrCat("cuda:", rig.settings.gpu, "=", bytes)}));
  BERTH_ASSIGN_OR_RETURN(auto absent,
                         SpillableModel::Create(service, rig.gpu, bytes, 1));
  BERTH_ASSIGN_OR_RETURN(auto resident,
                         SpillableModel::Create(service, rig.gpu, bytes, 2));
  const Trial swap = [&] {
    std::swap(absent, resident);
    return resident.TimeWake(/*written=*/true);
  };
  // As in the baseline, both models have pinned host memory ready.
  AwaitPinning(bytes);
  BERTH_RETURN_IF_ERROR(swap().status());
  AwaitPinning(bytes);
  BERTH_ASSIGN_OR_RETURN(const double seconds, Median(rig.settings, swap));
  rig.report.Add({.name = "gpu/spill/swap",
                  .unit = "swaps/s",
                  .berth = 1 / seconds,
                  .peer = {"out, free, allocate, in", 1 / by_hand},
                  .target = AtLeast(1.5)});
  return absl::OkStatus();
}

}  // namespace berth::bench
