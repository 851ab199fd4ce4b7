// Allocating and freeing device memory.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "bench/allocation.h"
#include "bench/gpu/peer_allocators.h"
#include "bench/gpu/rig.h"
#include "bench/measure.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

using internal::kMiB;

absl::StatusOr<double> PeerRate(const Rig& rig, const Churn& churn,
                                const MaybeAllocator& allocator) {
  BERTH_RETURN_IF_ERROR(allocator.status());
  return ChurnRate(rig.settings, churn, **allocator, rig.gpu);
}

absl::StatusOr<double> ArenaRate(const Rig& rig, const Churn& churn) {
  std::vector<StreamView> streams(churn.threads);
  for (size_t i = 0; i < streams.size(); ++i) streams[i] = rig.gpu.stream(i);
  ArenaAllocator arena(rig.service.device(0), streams);
  return ChurnRate(rig.settings, churn, arena, rig.gpu);
}

absl::Status ReportArena(const Rig& rig, const std::string& name,
                         const Churn& churn) {
  Row row = {.name = name, .unit = "M/s", .target = AtLeast(10)};
  BERTH_ASSIGN_OR_RETURN(row.berth, ArenaRate(rig, churn));
  BERTH_RETURN_IF_ERROR(KeepFaster(
      "cuMemAllocAsync", PeerRate(rig, churn, MakeAsyncAllocator(rig.gpu)),
      row.peer, row.note));
  // RMM's pool gets about four times what the largest Churn keeps live.
  BERTH_ASSIGN_OR_RETURN(const size_t free_bytes, rig.gpu.FreeBytes());
  const size_t rmm_bytes = std::min(rig.settings.Scale(4096, 16) * kMiB,
                                    internal::RoundDown(free_bytes / 2, kMiB));
  BERTH_RETURN_IF_ERROR(KeepFaster(
      "RMM's pool", PeerRate(rig, churn, MakeRmmAllocator(rig.gpu, rmm_bytes)),
      row.peer, row.note));
  rig.report.Add(row);
  return absl::OkStatus();
}

}  // namespace

absl::Status AllocateByMessage(const Rig& rig) {
  Row row = {.name = "gpu/allocate", .unit = "M/s", .target = AtLeast(100)};
  for (const size_t live : {size_t{1}, kAllocationsInFlight}) {
    const Churn churn = {.live = live,
                         .pairs = rig.settings.Scale<size_t>(500, 32),
                         .sizes = LargeSizes(rig.settings)};
    BERTH_RETURN_IF_ERROR(KeepFaster(
        absl::StrCat("cuMemAlloc, ", live, " live"),
        PeerRate(rig, churn, MakePlainAllocator(rig.gpu)), row.peer, row.note));
  }
  for (const bool placed : {false, true}) {
    BERTH_ASSIGN_OR_RETURN(
        row.berth, MessageRate(rig.settings, rig.service, placed, rig.gpu));
    rig.report.Add(row);
    row.name += " placed";
    row.note.clear();
  }
  return absl::OkStatus();
}

absl::Status AllocateFromArena(const Rig& rig) {
  for (const Churn& churn : ArenaChurns(rig.settings)) {
    const std::string name = "gpu/arena " + churn.name();
    rig.report.Check(name, ReportArena(rig, name, churn));
  }
  return absl::OkStatus();
}

absl::Status FirstMapping(const Rig& rig) {
  BERTH_ASSIGN_OR_RETURN(const size_t free_bytes, rig.gpu.FreeBytes());
  const size_t bytes = std::min(rig.settings.Scale(8192, 16) * kMiB,
                                std::bit_floor(free_bytes / 2));
  const Device device = rig.service.device(0);
  const Trial direct = [&]() -> absl::StatusOr<double> {
    const Stopwatch watch;
    BERTH_ASSIGN_OR_RETURN(const Memory memory, rig.gpu.AllocateDevice(bytes));
    return watch.seconds() / kMilli;
  };
  const Trial mapped = [&]() -> absl::StatusOr<double> {
    BERTH_RETURN_IF_ERROR(device.EmptyCache().Get());
    const Stopwatch watch;
    BERTH_ASSIGN_OR_RETURN(const auto buffer,
                           device.Allocate<std::byte>(bytes).Get());
    const double seconds = watch.seconds();
    BERTH_RETURN_IF_ERROR(CheckBuffers({{buffer.data(), bytes}}, rig.gpu));
    return seconds / kMilli;
  };
  Row row = {.name = "gpu/price/mapping " + internal::FormatSize(bytes),
             .unit = "ms",
             .peer = {"cuMemAlloc"}};
  BERTH_ASSIGN_OR_RETURN(row.peer.figure, Median(rig.settings, direct));
  BERTH_ASSIGN_OR_RETURN(row.berth, Median(rig.settings, mapped));
  rig.report.Add(row);
  return absl::OkStatus();
}

}  // namespace berth::bench
