// Turns statuses into the exceptions of berth/_errors.py. Call with the GIL.

#ifndef BERTH_PYTHON_ERRORS_H_
#define BERTH_PYTHON_ERRORS_H_

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "bindings/interpreter.h"

namespace berth::python {

// What a NotFound status is about. For a file, it is a FileNotFoundError.
enum class Subject : bool { kOther, kFile };

// Returns the exception for `status`, which is an error.
nb::object MakeError(const absl::Status& status,
                     Subject subject = Subject::kOther);
[[noreturn]] void RaiseException(nb::handle exception);
// Raises the Python exception that is set, if any, and otherwise `status`.
[[noreturn]] void RaiseStatus(const absl::Status& status,
                              Subject subject = Subject::kOther);
// Raises the class of berth/_errors.py that is named `type`.
[[noreturn]] void RaiseNamed(const char* type, std::string_view message);
// Raises InvalidTypeError: `what` must be `expected`, and is `actual`.
[[noreturn]] void RaiseWrongType(std::string_view what,
                                 std::string_view expected, nb::handle actual);

template <typename... Args>
[[noreturn]] void RaiseInvalid(const absl::FormatSpec<Args...>& format,
                               const Args&... args) {
  RaiseStatus(absl::InvalidArgumentError(absl::StrFormat(format, args...)));
}

inline void ValueOrRaise(const absl::Status& status,
                         Subject subject = Subject::kOther) {
  if (!status.ok()) RaiseStatus(status, subject);
}
template <typename T>
T ValueOrRaise(absl::StatusOr<T> result, Subject subject = Subject::kOther) {
  ValueOrRaise(result.status(), subject);
  return *std::move(result);
}

// Calls `function` without the GIL, and returns its value or raises its status.
template <typename Function>
auto CallBlocking(const Function& function, Subject subject = Subject::kOther) {
  return ValueOrRaise(WithoutGil(function), subject);
}

// Converts text that came from a file or a driver, and so may not be UTF-8.
nb::str ToText(std::string_view text);

}  // namespace berth::python

#endif  // BERTH_PYTHON_ERRORS_H_
