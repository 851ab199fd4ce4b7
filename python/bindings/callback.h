#ifndef BERTH_PYTHON_CALLBACK_H_
#define BERTH_PYTHON_CALLBACK_H_

#include <nanobind/nanobind.h>

#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "bindings/gc.h"
#include "bindings/interpreter.h"

namespace berth::python {

// The first exception that a Callback has raised, if any.
struct RaisedException final : PythonResource {
  nb::object value;
};

// A Python function, or a tuple of them, that Berth's threads may call and
// drop.
class Callback final : public PythonResource {
 public:
  // Calls the function, which it is given, and converts the result.
  using Invoke = absl::FunctionRef<void(nb::handle function)>;

  // Raises unless `function` is callable. `what` names it in the message.
  static std::shared_ptr<Callback> Of(const char* what, nb::handle function);
  static std::shared_ptr<Callback> OfSeveral(nb::tuple functions);

  // Runs `invoke` with the GIL. An exception gives an Internal status, and the
  // first one is kept in raised().
  absl::Status Run(Invoke invoke);
  // Like Run, but throws the failure as a C++ exception. Berth turns that into
  // the status of the request.
  void RunOrThrow(Invoke invoke);
  // Like Run, where no request can fail. An exception goes to
  // sys.unraisablehook.
  void RunAndReport(Invoke invoke);

  // These need the GIL.

  const std::shared_ptr<RaisedException>& raised() const { return raised_; }
  // Raises that exception, if there is one.
  void Reraise() const;
  // Only one Python object may report these references as its own.
  void Traverse(GcVisitor& visit) const {
    visit(function_);
    visit(raised_->value);
  }
  // Drops the function. Later calls fail.
  void Clear() {
    const nb::object function = std::move(function_);
    const nb::object exception = std::move(raised_->value);
  }

  explicit Callback(nb::object function) : function_(std::move(function)) {}

 private:
  nb::object function_;
  const std::shared_ptr<RaisedException> raised_ =
      Retain(std::make_unique<RaisedException>());
};

// The long-lived callbacks of a service or a cluster. Needs the GIL.
class Callbacks {
 public:
  // Returns `callback`, which may be null.
  std::shared_ptr<Callback> Add(std::shared_ptr<Callback> callback);
  void Traverse(GcVisitor& visit) const { visit(list_); }
  void Clear();

 private:
  // A Python object with a finalizer of its own, because a subclass's __del__
  // would replace the service's. Null until the first callback is added.
  nb::object list_;
};

}  // namespace berth::python

#endif  // BERTH_PYTHON_CALLBACK_H_
