#include "berth/half.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace berth {
namespace {

constexpr int kFloatFractionBits = 23;
constexpr int kFloatBias = 127;
constexpr uint32_t kSign = 0x8000;

// A 16-bit float: a sign bit, `ExponentBits` of exponent, and the fraction.
template <int ExponentBits>
struct FloatFormat {
  static constexpr int kFractionBits = 15 - ExponentBits;
  static constexpr int kBias = (1 << (ExponentBits - 1)) - 1;
  static constexpr uint32_t kOne = 1U << kFractionBits;
  static constexpr uint32_t kInfinity = kSign - kOne;
};

// Returns value / 2^shift, rounded to nearest, with ties to even.
uint32_t ShiftRounding(uint32_t value, int shift) {
  if (shift > kFloatFractionBits + 1) return 0;
  const uint32_t odd = (value >> shift) & 1;
  return (value + (1U << (shift - 1)) - 1 + odd) >> shift;
}

template <int ExponentBits>
uint16_t Encode(float value) {
  using Format = FloatFormat<ExponentBits>;
  const auto bits = std::bit_cast<uint32_t>(value);
  const auto field = static_cast<int>((bits >> kFloatFractionBits) & 0xff);
  const uint32_t significand = (bits & ((1U << kFloatFractionBits) - 1)) |
                               (field == 0 ? 0 : 1U << kFloatFractionBits);
  const int exponent = std::max(field, 1) - kFloatBias + Format::kBias;
  // The leading 1 of a normal number carries into the exponent's field, and so
  // does rounding up.
  const uint32_t rounded =
      static_cast<uint32_t>(std::max(exponent - 1, 0)) * Format::kOne +
      ShiftRounding(significand, kFloatFractionBits - Format::kFractionBits +
                                     std::max(1 - exponent, 0));
  const uint32_t magnitude = std::isnan(value)
                                 ? Format::kInfinity | Format::kOne / 2
                                 : std::min(rounded, Format::kInfinity);
  return static_cast<uint16_t>(((bits >> 16) & kSign) | magnitude);
}

template <int ExponentBits>
float Decode(uint16_t bits) {
  using Format = FloatFormat<ExponentBits>;
  const uint32_t magnitude = bits & (kSign - 1);
  const auto field = static_cast<int>(magnitude / Format::kOne);
  const uint32_t significand =
      magnitude % Format::kOne + (field == 0 ? 0 : Format::kOne);
  float value =
      std::ldexp(static_cast<float>(significand),
                 std::max(field, 1) - Format::kBias - Format::kFractionBits);
  if (magnitude >= Format::kInfinity) {
    value = magnitude == Format::kInfinity
                ? std::numeric_limits<float>::infinity()
                : std::numeric_limits<float>::quiet_NaN();
  }
  return (bits & kSign) != 0 ? -value : value;
}

}  // namespace

Half::Half(float value) : bits_(Encode<5>(value)) {}
Half::operator float() const { return Decode<5>(bits_); }

BFloat16::BFloat16(float value) : bits_(Encode<8>(value)) {}
BFloat16::operator float() const { return Decode<8>(bits_); }

}  // namespace berth
