// Matchers for absl::Status and absl::StatusOr, which this Abseil lacks.

#ifndef BERTH_TESTS_SUPPORT_MATCHERS_H_
#define BERTH_TESTS_SUPPORT_MATCHERS_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/status_macros.h"

namespace berth::test {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER(IsOk, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).ok();
}

MATCHER_P(StatusIs, code, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).code() == code;
}

// `text` is a string matcher.
MATCHER_P2(StatusIs, code, text,
           absl::StatusCodeToString(code) + ", with a message that " +
               testing::DescribeMatcher<std::string>(text)) {
  const absl::Status status = StatusOf(arg);
  *result_listener << status;
  return status.code() == code &&
         testing::Value(std::string{status.message()}, text);
}

}  // namespace berth::test

#define ASSERT_OK(expression) \
  ASSERT_EQ(::berth::test::StatusOf(expression), absl::OkStatus())
#define EXPECT_OK(expression) \
  EXPECT_EQ(::berth::test::StatusOf(expression), absl::OkStatus())

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSERT_OK_AND_ASSIGN_AS(result, target, expression) \
  auto result = (expression);                               \
  ASSERT_OK(result);                                        \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSERT_OK_AND_ASSIGN(target, expression) \
  ASSERT_OK_AND_ASSIGN_AS(BERTH_JOIN(result_, __LINE__), target, expression)

#endif  // BERTH_TESTS_SUPPORT_MATCHERS_H_
