// The experiments on a GPU.

#ifndef BERTH_BENCH_GPU_RIG_H_
#define BERTH_BENCH_GPU_RIG_H_

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "bench/copies.h"
#include "bench/experiment.h"
#include "bench/gpu/gpu.h"
#include "bench/settings.h"
#include "berth/service.h"

namespace berth::bench {

// What each GPU experiment is given.
struct Rig {
  const Settings& settings;
  const RowSink& report;
  // Its context is current on the calling thread.
  const DirectGpu& gpu;
  // Has default options and the whole GPU. It is idle while a baseline runs.
  const Service& service;
};

// The median GB/s at which `copy` moves `all`, with the bytes checked.
absl::StatusOr<double> CopyRate(const Rig& rig,
                                std::initializer_list<const Copies*> all,
                                const std::function<absl::Status()>& copy);

// The size of a large copy, and the GB/s of a direct one from pinned memory.
size_t LargeCopyBytes(const Settings& settings);
absl::StatusOr<Peer> MeasureLink(const Rig& rig, Direction direction);

// Replaces `best` if baseline `name` has a higher `rate`. Appends to `note` the
// rate, or why this machine does not support that baseline.
absl::Status KeepFaster(const std::string& name,
                        const absl::StatusOr<double>& rate, Peer& best,
                        std::string& note);

// In small_copies.cc.
absl::Status ManySmallCopies(const Rig& rig);
absl::Status WaitedSmallCopies(const Rig& rig);
absl::Status LoneCopyLatency(const Rig& rig);
absl::Status UrgentBesideBulk(const Rig& rig, Direction direction);

// In bulk_copies.cc.
absl::Status ScatteredBlocks(const Rig& rig, size_t block_bytes);
absl::Status PageableBulk(const Rig& rig);
absl::Status PinnedBulk(const Rig& rig);
absl::Status LoadCheckpoint(const Rig& rig);

// In spilling.cc.
absl::Status SpillAndWake(const Rig& rig);
absl::Status SwapWrittenModels(const Rig& rig);

// In device_memory.cc.
absl::Status AllocateByMessage(const Rig& rig);
absl::Status AllocateFromArena(const Rig& rig);
absl::Status FirstMapping(const Rig& rig);

// In pinned_memory.cc.
absl::Status PinBesideKernel(const Rig& rig);

// In at_rest.cc.
absl::Status WakeFromIdle(const Rig& rig);
absl::Status CpuWhileIdle(const Rig& rig);
absl::Status CpuWhileStalled(const Rig& rig);

// In route_sweep.cc.
absl::Status SweepRoutes(const Rig& rig);

}  // namespace berth::bench

#endif  // BERTH_BENCH_GPU_RIG_H_
