// Value types: sizes, 16-bit floats and host handles.

#include <array>
#include <cmath>
#include <limits>
#include <ranges>
#include <sstream>

#include "berth/half.h"
#include "berth/host_buf.h"
#include "core/size.h"
#include "support/matchers.h"

namespace berth::internal {
namespace {

using test::StatusIs;
using testing::HasSubstr;
using Code = absl::StatusCode;

TEST(SizeTest, ReadsUnitsAndFractions) {
  EXPECT_EQ(*ParseSize("4096"), 4096);
  EXPECT_EQ(*ParseSize(" 1.5 GiB "), 1536 * kMiB);
  EXPECT_EQ(*ParseSize("2gb"), 2'000'000'000);
  EXPECT_EQ(*ParseSize("64k"), 64 * kKiB);
  EXPECT_EQ(*ParseSize("18446744073709551615"), ~uint64_t{0});
  for (const char* bad : {"", "GiB", ".", "-1", "1.5", "1..2K", "3XB", "1e3",
                          "18446744073709551616", "16777216TiB"}) {
    EXPECT_THAT(ParseSize(bad),
                StatusIs(Code::kInvalidArgument, HasSubstr(bad)));
  }
}

TEST(SizeTest, FormatsWithBinaryUnits) {
  EXPECT_EQ(FormatSize(0), "0 B");
  EXPECT_EQ(FormatSize(64 * kKiB), "64 KiB");
  EXPECT_EQ(FormatSize(1536 * kMiB), "1.50 GiB");
  EXPECT_EQ(FormatSize(~uint64_t{0}), "16.00 EiB");
}

template <typename T>
class Float16Test : public testing::Test {};
using Float16Types = testing::Types<Half, BFloat16>;
TYPED_TEST_SUITE(Float16Test, Float16Types, );

TYPED_TEST(Float16Test, EveryValueRoundTripsAndTiesRoundToEven) {
  for (uint16_t bits = 0; bits < 0x7fff; ++bits) {
    const auto value = static_cast<float>(TypeParam::FromBits(bits));
    const auto next = static_cast<float>(TypeParam::FromBits(bits + 1));
    if (std::isnan(value)) {
      ASSERT_TRUE(std::isnan(static_cast<float>(TypeParam(value))));
      continue;
    }
    ASSERT_EQ(TypeParam(value).bits(), bits);
    ASSERT_EQ(TypeParam(-value).bits(), bits | 0x8000);
    if (!std::isfinite(next)) continue;
    const float tie = value + (next - value) / 2;
    ASSERT_EQ(TypeParam(tie).bits(), bits + bits % 2);
    ASSERT_EQ(TypeParam(std::nextafter(tie, value)).bits(), bits);
    ASSERT_EQ(TypeParam(std::nextafter(tie, next)).bits(), bits + 1);
  }
}

TEST(Float16Test, KnownValuesHaveTheStandardEncoding) {
  EXPECT_EQ(Half(1.0F).bits(), 0x3c00);
  EXPECT_EQ(Half(65519.0F).bits(), 0x7bff);
  EXPECT_EQ(Half(65520.0F).bits(), 0x7c00);
  EXPECT_EQ(Half(1e-30F).bits(), 0);
  EXPECT_EQ(BFloat16(1.0F).bits(), 0x3f80);
  EXPECT_EQ(BFloat16(std::numeric_limits<float>::max()).bits(), 0x7f80);
}

static_assert(std::ranges::contiguous_range<PinnedBuf<int>>);
static_assert(std::ranges::sized_range<HostBuf<const int>>);

template <typename Range>
concept Borrowable = requires(Range&& range) {
  HostBuf<const char>::Borrow(std::forward<Range>(range));
};
static_assert(Borrowable<std::string&> && Borrowable<std::span<char>>);
static_assert(!Borrowable<std::string> && !Borrowable<std::vector<char>>);

TEST(HandleTest, TakesOverAVectorAndSharesItWithSlices) {
  std::vector<int> values = {1, 2, 3, 4};
  const int* const data = values.data();
  const HostBuf<const int> slice = HostBuf(std::move(values)).Slice(1, 2);
  EXPECT_EQ(slice.data(), data + 1);
  EXPECT_THAT(slice, testing::ElementsAre(2, 3));
  EXPECT_TRUE(slice.Slice(2, 0).ok());
}

TEST(HandleTest, BadSlicesAndCastsAreInvalidAndStaySo) {
  const HostBuf<uint16_t> buffer(6);
  EXPECT_EQ(buffer.As<uint32_t>().size(), 3);
  EXPECT_THAT(buffer.As<uint64_t>().status(),
              StatusIs(Code::kInvalidArgument, HasSubstr("12 bytes")));
  EXPECT_THAT(buffer.Slice(1, 2).As<uint32_t>().status(),
              StatusIs(Code::kInvalidArgument, HasSubstr("not aligned")));

  const HostBuf<char> bad = buffer.Slice(5, 2).Slice(0, 0).As<char>();
  EXPECT_TRUE(!bad.ok() && bad.empty() && bad.data() == nullptr);
  EXPECT_THAT(bad.status(),
              StatusIs(Code::kOutOfRange, HasSubstr("2 elements at offset 5")));
  EXPECT_THAT(HostBuf<char>(~size_t{0}).status(),
              StatusIs(Code::kResourceExhausted));
}

TEST(HandleTest, PrintsItsKindAndLength) {
  std::array<float, 3> values = {};
  std::ostringstream out;
  out << HostBuf<float>::Borrow(values) << ' ' << PinnedBuf<int>();
  EXPECT_THAT(out.str(), testing::StartsWith(
                             "HostBuf(3 x 4 B, borrowed) PinnedBuf(invalid"));
}

}  // namespace
}  // namespace berth::internal
