// How a device is chosen.

#ifndef BERTH_PLACEMENT_POLICY_H_
#define BERTH_PLACEMENT_POLICY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "berth/stats.h"

namespace berth::internal {

struct Candidate {
  int device;
  const DeviceLoad* load;
};

class Policy {
 public:
  virtual ~Policy() = default;
  // The position in `candidates`, which is not empty, of the one to try.
  virtual size_t Choose(uint64_t bytes,
                        std::span<const Candidate> candidates) = 0;
};

absl::StatusOr<std::unique_ptr<Policy>> MakePolicy(absl::string_view name);

// What `least-loaded` minimises: the share of the device's memory that would be
// in use with `bytes` more, plus up to a half for its queued work. Shares make
// devices of unequal size comparable.
double LoadScore(const DeviceLoad& load, uint64_t bytes);

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICY_H_
