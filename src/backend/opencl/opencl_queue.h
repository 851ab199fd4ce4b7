#ifndef BERTH_BACKEND_OPENCL_OPENCL_QUEUE_H_
#define BERTH_BACKEND_OPENCL_OPENCL_QUEUE_H_

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "backend/opencl/opencl_device.h"
#include "core/worker_pool.h"

namespace berth::internal::opencl {

// A CopyQueue on one in-order command queue.
class OpenClQueue final : public CopyQueue {
 public:
  // `host_memory` holds the copy kernel's lists of copies, so kernels must be
  // able to read it. If it is null, the queue does not use the copy kernel.
  static absl::StatusOr<std::unique_ptr<CopyQueue>> Create(
      OpenClDevice& device, MemorySource* host_memory,
      std::function<void()> wake = nullptr);

  OpenClQueue(OpenClDevice& device, std::function<void()> wake)
      : device_(device), wake_(std::move(wake)) {}

  absl::Status Submit(const Batch& batch) override;
  absl::StatusOr<size_t> Retire() override;
  std::optional<StreamView> stream() const override {
    return StreamView(queue_.get(), "opencl");
  }

 private:
  // A batch's commands. Each has an event, because OpenCL does not promise that
  // a command's failure shows in the events of later ones.
  struct Slot {
    std::vector<OwnedEvent> events;
    // How many of `events` are known to have ended.
    size_t ended = 0;
  };

  absl::Status Issue(const Batch& batch, size_t index);
  absl::StatusOr<OwnedEvent> IssueKernel(std::span<const Piece> pieces,
                                         size_t index);
  void LendThread(const Batch& batch, cl_event last);
  // Whether all of the slot's commands have ended, with or without an error.
  bool HasEnded(Slot& slot);
  // Fails the queue when the state of its commands is unknown. Blocks until
  // they have ended, since Retire's error must mean that none is running.
  void FailAfterFinishing(const absl::Status& cause);

  OpenClDevice& device_;
  const std::function<void()> wake_;
  // For each slot, the Tiles that its kernel reads. May be null.
  std::unique_ptr<Region> tables_;
  OwnedQueue queue_;
  std::array<Slot, kDepth> slots_;
  size_t submitted_ = 0;
  size_t retired_ = 0;
  absl::Status failure_;
  WorkerPool waiter_{"berth-cl-wait", 1};
};

}  // namespace berth::internal::opencl

#endif  // BERTH_BACKEND_OPENCL_OPENCL_QUEUE_H_
