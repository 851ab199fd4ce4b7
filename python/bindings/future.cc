#include "bindings/future.h"

#include <nanobind/typing.h>

#include <algorithm>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "berth/completion_queue.h"
#include "berth/stream.h"
#include "bindings/module.h"
#include "core/fork.h"

namespace berth::python {
namespace {

// Not a static with an initialiser: the import releases the GIL, and a second
// thread would then wait for the initialiser while it holds the GIL.
nb::handle WaitingModule() {
  static constinit PyObject* module = nullptr;
  if (module == nullptr)
    module = nb::module_::import_("berth._waiting").release().ptr();
  return module;
}

}  // namespace

// A CompletionQueue of integer tokens. It holds no Python object, so Berth's
// threads need no GIL to add to it, and a closed event loop can be collected.
class PyCompletionQueue {
 public:
  int fd() const { return queue_->fd(); }

  // Returns a function, for any thread, that adds `token`.
  std::function<void()> Adder(uint64_t token) {
    return [post = queue_->executor(), &taken = taken_, token] {
      post([&taken, token] { taken.push_back(token); });
    };
  }

  std::vector<uint64_t> Take() {
    queue_->RunReady();
    return std::exchange(taken_, {});
  }

 private:
  const std::shared_ptr<CompletionQueue> queue_ =
      internal::LeakInChild(std::make_shared<CompletionQueue>(
          ValueOrRaise(CompletionQueue::Create())));
  std::vector<uint64_t> taken_;
};

// A future has room for one continuation, which calls all of these.
struct PyFuture::Watchers {
  void Add(std::function<void()> watcher) {
    const std::lock_guard lock(mutex);
    replied ? watcher() : waiting.push_back(std::move(watcher));
  }
  void OnReply() {
    const std::lock_guard lock(mutex);
    replied = true;
    for (const auto& watcher : std::exchange(waiting, {})) watcher();
  }

  std::mutex mutex;
  bool replied = false;
  std::vector<std::function<void()>> waiting;
};

PyFuture::~PyFuture() {
  if (core_ && take_) Abandon();
}

void PyFuture::Abandon() {
  if (!has_value_) return core_->Abandon();
  // Dropping a value can block, as unpinning does.
  WithoutGil([this] { core_->Abandon(); });
}

void PyFuture::Withdraw() {
  Cancel();
  if (!has_value_ || !take_) return;
  const auto unused = std::exchange(take_, nullptr);
  reply_ =
      absl::CancelledError("the task that awaited the request was cancelled");
  Abandon();
}

void PyFuture::Traverse(GcVisitor& visit) const {
  visit(sender_);
  if (reply_ && reply_->ok()) visit(**reply_);
  if (raised_ != nullptr) visit(raised_->value);
}

int PyFuture::Clear(PyObject* self) {
  if (const auto& raised = nb::inst_ptr<PyFuture>(self)->raised_)
    const nb::object dropped = std::move(raised->value);
  return 0;
}

bool PyFuture::Cancel() {
  if (done()) return false;
  WithoutGil([this] { core_->Cancel(); });
  return true;
}

bool PyFuture::Cancelled() {
  if (!done()) return false;
  TakeReply();
  return absl::IsCancelled(reply_->status());
}

void PyFuture::Wait(std::optional<double> timeout) {
  if (done()) return;
  if (in_policy) {
    RaiseStatus(absl::FailedPreconditionError(
        "a policy cannot wait for a request, which may be waiting for it"));
  }
  // Only a thread with the GIL can run the handler of a signal, such as Ctrl-C.
  constexpr absl::Duration kSignalInterval = absl::Milliseconds(50);
  absl::Duration left = ToTimeout("timeout", timeout);
  const absl::Time give_up =
      timeout ? absl::Now() + left : absl::InfiniteFuture();
  while (!WithoutGil(
      [&] { return core_->WaitFor(std::min(left, kSignalInterval)); })) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    left = give_up - absl::Now();
    if (left <= absl::ZeroDuration()) {
      RaiseStatus(absl::DeadlineExceededError(absl::StrFormat(
          "no reply came in %g s. The request goes on, unless you cancel it",
          *timeout)));
    }
  }
}

void PyFuture::TakeReply() {
  if (take_) {
    auto take = std::exchange(take_, nullptr);
    try {
      reply_ = take(*core_);
    } catch (const std::exception& error) {
      reply_ = absl::InternalError(error.what());
    }

    // The request has let go of its arrays, and the caller may count on that.
    ReleasePending();
  }
  // Converting the reply can run the garbage collector, and so switch threads.
  while (!reply_) WithoutGil(std::this_thread::yield);
}

nb::object PyFuture::Exception(std::optional<double> timeout) {
  Wait(timeout);
  TakeReply();
  if (reply_->ok()) return nb::none();
  if (raised_ != nullptr && raised_->value.is_valid()) return raised_->value;
  // A new exception each time. A kept one's traceback would hold the caller's
  // buffers until the next garbage collection.
  return MakeError(reply_->status(), subject_);
}

nb::object PyFuture::Result(std::optional<double> timeout) {
  if (const nb::object error = Exception(timeout); !error.is_none())
    RaiseException(error);
  return **reply_;
}

void PyFuture::Notify(PyCompletionQueue& queue, uint64_t token) {
  if (done()) return queue.Adder(token)();
  if (watchers_ == nullptr) {
    watchers_ = std::make_shared<Watchers>();
    auto next = std::make_unique<internal::Continuation>();
    next->executor = internal::RunDirectly;
    next->callback = [watchers = watchers_] { watchers->OnReply(); };
    if (core_->Attach(std::move(next)) != nullptr) watchers_->OnReply();
  }
  watchers_->Add(queue.Adder(token));
}

absl::Status PyFuture::MakeStreamWait(const Stream& stream) const {
  auto* const state = dynamic_cast<internal::FutureState<void>*>(core_.get());
  if (state == nullptr) {
    return absl::InvalidArgumentError(
        "a stream can wait only for a future whose result is None");
  }
  Future<void> borrowed{internal::StatePtr<void>(state)};
  absl::Status status = stream.Wait(borrowed);
  internal::Access::TakeState(borrowed);
  return status;
}

void BindFuture(nb::module_& module) {
  nb::class_<PyCompletionQueue>(
      module, "CompletionQueue",
      "Tokens of finished futures, for berth._waiting.")
      .def(nb::init<>())
      .def("fileno", &PyCompletionQueue::fd,
           "A descriptor that is readable while the queue has tokens.")
      .def("take", &PyCompletionQueue::Take, "Removes and returns the tokens.")
      .def(
          "add_when_done",
          [](PyCompletionQueue& queue, PyFuture& future, uint64_t token) {
            future.Notify(queue, token);
          },
          "future"_a, "token"_a,
          nb::sig("def add_when_done(self, future: Future[typing.Any], token: "
                  "int) -> None"),
          "Adds `token` once `future` is done.");

  // What needs asyncio or threading is written in Python.
  const auto in_python = [](const char* name) {
    return [name](nb::handle self, const nb::args& arguments) {
      return WaitingModule().attr(name)(self, *arguments);
    };
  };
  static PyType_Slot slots[] = {
      TraverseSlot<PyFuture>(),
      {Py_tp_clear, reinterpret_cast<void*>(PyFuture::Clear)},
      {0, nullptr}};
  module.def(
      "withdraw", [](PyFuture& future) { future.Withdraw(); }, "future"_a,
      nb::sig("def withdraw(future: Future[typing.Any]) -> None"),
      "Cancels a request whose task was cancelled, and drops its unread "
      "value.");
  module.attr("T") = nb::type_var("T", "covariant"_a = true);
  nb::class_<PyFuture>(
      module, "Future", nb::is_generic(), nb::type_slots(slots),
      nb::sig(
          "class Future(collections.abc.Coroutine[typing.Any, typing.Any, T])"),
      "The eventual reply to a request, which is already under way.\n\n"
      "Call result(), await the future, or pass it to asyncio.create_task or "
      "asyncio.gather. Cancelling the task cancels the request. Dropping the "
      "future does not, and a failure that nobody read is logged.")
      .def("done", &PyFuture::done, "Whether the reply has arrived.")
      .def("result", &PyFuture::Result, "timeout"_a = nb::none(),
           nb::sig("def result(self, timeout: float | None = None) -> T"),
           "Waits without the GIL, and returns the value or raises the "
           "error.\n\n"
           "After `timeout` seconds it raises TimeoutError, and the request "
           "goes on.")
      .def("exception", &PyFuture::Exception, "timeout"_a = nb::none(),
           nb::sig("def exception(self, timeout: float | None = None) -> "
                   "BaseException | None"),
           "Waits as result() does, and returns the error or None.")
      .def("cancel", &PyFuture::Cancel,
           "Asks to cancel the request. False if the reply has already "
           "arrived.\n\n"
           "Only the reply says whether the request took effect.")
      .def("cancelled", &PyFuture::Cancelled,
           "Whether the reply has arrived and is a CancelledError.")
      .def("add_done_callback", in_python("add_done_callback"),
           nb::sig("def add_done_callback(self, callback: "
                   "collections.abc.Callable[[Future[T]], object], /) -> None"),
           "Calls `callback(future)` on Berth's callback thread, or at once if "
           "the future is done. An exception from it is logged.")
      .def("__await__", in_python("wait"),
           nb::sig("def __await__(self) -> "
                   "collections.abc.Generator[typing.Any, None, T]"))
      .def("send", in_python("send"),
           nb::sig("def send(self, value: typing.Any, /) -> typing.Any"),
           "Part of the coroutine protocol, for asyncio.")
      .def("throw", in_python("throw"),
           nb::sig("def throw(self, *exception: typing.Any) -> typing.Any"),
           "Part of the coroutine protocol, for asyncio.")
      .def(
          "close", [](const PyFuture& /*self*/) {},
          "Part of the coroutine protocol, for asyncio. It does nothing.")
      .def("__repr__", [](const PyFuture& self) {
        return self.done() ? "<berth.Future done>" : "<berth.Future pending>";
      });
}

}  // namespace berth::python
