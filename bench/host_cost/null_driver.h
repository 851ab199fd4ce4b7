// The null driver: a libcuda.so.1 with one GPU, whose calls return at once.
// What the cuda back end spends over it is Berth's own cost on the host.

#ifndef BERTH_BENCH_HOST_COST_NULL_DRIVER_H_
#define BERTH_BENCH_HOST_COST_NULL_DRIVER_H_

#include <atomic>
#include <functional>

namespace berth::bench {

// Change these only while no copy is in flight.
struct NullDriverControls {
  // While set, copies and kernels do their work in host memory before they
  // return, so that self-tests pass and bytes can be checked.
  std::atomic<bool> move_bytes = true;
  // If set, it is called at the start of every copy, memset and kernel launch.
  std::atomic<const std::function<void()>*> on_copy_call = nullptr;
};

// The name under which the driver exports its NullDriverControls.
inline constexpr char kNullDriverControlsSymbol[] = "null_driver_controls";

}  // namespace berth::bench

#endif  // BERTH_BENCH_HOST_COST_NULL_DRIVER_H_
