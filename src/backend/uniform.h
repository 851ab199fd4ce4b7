// Uniform random number generation, compiled for the host and as a kernel.

#ifndef BERTH_BACKEND_UNIFORM_H_
#define BERTH_BACKEND_UNIFORM_H_

#include <cstdint>

#include "backend/kernel_function.h"

namespace berth::internal {

// Writes `count` values at address `to`, from the sequence for `seed`, starting
// at word number `offset`, a multiple of 4.
struct UniformJob {
  // The values of `type`. They match backend::UniformFill::Type.
  static constexpr uint32_t kBits = 0;
  static constexpr uint32_t kFloat = 1;
  static constexpr uint32_t kDouble = 2;

  uint64_t to;
  uint64_t count;
  uint64_t seed;
  uint64_t offset;
  uint32_t type;
};

struct PhiloxBlock {
  uint32_t words[4];
};

// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2,
// 3" (2011). The upper half of the counter, cuRAND's subsequence, is 0.
BERTH_KERNEL_FUNCTION PhiloxBlock Philox(uint64_t seed, uint64_t counter) {
  PhiloxBlock block = {{static_cast<uint32_t>(counter),
                        static_cast<uint32_t>(counter >> 32), 0, 0}};
  auto low_key = static_cast<uint32_t>(seed);
  auto high_key = static_cast<uint32_t>(seed >> 32);
  BERTH_UNROLL
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * block.words[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * block.words[2];
    block = {{static_cast<uint32_t>(second >> 32) ^ block.words[1] ^ low_key,
              static_cast<uint32_t>(second),
              static_cast<uint32_t>(first >> 32) ^ block.words[3] ^ high_key,
              static_cast<uint32_t>(first)}};
    low_key += 0x9E3779B9;
    high_key += 0xBB67AE85;
  }
  return block;
}

BERTH_KERNEL_FUNCTION uint64_t UniformBytes(const UniformJob& job) {
  return job.count * (job.type == UniformJob::kDouble ? 8 : 4);
}

// The kernel's body for global thread index `thread`, of `threads` in all. Each
// conversion is exact, so every processor gives the same bits.
BERTH_KERNEL_FUNCTION void FillUniform(const UniformJob& job, uint64_t thread,
                                       uint64_t threads) {
  const uint64_t words = UniformBytes(job) / 4;
  for (uint64_t first = 4 * thread; first < words; first += 4 * threads) {
    const PhiloxBlock block = Philox(job.seed, job.offset / 4 + first / 4);
    BERTH_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      const uint64_t index = first + i;
      if (index >= words) break;
      if (job.type == UniformJob::kBits) {
        reinterpret_cast<uint32_t*>(job.to)[index] = block.words[i];
      } else if (job.type == UniformJob::kFloat) {
        reinterpret_cast<float*>(job.to)[index] =
            static_cast<float>(block.words[i] >> 8) * 0x1p-24F;
      } else if (i % 2 == 0) {
        const uint64_t bits =
            uint64_t{block.words[i]} << 32 | block.words[i + 1];
        reinterpret_cast<double*>(job.to)[index / 2] =
            static_cast<double>(bits >> 11) * 0x1p-53;
      }
    }
  }
}

}  // namespace berth::internal

#endif  // BERTH_BACKEND_UNIFORM_H_
