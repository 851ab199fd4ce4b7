#ifndef BERTH_ACCELERATOR_RANDOM_STATE_H_
#define BERTH_ACCELERATOR_RANDOM_STATE_H_

#include <cstdint>

#include "absl/status/status.h"

namespace berth::internal {

// 32-bit words per Philox counter value. Offsets must be multiples of this.
inline constexpr uint64_t kPhiloxBlockWords = 4;

absl::Status CheckRandomOffset(uint64_t offset);

}  // namespace berth::internal

#endif  // BERTH_ACCELERATOR_RANDOM_STATE_H_
