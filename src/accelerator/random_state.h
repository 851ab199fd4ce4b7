#ifndef BERTH_ACCELERATOR_RANDOM_STATE_H_
#define BERTH_ACCELERATOR_RANDOM_STATE_H_

#include <cstdint>

#include "absl/status/status.h"

namespace berth::internal {

// The 32-bit words that Philox gives per counter. Offsets are multiples of it.
inline constexpr uint64_t kPhiloxBlockWords = 4;

absl::Status CheckRandomOffset(uint64_t offset);

}  // namespace berth::internal

#endif  // BERTH_ACCELERATOR_RANDOM_STATE_H_
