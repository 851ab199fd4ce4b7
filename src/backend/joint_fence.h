#ifndef BERTH_BACKEND_JOINT_FENCE_H_
#define BERTH_BACKEND_JOINT_FENCE_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/backend/copy_queue.h"

namespace berth::internal {

// A fence that passes once all its parts have. A copy shares the same parts.
class JointFence final : public backend::Fence {
 public:
  // Ignores a null `part`, which means that there is nothing to wait for.
  void Add(std::shared_ptr<Fence> part) {
    if (part != nullptr) parts_.push_back(std::move(part));
  }
  // Returns null if no fence has been added.
  std::unique_ptr<Fence> Copy() const {
    return parts_.empty() ? nullptr : std::make_unique<JointFence>(*this);
  }

  absl::StatusOr<bool> Passed() override {
    for (const std::shared_ptr<Fence>& part : parts_) {
      absl::StatusOr<bool> passed = part->Passed();
      // A fault ended this part's work, but other GPUs' work may still run.
      if (absl::IsDataLoss(passed.status())) continue;
      if (!passed.value_or(false)) return passed;
    }
    return true;
  }

 private:
  std::vector<std::shared_ptr<Fence>> parts_;
};

}  // namespace berth::internal

#endif  // BERTH_BACKEND_JOINT_FENCE_H_
