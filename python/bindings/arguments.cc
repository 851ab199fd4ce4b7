#include "bindings/arguments.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "core/errors.h"
#include "core/size.h"

namespace berth::python {

uint64_t ToSize(const char* what, nb::handle size) {
  if (nb::isinstance<nb::str>(size)) {
    const absl::StatusOr<uint64_t> bytes =
        internal::ParseSize(nb::cast<std::string>(size));
    ValueOrRaise(internal::Annotate(bytes.status(), what));
    return *bytes;
  }
  if (PyIndex_Check(size.ptr()) == 0)
    RaiseWrongType(what, "an integer or a string such as \"20GiB\"", size);
  return ToInteger(what, size, 0);
}

nb::list ListOfSizes(const nb::iterable& sizes) {
  if (nb::isinstance<nb::str>(sizes))
    RaiseWrongType("a group", "a list with a size for each member", sizes);
  return nb::list(sizes);
}

absl::Duration ToDuration(const char* what, double seconds) {
  if (std::isnan(seconds) || seconds < 0)
    RaiseInvalid("%s is %g seconds, and must be at least 0", what, seconds);
  return seconds == 0 ? absl::ZeroDuration() : absl::Seconds(seconds);
}

absl::Duration ToTimeout(const char* what, std::optional<double> seconds) {
  return seconds ? ToDuration(what, *seconds) : absl::InfiniteDuration();
}

absl::Time ToDeadline(std::optional<double> seconds) {
  if (!seconds) return absl::InfiniteFuture();
  // Over 30 years, so the caller has surely added time.time().
  constexpr double kTimestamp = 1e9;
  if (std::isnan(*seconds) ||
      (std::isfinite(*seconds) && *seconds > kTimestamp))
    RaiseInvalid("deadline is %g, and must be in seconds from now", *seconds);
  return absl::Now() + absl::Seconds(*seconds);
}

int64_t ToInteger(const char* what, nb::handle value, int64_t least,
                  int64_t most) {
  if (PyIndex_Check(value.ptr()) == 0)
    RaiseWrongType(what, "an integer", value);
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (number == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  if (overflow != 0 || number < least || number > most) {
    RaiseInvalid("%s is %s, and must be from %d to %d", what,
                 nb::str(value).c_str(), least, most);
  }
  return number;
}

size_t FindChoice(const char* what, std::string_view value,
                  std::initializer_list<std::string_view> names) {
  const auto* const found = std::ranges::find(names, value);
  if (found != names.end()) return found - names.begin();
  RaiseInvalid("%s is \"%s\", and must be one of: %s", what, std::string{value},
               absl::StrJoin(names, ", ", absl::StreamFormatter()));
}

nb::handle Keywords::Find(const char* name) {
  // Once every keyword is found, there is nothing to look up or to report.
  if (found_ == keywords_.size()) return {};
  known_.push_back(name);
  const nb::handle value = PyDict_GetItemString(keywords_.ptr(), name);
  if (value) ++found_;
  return value.is_none() ? nb::handle() : value;
}

void Keywords::Read(const char* name, bool& into) {
  const nb::handle value = Find(name);
  if (!value) return;
  // Refuse "false", which is true.
  if (nb::isinstance<nb::str>(value)) RaiseWrongType(name, "a bool", value);
  into = static_cast<bool>(nb::bool_(value));
}

void Keywords::Read(const char* name, absl::Duration& into) {
  const nb::handle value = Find(name);
  if (!value) return;
  double seconds = 0;
  if (!nb::try_cast(value, seconds))
    RaiseWrongType(name, "a number of seconds", value);
  into = ToDuration(name, seconds);
}

void Keywords::Read(const char* name, std::string_view& into) {
  const nb::handle value = Find(name);
  if (!value) return;
  if (!nb::isinstance<nb::str>(value)) RaiseWrongType(name, "a string", value);
  Py_ssize_t size = 0;
  const char* const text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (text == nullptr) throw nb::python_error();
  into = {text, static_cast<size_t>(size)};
}

void Keywords::Read(const char* name, std::string& into) {
  std::string_view text = into;
  Read(name, text);
  into = std::string{text};
}

void Keywords::ReadSize(const char* name, uint64_t& into) {
  if (const nb::handle value = Find(name)) into = ToSize(name, value);
}

void Keywords::CheckAllRead() const {
  if (found_ == keywords_.size()) return;
  for (const auto [key, value] : keywords_) {
    const auto name = nb::cast<std::string>(key);
    if (std::ranges::count(known_, name) != 0) continue;
    RaiseNamed("InvalidTypeError", absl::StrCat("there is no option \"", name,
                                                "\"; the options are: ",
                                                absl::StrJoin(known_, ", ")));
  }
}

}  // namespace berth::python
