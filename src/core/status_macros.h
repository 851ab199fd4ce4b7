// Early-return macros for absl::Status, which the Abseil version in use lacks.

#ifndef BERTH_CORE_STATUS_MACROS_H_
#define BERTH_CORE_STATUS_MACROS_H_

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/status/status.h"

#define BERTH_RETURN_IF_ERROR(expression)                               \
  do {                                                                  \
    if (absl::Status berth_status = (expression); !berth_status.ok()) { \
      return berth_status;                                              \
    }                                                                   \
  } while (false)

#define BERTH_JOIN_INNER(a, b) a##b
#define BERTH_JOIN(a, b) BERTH_JOIN_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define BERTH_ASSIGN_OR_RETURN_AS(result, target, expression) \
  auto result = (expression);                                 \
  if (!result.ok()) return std::move(result).status();        \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

// BERTH_ASSIGN_OR_RETURN(const uint64_t bytes, ParseSize(text));
#define BERTH_ASSIGN_OR_RETURN(target, expression)                       \
  BERTH_ASSIGN_OR_RETURN_AS(BERTH_JOIN(berth_result_, __LINE__), target, \
                            expression)

// Aborts if an internal invariant is broken. Bad input gets a status instead.
#define BERTH_CHECK(condition)                                     \
  do {                                                             \
    if (!(condition)) {                                            \
      std::fprintf(stderr, "berth: %s:%d: broken invariant: %s\n", \
                   __FILE_NAME__, __LINE__, #condition);           \
      std::abort();                                                \
    }                                                              \
  } while (false)

#endif  // BERTH_CORE_STATUS_MACROS_H_
