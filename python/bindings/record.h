#ifndef BERTH_PYTHON_RECORD_H_
#define BERTH_PYTHON_RECORD_H_

#include <nanobind/nanobind.h>

#include "bindings/arguments.h"

namespace berth::python {

inline Annotated<"berth._errors.Error | None"> ErrorOrNone(
    const absl::Status& status) {
  return Annotated<"berth._errors.Error | None">(
      status.ok() ? nb::none() : MakeError(status));
}

// Declares a class of read-only fields, which prints as a dataclass does and
// has to_dict().
template <typename T>
nb::class_<T> BindRecord(nb::module_& module, const char* name,
                         const char* doc) {
  const auto in_python = [](const char* function) {
    return [function](nb::handle self) {
      return nb::module_::import_("berth._records").attr(function)(self);
    };
  };
  return nb::class_<T>(module, name, doc)
      .def("__repr__", in_python("describe"),
           nb::sig("def __repr__(self) -> str"))
      .def("to_dict", in_python("to_dict"),
           nb::sig("def to_dict(self) -> dict[str, typing.Any]"),
           "The fields by name. Nested records become dictionaries too.");
}

}  // namespace berth::python

#endif  // BERTH_PYTHON_RECORD_H_
