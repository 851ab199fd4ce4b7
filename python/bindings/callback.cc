#include "bindings/callback.h"

#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "bindings/errors.h"
#include "bindings/module.h"

namespace berth::python {
namespace {

struct CallbackList {
  void Traverse(GcVisitor& visit) const {
    for (const auto& callback : all) callback->Traverse(visit);
  }
  void DropCallbacks() const {
    for (const auto& callback : all) callback->Clear();
  }

  std::vector<std::shared_ptr<Callback>> all;
};

}  // namespace

std::shared_ptr<Callback> Callback::Of(const char* what, nb::handle function) {
  if (PyCallable_Check(function.ptr()) == 0)
    RaiseWrongType(what, "callable", function);
  // Calling one only makes a coroutine, which nothing would run.
  if (nb::cast<bool>(nb::module_::import_("inspect").attr(
          "iscoroutinefunction")(function)))
    RaiseNamed("InvalidTypeError",
               absl::StrCat(what, " cannot be an async function"));
  return Retain(std::make_unique<Callback>(nb::borrow(function)));
}

std::shared_ptr<Callback> Callback::OfSeveral(nb::tuple functions) {
  return Retain(std::make_unique<Callback>(std::move(functions)));
}

absl::Status Callback::Run(Invoke invoke) {
  absl::Status status = absl::FailedPreconditionError(
      "Python is exiting, or the service has shut down");
  RunWithGil([&] {
    // A reference of our own, since Clear can run during the call.
    const nb::object function = function_;
    if (!function.is_valid()) return;
    try {
      invoke(function);
      status = absl::OkStatus();
    } catch (const nb::python_error& error) {
      // The text has the traceback.
      status = absl::InternalError(error.what());
      if (!raised_->value.is_valid())
        raised_->value = nb::borrow(error.value());
    } catch (const std::exception& error) {
      status = absl::InternalError(error.what());
    }
  });
  return status;
}

void Callback::RunOrThrow(Invoke invoke) {
  if (const absl::Status status = Run(invoke); !status.ok())
    throw std::runtime_error(std::string{status.message()});
}

void Callback::Reraise() const {
  if (const nb::object raised = std::move(raised_->value); raised.is_valid())
    RaiseException(raised);
}

void Callback::RunAndReport(Invoke invoke) {
  Run([&](nb::handle function) {
    try {
      invoke(function);
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(function);
    }
  }).IgnoreError();
}

std::shared_ptr<Callback> Callbacks::Add(std::shared_ptr<Callback> callback) {
  if (callback == nullptr) return nullptr;
  if (!list_.is_valid()) list_ = nb::cast(CallbackList());
  nb::cast<CallbackList&>(list_).all.push_back(callback);
  return callback;
}

void Callbacks::Clear() {
  if (list_.is_valid()) nb::cast<const CallbackList&>(list_).DropCallbacks();
}

void BindCallbacks(nb::module_& module) {
  const nb::class_<CallbackList> list(module, "_CallbackList",
                                      GcSlots<CallbackList>());
}

}  // namespace berth::python
