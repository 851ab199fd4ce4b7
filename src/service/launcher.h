#ifndef BERTH_SERVICE_LAUNCHER_H_
#define BERTH_SERVICE_LAUNCHER_H_

#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "berth/stream.h"
#include "service/door.h"

namespace berth::internal {

// Runs one device's Submit requests, which are user code, on a worker and a
// stream of their own. Thread-safe.
class Launcher {
 public:
  // `worker` has one thread, and must be stopped before Close.
  Launcher(std::shared_ptr<DeviceHandle> handle, TaskRunner& worker)
      : device_(std::move(handle)), worker_(worker) {}

  StatePtr<void> Submit(Door& door, LaunchFunction function,
                        std::span<const Planner::BufferAccess> buffers,
                        const CopyOptions& options);

  // Whether this thread is inside any launch's function.
  static bool IsInLaunch();

  void Close() { stream_.reset(); }

 private:
  class Launch;

  absl::Status Check(const Door& door,
                     std::span<const Planner::BufferAccess> buffers) const;
  // On the worker. Null if the function left no work running.
  std::unique_ptr<Fence> Run(LaunchFunction& function, Transfer& request);

  const std::shared_ptr<DeviceHandle> device_;
  TaskRunner& worker_;
  // Made by the first launch.
  std::optional<Stream> stream_;
};

}  // namespace berth::internal

#endif  // BERTH_SERVICE_LAUNCHER_H_
