#ifndef BERTH_BENCH_HOST_COST_NULL_GPU_H_
#define BERTH_BENCH_HOST_COST_NULL_GPU_H_

#include <functional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "bench/berth_copies.h"
#include "bench/experiment.h"
#include "bench/host_cost/null_driver.h"
#include "berth/service.h"

namespace berth::bench {

// A service on the real cuda back end, over the null driver.
struct NullGpu {
  // Makes buffers for `shape`, runs `copy` once while the driver moves bytes,
  // and checks them. From then on the driver's calls do nothing.
  absl::StatusOr<BerthCopies> CheckedCopies(
      const CopyShape& shape,
      const std::function<absl::Status(const BerthCopies&)>& copy) const;

  const Settings& settings;
  const RowSink& report;
  const Service& service;
  NullDriverControls& driver;
};

// An experiment that loads the null driver in place of the machine's. It fails
// if the copy kernel or another feature of the copy path is off, since copies
// would then take another route than on a GPU.
Experiment OnNullGpu(const std::string& name, absl::Duration budget,
                     std::function<absl::Status(const NullGpu&)> run);

// While this object lives, the null driver calls `hook` in each copy call.
class ScopedCopyHook {
 public:
  ScopedCopyHook(NullDriverControls& driver, std::function<void()> hook)
      : driver_(driver), hook_(std::move(hook)) {
    driver_.on_copy_call = &hook_;
  }
  ScopedCopyHook(const ScopedCopyHook&) = delete;
  ScopedCopyHook& operator=(const ScopedCopyHook&) = delete;
  ~ScopedCopyHook() { driver_.on_copy_call = nullptr; }

 private:
  NullDriverControls& driver_;
  const std::function<void()> hook_;
};

}  // namespace berth::bench

#endif  // BERTH_BENCH_HOST_COST_NULL_GPU_H_
