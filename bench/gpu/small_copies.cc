// Copies of 4 KiB, one request each.

#include <cstddef>
#include <functional>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/berth_copies.h"
#include "bench/gpu/direct_copies.h"
#include "bench/gpu/rig.h"
#include "bench/measure.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

constexpr size_t kSmallBytes = 4 * internal::kKiB;

// The median microseconds for each copy.
template <typename Sender>
absl::StatusOr<double> MicrosPerCopy(const Rig& rig,
                                     const absl::StatusOr<Sender>& copies,
                                     const Traffic& traffic) {
  BERTH_RETURN_IF_ERROR(copies.status());
  const auto send = [&](size_t thread) {
    return copies->Send(traffic, thread);
  };
  BERTH_ASSIGN_OR_RETURN(const double seconds,
                         SecondsPerCopy(rig.settings, *copies, traffic, send));
  return seconds / kMicro;
}

absl::StatusOr<double> BerthCost(const Rig& rig, const CopyShape& shape,
                                 const Traffic& traffic) {
  return MicrosPerCopy(rig, BerthCopies::Create(rig.service, shape, rig.gpu),
                       traffic);
}

absl::StatusOr<double> DirectCost(const Rig& rig, const CopyShape& shape,
                                  const Traffic& traffic) {
  return MicrosPerCopy(rig, DirectCopies::Create(rig.gpu, shape), traffic);
}

// Traffic in which each thread waits for every copy before it makes the next.
Traffic OneAtATime(size_t threads) { return {.threads = threads}; }
CopyShape BlocksFor(const Rig& rig, Direction direction, size_t threads) {
  return {direction, kSmallBytes, threads * rig.settings.Scale(1000, 8)};
}

absl::Status ReportWaited(const Rig& rig, const std::string& name,
                          Direction direction, size_t threads, Target target) {
  const CopyShape shape = BlocksFor(rig, direction, threads);
  BERTH_ASSIGN_OR_RETURN(const double direct,
                         DirectCost(rig, shape, OneAtATime(threads)));
  BERTH_ASSIGN_OR_RETURN(const double berth,
                         BerthCost(rig, shape, OneAtATime(threads)));
  rig.report.Add({.name = name,
                  .unit = "us",
                  .berth = berth,
                  .peer = {"copy and sync", direct},
                  .target = target});
  return absl::OkStatus();
}

// Bulk copies, and an urgent copy whose latency is measured while they run.
struct UrgentWorkload {
  const Copies& bulk;
  const Copies& urgent;
  // Queues one pass over the bulk.
  std::function<absl::Status()> queue_bulk;
  std::function<absl::StatusOr<bool>()> bulk_is_done;
  std::function<absl::Status()> copy_urgent;
};

struct UrgentResult {
  double p99_microseconds;
  double bulk_rate;
};

absl::StatusOr<UrgentResult> MeasureUrgent(const Rig& rig,
                                           const UrgentWorkload& work) {
  constexpr size_t kBulkPasses = 4;
  // Longer than an actor spins before it sleeps, so each copy has to wake it.
  constexpr double kPauseSeconds = 100 * kMicro;
  std::vector<double> bulk_seconds;
  const Trial trial = [&]() -> absl::StatusOr<double> {
    const Stopwatch watch;
    for (size_t pass = 0; pass < kBulkPasses; ++pass) {
      BERTH_RETURN_IF_ERROR(work.queue_bulk());
    }
    std::vector<double> latencies;
    for (bool done = false; !done;) {
      for (const Stopwatch pause; pause.seconds() < kPauseSeconds;) continue;
      BERTH_ASSIGN_OR_RETURN(latencies.emplace_back(), Time(work.copy_urgent));
      BERTH_ASSIGN_OR_RETURN(done, work.bulk_is_done());
    }
    bulk_seconds.push_back(watch.seconds());
    return Quantile(latencies, 0.99);
  };
  BERTH_ASSIGN_OR_RETURN(
      const double p99,
      CheckedMedian(rig.settings, {&work.bulk, &work.urgent}, trial));
  const size_t bytes = kBulkPasses * work.bulk.shape().bytes();
  return UrgentResult{p99 / kMicro,
                      Divide(bytes, Quantile(bulk_seconds, 0.5)) / kGiga};
}

absl::StatusOr<UrgentResult> UrgentThroughBerth(const Rig& rig,
                                                const CopyShape& large,
                                                const CopyShape& small) {
  BERTH_ASSIGN_OR_RETURN(const BerthCopies bulk,
                         BerthCopies::Create(rig.service, large, rig.gpu));
  BERTH_ASSIGN_OR_RETURN(const BerthCopies urgent,
                         BerthCopies::Create(rig.service, small, rig.gpu));
  std::vector<Future<void>> passes;
  const auto queue_bulk = [&] {
    passes.push_back(bulk.Copy(0));
    return absl::OkStatus();
  };
  const auto bulk_is_done = [&]() -> absl::StatusOr<bool> {
    for (; !passes.empty() && passes.back().ready(); passes.pop_back()) {
      BERTH_RETURN_IF_ERROR(passes.back().Get());
    }
    return passes.empty();
  };
  const auto copy_urgent = [&] {
    return urgent.Copy(0, {.priority = Priority::kUrgent}).Get();
  };
  return MeasureUrgent(rig,
                       {bulk, urgent, queue_bulk, bulk_is_done, copy_urgent});
}

absl::StatusOr<UrgentResult> UrgentDirectly(const Rig& rig,
                                            const CopyShape& large,
                                            const CopyShape& small) {
  const DirectGpu& gpu = rig.gpu;
  BERTH_ASSIGN_OR_RETURN(const DirectCopies bulk,
                         DirectCopies::Create(gpu, large));
  BERTH_ASSIGN_OR_RETURN(const DirectCopies urgent,
                         DirectCopies::Create(gpu, small));
  const auto queue_bulk = [&] { return bulk.Enqueue(0, gpu.stream(0)); };
  const auto bulk_is_done = [&]() -> absl::StatusOr<bool> {
    const CUresult result = gpu.driver().cuStreamQuery(gpu.stream(0));
    if (result == CUDA_ERROR_NOT_READY) return false;
    BERTH_RETURN_IF_ERROR(gpu.driver().Check(result, "cuStreamQuery"));
    return true;
  };
  const auto copy_urgent = [&] {
    return urgent.CopyAndWait(0, gpu.urgent_stream());
  };
  return MeasureUrgent(rig,
                       {bulk, urgent, queue_bulk, bulk_is_done, copy_urgent});
}

}  // namespace

absl::Status ManySmallCopies(const Rig& rig) {
  const Traffic traffic = {.threads = DirectGpu::kStreams,
                           .in_flight = rig.settings.Scale<size_t>(256, 8),
                           .passes = rig.settings.Scale<size_t>(8, 1)};
  const CopyShape shape = {Direction::kUp, kSmallBytes,
                           traffic.threads * traffic.in_flight * 4};
  Traffic unbounded = traffic;
  unbounded.in_flight = std::numeric_limits<size_t>::max();

  Peer peer;
  std::string note;
  for (const auto& [name, form] : {std::pair("direct, windowed", traffic),
                                   std::pair("direct, one sync", unbounded)}) {
    BERTH_ASSIGN_OR_RETURN(const double cost, DirectCost(rig, shape, form));
    BERTH_RETURN_IF_ERROR(KeepFaster(name, 1 / cost, peer, note));
  }
  BERTH_ASSIGN_OR_RETURN(const double cost, BerthCost(rig, shape, traffic));
  rig.report.Add({.name = "gpu/small-copies 8 threads",
                  .unit = "M/s",
                  .berth = 1 / cost,
                  .peer = peer,
                  .target = AtLeast(6),
                  .note = note});
  return absl::OkStatus();
}

absl::Status WaitedSmallCopies(const Rig& rig) {
  return ReportWaited(rig, "gpu/price/waiting 8 threads", Direction::kUp,
                      DirectGpu::kStreams, {});
}

absl::Status LoneCopyLatency(const Rig& rig) {
  for (const Direction direction : kBothDirections) {
    const std::string name = absl::StrCat("gpu/latency ", NameOf(direction));
    rig.report.Check(name, ReportWaited(rig, name, direction, 1, AtMost(1.3)));
  }
  return absl::OkStatus();
}

absl::Status UrgentBesideBulk(const Rig& rig, Direction direction) {
  const std::string name = absl::StrCat("gpu/urgent ", NameOf(direction));
  const CopyShape large = {direction,
                           rig.settings.Scale(1024, 2) * internal::kMiB};
  const CopyShape small = {direction, kSmallBytes};
  BERTH_ASSIGN_OR_RETURN(const Peer link, MeasureLink(rig, direction));
  BERTH_ASSIGN_OR_RETURN(
      const double idle,
      DirectCost(rig, BlocksFor(rig, direction, 1), OneAtATime(1)));
  BERTH_ASSIGN_OR_RETURN(const UrgentResult berth,
                         UrgentThroughBerth(rig, large, small));
  rig.report.Add({.name = name + " p99",
                  .unit = "us",
                  .berth = berth.p99_microseconds,
                  .peer = {"copy on idle link", idle},
                  .target = AtMost(10)});
  rig.report.Add({.name = name + " bulk",
                  .unit = "GB/s",
                  .berth = berth.bulk_rate,
                  .peer = link,
                  .target = AtLeast(0.9)});
  BERTH_ASSIGN_OR_RETURN(const UrgentResult direct,
                         UrgentDirectly(rig, large, small));
  rig.report.Add({.name = name + " p99 / stream",
                  .unit = "us",
                  .berth = berth.p99_microseconds,
                  .peer = {"priority stream", direct.p99_microseconds},
                  .note = absl::StrFormat("the peer's bulk ran at %.3g GB/s",
                                          direct.bulk_rate)});
  return absl::OkStatus();
}

}  // namespace berth::bench
