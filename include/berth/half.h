// 16-bit floating-point element types. They store and convert; they do no
// arithmetic. Conversion from float rounds to nearest, ties to even, and gives
// infinity on overflow; conversion to float is exact. Values compare as floats
// do.

#ifndef BERTH_HALF_H_
#define BERTH_HALF_H_

#include <bit>
#include <cstdint>

namespace berth {

// IEEE 754 binary16, with the same bit layout as CUDA's __half.
class Half {
 public:
  constexpr Half() = default;
  explicit Half(float value);
  static Half FromBits(uint16_t bits) { return std::bit_cast<Half>(bits); }

  constexpr uint16_t bits() const { return bits_; }
  explicit operator float() const;

  friend bool operator==(Half a, Half b) {
    return static_cast<float>(a) == static_cast<float>(b);
  }

 private:
  uint16_t bits_ = 0;
};

// The upper 16 bits of a float, with the same layout as CUDA's __nv_bfloat16.
class BFloat16 {
 public:
  constexpr BFloat16() = default;
  explicit BFloat16(float value);
  static BFloat16 FromBits(uint16_t bits) {
    return std::bit_cast<BFloat16>(bits);
  }

  constexpr uint16_t bits() const { return bits_; }
  explicit operator float() const;

  friend bool operator==(BFloat16 a, BFloat16 b) {
    return static_cast<float>(a) == static_cast<float>(b);
  }

 private:
  uint16_t bits_ = 0;
};

}  // namespace berth

#endif  // BERTH_HALF_H_
