#include "bindings/errors.h"

#include "berth/reason.h"

namespace berth::python {
namespace {

const char* ErrorClassOf(absl::StatusCode code, Subject subject) {
  using enum absl::StatusCode;
  switch (code) {
    case kInvalidArgument:
      return "InvalidArgumentError";
    case kOutOfRange:
      return "OutOfRangeError";
    case kResourceExhausted:
      return "OutOfMemoryError";
    case kDeadlineExceeded:
      return "DeadlineExceededError";
    case kCancelled:
      return "CancelledError";
    case kUnavailable:
      return "UnavailableError";
    case kDataLoss:
      return "DataLossError";
    case kFailedPrecondition:
      return "FailedPreconditionError";
    case kUnimplemented:
      return "UnimplementedError";
    case kNotFound:
      return subject == Subject::kFile ? "MissingFileError" : "NotFoundError";
    case kAlreadyExists:
      return "AlreadyExistsError";
    case kPermissionDenied:
    case kUnauthenticated:
      return "PermissionDeniedError";
    default:
      return "InternalError";
  }
}

// Null for Reason::kNone.
const char* ReasonName(Reason reason) {
  switch (reason) {
    case Reason::kQueueFull:
      return "queue_full";
    case Reason::kDraining:
      return "draining";
    case Reason::kStalled:
      return "stalled";
    case Reason::kNeverFits:
      return "never_fits";
    case Reason::kStillRunning:
      return "still_running";
    case Reason::kNone:
      break;
  }
  return nullptr;
}

nb::object NewError(const char* type, std::string_view message) {
  return nb::module_::import_("berth._errors").attr(type)(ToText(message));
}

}  // namespace

nb::object MakeError(const absl::Status& status, Subject subject) {
  nb::object error =
      NewError(ErrorClassOf(status.code(), subject),
               {status.message().data(), status.message().size()});
  if (const char* const reason = ReasonName(ReasonOf(status)))
    error.attr("reason") = reason;
  return error;
}

void RaiseException(nb::handle exception) {
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

void RaiseStatus(const absl::Status& status, Subject subject) {
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  RaiseException(MakeError(status, subject));
}

void RaiseNamed(const char* type, std::string_view message) {
  RaiseException(NewError(type, message));
}

void RaiseWrongType(std::string_view what, std::string_view expected,
                    nb::handle actual) {
  const bool is_future = nb::hasattr(actual, "add_done_callback");
  RaiseNamed(
      "InvalidTypeError",
      absl::StrFormat("%s must be %s, not %s%s", std::string{what},
                      std::string{expected}, nb::inst_name(actual).c_str(),
                      is_future ? ". Await it, or call its result()" : ""));
}

nb::str ToText(std::string_view text) {
  const auto size = static_cast<Py_ssize_t>(text.size());
  PyObject* const decoded =
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): has a size.
      PyUnicode_DecodeUTF8(text.data(), size, "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

}  // namespace berth::python
