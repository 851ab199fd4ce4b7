#ifndef BERTH_PLACEMENT_POLICIES_SEEDED_RNG_H_
#define BERTH_PLACEMENT_POLICIES_SEEDED_RNG_H_

#include <cstdint>

namespace berth::internal {

// Hashes two words with full avalanche, using MurmurHash3's finaliser.
constexpr uint64_t HashPair(uint64_t first, uint64_t second) {
  const auto mix = [](uint64_t word) {
    word = (word ^ (word >> 33)) * 0xFF51AFD7ED558CCD;
    word = (word ^ (word >> 33)) * 0xC4CEB9FE1A85EC53;
    return word ^ (word >> 33);
  };
  return mix(mix(first) + (second + 1) * 0x9E3779B97F4A7C15);
}

// A number in [0, 1) from the top 53 bits.
constexpr double ToFraction(uint64_t bits) {
  return static_cast<double>(bits >> 11) * 0x1p-53;
}

// Gives the same draws on every platform, unlike the standard distributions.
class SeededRng {
 public:
  explicit SeededRng(uint64_t seed) : seed_(seed) {}

  uint64_t Bits() { return HashPair(seed_, draws_++); }
  // A draw in [0, bound). `bound` must be positive and small, for low bias.
  uint64_t Below(uint64_t bound) { return Bits() % bound; }
  double Fraction() { return ToFraction(Bits()); }

 private:
  uint64_t seed_;
  uint64_t draws_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_SEEDED_RNG_H_
