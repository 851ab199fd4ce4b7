#ifndef BERTH_BACKEND_JOINT_FENCE_H_
#define BERTH_BACKEND_JOINT_FENCE_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/backend/copy_queue.h"

namespace berth::internal {

// Passes when all of its parts have. Copies share the parts.
class JointFence final : public backend::Fence {
 public:
  // A null `part` has nothing to wait for.
  void Add(std::shared_ptr<Fence> part) {
    if (part != nullptr) parts_.push_back(std::move(part));
  }
  // Null if it has no parts.
  std::unique_ptr<Fence> Copy() const {
    return parts_.empty() ? nullptr : std::make_unique<JointFence>(*this);
  }

  absl::StatusOr<bool> Passed() override {
    for (const std::shared_ptr<Fence>& part : parts_) {
      absl::StatusOr<bool> passed = part->Passed();
      // That GPU's work has stopped, but another's may not have.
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
