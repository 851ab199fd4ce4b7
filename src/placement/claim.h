#ifndef BERTH_PLACEMENT_CLAIM_H_
#define BERTH_PLACEMENT_CLAIM_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "core/clock.h"

namespace berth::internal {

// A request for memory, as placement sees it.
struct Claim {
  struct Refusal {
    int device;
    absl::Status why;
  };

  uint64_t bytes = 0;
  std::optional<int> only_device = std::nullopt;
  // Set if it may wait for memory.
  std::optional<Instant> deadline = std::nullopt;

  // The rest is the Placer's.
  // The order of arrival, from 1.
  uint64_t number = 0;
  bool has_waited = false;
  // Since it arrived, or was last woken.
  std::vector<Refusal> refusals = {};
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_CLAIM_H_
