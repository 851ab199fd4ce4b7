#include "workload/traces/number.h"

#include <chrono>
#include <cstdint>

#include "support/matchers.h"
#include "workload/traces/notation.h"

namespace berth::workload {
namespace {

using ::berth::test::StatusIs;
using ::testing::HasSubstr;

auto Refused(const char* cause) {
  return StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(cause));
}

TEST(ParseCountTest, ReadsEverySpellingOfAWholeNumber) {
  for (const char* text : {"1200", "+1200", "001200", "1200.", "1200.0",
                           "1200.000", "1.2e3", "1.20E+03", "120000e-2"}) {
    ASSERT_OK_AND_ASSIGN(const uint64_t count, ParseCount("n", text));
    EXPECT_EQ(count, 1200) << text;
  }
}

TEST(ParseCountTest, IsExactUpToTheLast64BitNumber) {
  EXPECT_EQ(ParseCount("n", "18446744073709551615").value(), UINT64_MAX);
  EXPECT_EQ(ParseCount("n", "1.8446744073709551615e19").value(), UINT64_MAX);
  EXPECT_THAT(ParseCount("n", "18446744073709551616"), Refused("too large"));
  EXPECT_THAT(ParseCount("n", "1e999"), Refused("too large"));
}

TEST(ParseCountTest, NamesTheCause) {
  EXPECT_THAT(ParseCount("n", ""), Refused("n is empty"));
  EXPECT_THAT(ParseCount("n", "-3"), Refused("n \"-3\" is negative"));
  EXPECT_THAT(ParseCount("n", "2.5"), Refused("not a whole number"));
  EXPECT_THAT(ParseCount("n", "1e-999"), Refused("not a whole number"));
  EXPECT_THAT(ParseCount("n", "12.000"), Refused("ambiguous"));
  for (const char* text :
       {"NaN", "inf", "1,200,000", "1 200", "0x10", "4KiB", ".", "1e", "--1"}) {
    EXPECT_THAT(ParseCount("n", text), Refused("not a plain number")) << text;
  }
}

TEST(ParseIntegerTest, TakesASign) {
  EXPECT_EQ(ParseInteger("n", "-7").value(), -7);
  EXPECT_EQ(ParseInteger("n", "2147483647").value(), INT32_MAX);
  EXPECT_THAT(ParseInteger("n", "2147483648"), Refused("too large"));
}

TEST(ParseTimeTest, KeepsEveryNanosecond) {
  constexpr Nanos kUnit = std::chrono::microseconds(1);
  // More digits than a double has.
  EXPECT_EQ(ParseTime("t", "1700000000000000.001", kUnit).value(),
            Nanos(1700000000000000001));
  EXPECT_EQ(ParseTime("t", "0.29999999999999999", kUnit).value(), Nanos(300));
  EXPECT_EQ(ParseTime("t", "9223372036854775.807", kUnit).value(),
            Nanos::max());
  EXPECT_THAT(ParseTime("t", "9223372036854775.808", kUnit),
              Refused("too large"));
  EXPECT_THAT(ParseTime("t", "-0.5", kUnit), Refused("negative"));
}

TEST(TimestampTest, ReadsUnambiguousSpellings) {
  for (const char* text :
       {"2024-02-01 00:00:07.1234567", "2024-02-01T00:00:07.1234567Z",
        "2024-02-01 00:00:07,1234567", "2024/02/01 00:00:07.123456700",
        "2024-2-1 0:00:07.1234567 UTC", "2024-02-01T05:30:07.1234567+05:30",
        "2024-01-31 19:00:07.1234567 -0500", "1 Feb 2024 00:00:07.1234567"}) {
    ASSERT_OK_AND_ASSIGN(const Nanos time, Notation().Timestamp("t", text));
    EXPECT_EQ(time, Nanos(1706745607123456700)) << text;
  }
}

TEST(TimestampTest, RefusesInvalidSpellings) {
  for (const char* text :
       {"01/02/24 00:00:07", "13/13/2024 00:00:07", "2024-02-30 00:00:07",
        "2024-02-01 00:00", "2024-02-01 13:00:07 PM", "9999-01-01 00:00:00",
        "45323.5", "infinite-future"}) {
    EXPECT_THAT(Notation().Timestamp("t", text), Refused(text)) << text;
  }
}

}  // namespace
}  // namespace berth::workload
