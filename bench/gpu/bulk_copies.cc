// Experiments on large copies, and on lists of many blocks.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/berth_copies.h"
#include "bench/checkpoint/model_file.h"
#include "bench/gpu/direct_copies.h"
#include "bench/gpu/rig.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

// Measures each direction separately, so that an error fails only its own row.
template <typename Measure>
absl::Status EachWay(const Rig& rig, const std::string& prefix,
                     const Measure& measure) {
  for (const Direction direction : kBothDirections) {
    const std::string name = absl::StrCat(prefix, " ", NameOf(direction));
    rig.report.Check(name, measure(name, direction));
  }
  return absl::OkStatus();
}

// The GB/s of one Copy, or of one CopyMany including building its list.
absl::StatusOr<double> BerthRate(const Rig& rig, const CopyShape& shape) {
  BERTH_ASSIGN_OR_RETURN(const BerthCopies copies,
                         BerthCopies::Create(rig.service, shape, rig.gpu));
  return CopyRate(rig, {&copies}, [&] {
    return shape.blocks == 1
               ? copies.Copy(0).Get()
               : rig.service.CopyMany(copies.ListByBlocks()).Get();
  });
}

absl::StatusOr<Peer> BestScatter(const Rig& rig, const CopyShape& shape,
                                 std::string& note) {
  BERTH_ASSIGN_OR_RETURN(DirectCopies copies,
                         DirectCopies::Create(rig.gpu, shape));
  Peer best;
  for (const size_t streams : {1, 4}) {
    BERTH_RETURN_IF_ERROR(KeepFaster(
        absl::StrCat("loop x", streams),
        CopyRate(rig, {&copies}, [&] { return copies.CopyByLoop(streams); }),
        best, note));
  }
  // Some drivers crash on tens of thousands of entries.
  for (const size_t cap : {256, 4096}) {
    BERTH_RETURN_IF_ERROR(KeepFaster(
        absl::StrCat("batches of ", cap),
        CopyRate(rig, {&copies}, [&] { return copies.CopyByBatches(cap); }),
        best, note));
  }
  return best;
}

absl::Status ReportScatter(const Rig& rig, const std::string& name,
                           const CopyShape& shape) {
  BERTH_ASSIGN_OR_RETURN(const Peer link, MeasureLink(rig, shape.direction));
  BERTH_ASSIGN_OR_RETURN(const double rate, BerthRate(rig, shape));
  Row row = {.name = name + " / link",
             .unit = "GB/s",
             .berth = rate,
             .peer = link,
             .target = AtLeast(0.8)};
  rig.report.Add(row);
  row.name = name;
  row.target = AtLeast(1);
  BERTH_ASSIGN_OR_RETURN(row.peer, BestScatter(rig, shape, row.note));
  rig.report.Add(row);
  return absl::OkStatus();
}

absl::Status ReportPageable(const Rig& rig, const std::string& name,
                            Direction direction) {
  const CopyShape shape = {.direction = direction,
                           .block_bytes = LargeCopyBytes(rig.settings),
                           .pageable = true};
  BERTH_ASSIGN_OR_RETURN(const Peer link, MeasureLink(rig, direction));
  BERTH_ASSIGN_OR_RETURN(const DirectCopies copies,
                         DirectCopies::Create(rig.gpu, shape));
  BERTH_ASSIGN_OR_RETURN(const double direct, CopyRate(rig, {&copies}, [&] {
                           return copies.CopyBlocking();
                         }));
  BERTH_ASSIGN_OR_RETURN(const double rate, BerthRate(rig, shape));
  const double times_peer = direction == Direction::kUp ? 6 : 3;
  constexpr double kOfLink = 0.85;
  rig.report.Add(
      {.name = name,
       .unit = "GB/s",
       .berth = rate,
       .peer = {"cuMemcpy", direct},
       .target = AtLeast(std::min(times_peer, kOfLink * *link.figure / direct)),
       .note = absl::StrFormat("the target is the lower of %g times the peer "
                               "and %g of the link's %.3g GB/s",
                               times_peer, kOfLink, *link.figure)});
  return absl::OkStatus();
}

Row PinnedRow(const std::string& name, double rate, double direct) {
  return {.name = name,
          .unit = "GB/s",
          .berth = rate,
          .peer = {"direct copy", direct},
          .target = AtLeast(0.97)};
}

absl::Status ReportPinned(const Rig& rig, const std::string& name,
                          Direction direction) {
  BERTH_ASSIGN_OR_RETURN(const Peer link, MeasureLink(rig, direction));
  BERTH_ASSIGN_OR_RETURN(
      const double rate,
      BerthRate(rig, {direction, LargeCopyBytes(rig.settings)}));
  rig.report.Add(PinnedRow(name, rate, *link.figure));
  return absl::OkStatus();
}

absl::StatusOr<double> BerthRateBothWays(const Rig& rig, size_t bytes) {
  BERTH_ASSIGN_OR_RETURN(
      const BerthCopies up,
      BerthCopies::Create(rig.service, {Direction::kUp, bytes}, rig.gpu));
  BERTH_ASSIGN_OR_RETURN(
      const BerthCopies down,
      BerthCopies::Create(rig.service, {Direction::kDown, bytes}, rig.gpu));
  return CopyRate(rig, {&up, &down}, [&] {
    Future<void> upload = up.Copy(0);
    BERTH_RETURN_IF_ERROR(down.Copy(0).Get());
    return upload.Get();
  });
}

absl::StatusOr<double> DirectRateBothWays(const Rig& rig, size_t bytes) {
  const DirectGpu& gpu = rig.gpu;
  BERTH_ASSIGN_OR_RETURN(const DirectCopies up,
                         DirectCopies::Create(gpu, {Direction::kUp, bytes}));
  BERTH_ASSIGN_OR_RETURN(const DirectCopies down,
                         DirectCopies::Create(gpu, {Direction::kDown, bytes}));
  return CopyRate(rig, {&up, &down}, [&] {
    BERTH_RETURN_IF_ERROR(up.Enqueue(0, gpu.stream(0)));
    BERTH_RETURN_IF_ERROR(down.Enqueue(0, gpu.stream(1)));
    return gpu.WaitForStreams(2);
  });
}

}  // namespace

absl::Status ScatteredBlocks(const Rig& rig, size_t block_bytes) {
  const size_t blocks = rig.settings.Scale(10'000, 16);
  return EachWay(
      rig, "gpu/copy-many " + internal::FormatSize(block_bytes),
      [&](const std::string& name, Direction direction) {
        return ReportScatter(rig, name, {direction, block_bytes, blocks});
      });
}

absl::Status PageableBulk(const Rig& rig) {
  return EachWay(rig, "gpu/pageable", std::bind_front(ReportPageable, rig));
}

absl::Status PinnedBulk(const Rig& rig) {
  BERTH_RETURN_IF_ERROR(
      EachWay(rig, "gpu/pinned", std::bind_front(ReportPinned, rig)));
  const size_t bytes = LargeCopyBytes(rig.settings);
  BERTH_ASSIGN_OR_RETURN(const double direct, DirectRateBothWays(rig, bytes));
  BERTH_ASSIGN_OR_RETURN(const double rate, BerthRateBothWays(rig, bytes));
  rig.report.Add(PinnedRow("gpu/pinned both ways", rate, direct));
  return absl::OkStatus();
}

absl::Status LoadCheckpoint(const Rig& rig) {
  BERTH_ASSIGN_OR_RETURN(const ModelFile file,
                         ModelFile::Write(ModelFile::LargeShape(rig.settings)));
  BERTH_ASSIGN_OR_RETURN(const Peer link, MeasureLink(rig, Direction::kUp));
  BERTH_ASSIGN_OR_RETURN(const double seconds, Median(rig.settings, [&] {
                           return file.TimeLoad(rig.service, rig.gpu);
                         }));
  rig.report.Add({.name = "gpu/checkpoint",
                  .unit = "GB/s",
                  .berth = Divide(file.shape().bytes(), seconds) / kGiga,
                  .peer = link,
                  .target = AtLeast(0.85)});
  return absl::OkStatus();
}

}  // namespace berth::bench
