#ifndef BERTH_PYTHON_FUTURE_H_
#define BERTH_PYTHON_FUTURE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/future.h"
#include "bindings/arguments.h"
#include "bindings/callback.h"
#include "service/access.h"

namespace berth::python {

class PyCompletionQueue;

// The Python class Future. Unlike berth::Future, it keeps its result, and any
// number of threads and tasks may wait for it. Use it with the GIL.
class PyFuture {
 public:
  // `convert` turns the reply's value into one that nanobind can return.
  // `sender` is the service or cluster, which the future keeps running.
  // `convert` must own no Python object, as the garbage collector cannot see
  // into it.
  template <typename T, typename Convert>
  PyFuture(Future<T> future, nb::handle sender, Convert convert)
      : core_(internal::Access::TakeState(future)),
        has_value_(!std::is_void_v<T>),
        sender_(nb::borrow(sender)),
        take_([convert = std::move(convert)](
                  internal::FutureCore& core) -> absl::StatusOr<nb::object> {
          using State =
              internal::FutureState<typename internal::WireOf<T>::Type>;
          auto reply =
              Future<T>(internal::StatePtr<T>(&static_cast<State&>(core)))
                  .Get();
          if constexpr (std::is_void_v<T>) {
            if (!reply.ok()) return reply;
            return convert();
          } else {
            if (!reply.ok()) return reply.status();
            return nb::cast(convert(*std::move(reply)));
          }
        }) {}
  PyFuture(PyFuture&&) noexcept = default;
  ~PyFuture();

  // If the request fails after `callback` raised, Result raises that exception.
  void set_callback(const Callback& callback) { raised_ = callback.raised(); }
  void set_subject(Subject subject) { subject_ = subject; }

  bool done() const { return reply_ || core_->ready(); }
  bool Cancel();
  bool Cancelled();
  // Cancels the request, and drops its value if it has one that nobody has
  // read. A cancelled task would otherwise keep a residency or a buffer for as
  // long as the task object lives.
  void Withdraw();
  nb::object Result(std::optional<double> timeout);
  // None if the request succeeded.
  nb::object Exception(std::optional<double> timeout);

  // Adds `token` to `queue` when the reply arrives.
  void Notify(PyCompletionQueue& queue, uint64_t token);
  // As Stream::Wait, or else a blocking wait. Call without the GIL.
  absl::Status MakeStreamWait(const Stream& stream) const;

  void Traverse(GcVisitor& visit) const;
  // The tp_clear slot. A kept exception's traceback can refer to the future.
  static int Clear(PyObject* self);

 private:
  struct Watchers;

  // Drops the reply, which has not been taken, now or when it arrives.
  void Abandon();

  void Wait(std::optional<double> timeout);
  void TakeReply();

  internal::RefPtr<internal::FutureCore> core_;
  bool has_value_;
  nb::object sender_;
  // Null once the reply is being taken.
  absl::AnyInvocable<absl::StatusOr<nb::object>(internal::FutureCore&)> take_;
  std::optional<absl::StatusOr<nb::object>> reply_;
  std::shared_ptr<RaisedException> raised_;
  std::shared_ptr<Watchers> watchers_;
  Subject subject_ = Subject::kOther;
};

// A PyFuture, which stubs show as Future[T].
template <typename T>
struct FutureOf : PyFuture {
  using PyFuture::PyFuture;
};
using FutureOfNone = FutureOf<nb::none>;

template <typename T, typename Convert>
FutureOf<std::invoke_result_t<Convert, T>> ToPython(Future<T> future,
                                                    nb::handle sender,
                                                    Convert convert) {
  return {std::move(future), sender, std::move(convert)};
}
template <typename T>
FutureOf<T> ToPython(Future<T> future, nb::handle sender) {
  return {std::move(future), sender, [](T value) { return value; }};
}
inline FutureOfNone ToPython(Future<void> future, nb::handle sender) {
  return {std::move(future), sender, [] { return nb::object(nb::none()); }};
}

}  // namespace berth::python

// nb::typed would do, but for copying its value.
template <typename T>
struct nanobind::detail::type_caster<berth::python::FutureOf<T>> {
  using Future = berth::python::PyFuture;

  // NOLINTNEXTLINE(readability-identifier-naming): nanobind's name.
  static constexpr auto Name = make_caster<typed<Future, T>>::Name;

  static handle from_cpp(Future&& future, rv_policy /*policy*/,
                         cleanup_list* cleanup) noexcept {
    return make_caster<Future>::from_cpp(std::move(future), rv_policy::move,
                                         cleanup);
  }
};

#endif  // BERTH_PYTHON_FUTURE_H_
