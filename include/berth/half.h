// 16-bit floating-point element types. They store and convert; they do no
// arithmetic. Their bits are those of CUDA's __half and __nv_bfloat16.

#ifndef BERTH_HALF_H_
#define BERTH_HALF_H_

#include <cstdint>

namespace berth {
namespace internal {

// A sign, `ExponentBits` of exponent, and the rest fraction.
template <int ExponentBits>
class Float16 {
 public:
  constexpr Float16() = default;
  // Rounds to nearest, ties to even. Overflow gives infinity.
  explicit Float16(float value);

  static constexpr Float16 FromBits(uint16_t bits) {
    Float16 result;
    result.bits_ = bits;
    return result;
  }

  constexpr uint16_t bits() const { return bits_; }
  // Exact.
  explicit operator float() const;

  // As for float: NaN equals nothing, and the two zeros are equal.
  friend bool operator==(Float16 a, Float16 b) {
    return static_cast<float>(a) == static_cast<float>(b);
  }

 private:
  uint16_t bits_ = 0;
};

extern template class Float16<5>;
extern template class Float16<8>;

}  // namespace internal

// IEEE 754 binary16.
using Half = internal::Float16<5>;
// The upper half of a float.
using BFloat16 = internal::Float16<8>;

}  // namespace berth

#endif  // BERTH_HALF_H_
