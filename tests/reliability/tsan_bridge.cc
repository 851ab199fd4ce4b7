// Shows ThreadSanitizer the synchronisation inside CAF's and Abseil's shared
// libraries, which are not instrumented. The definitions here override the
// libraries' own in a test program, and forward to them. Each adds only an
// ordering that the library really gives. A suppression would also hide every
// race in an actor's handler, since every handler has CAF on its stack.

#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include <atomic>
#include <caf/actor_control_block.hpp>
#include <caf/blocking_actor.hpp>
#include <caf/ref_counted.hpp>
#include <caf/scheduled_actor.hpp>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "core/status_macros.h"

// Stops at the first report. ThreadSanitizer looks this function up by name.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __tsan_default_options() { return "halt_on_error=1"; }

namespace {

// Calls the library's own definition. A member function takes `this` first.
template <typename Result, typename... Arguments>
class Original {
 public:
  explicit Original(const char* symbol)
      : function_(reinterpret_cast<Function>(dlsym(RTLD_NEXT, symbol))) {
    BERTH_CHECK(function_ != nullptr);
  }

  Result operator()(Arguments... arguments) const {
    return function_(std::forward<Arguments>(arguments)...);
  }

 private:
  using Function = Result (*)(Arguments...);

  const Function function_;
};

template <typename Actor>
using Enqueue =
    Original<void, Actor*, caf::mailbox_element_ptr, caf::execution_unit*>;

// Drops a reference in instrumented code, and returns true. For the last
// reference it only acquires the earlier drops and returns false, so that the
// library destroys the object.
template <typename Count>
bool DropUnlessLast(std::atomic<Count>& references) {
  Count seen = references.load(std::memory_order_acquire);
  while (seen > 1) {
    if (references.compare_exchange_weak(seen, seen - 1,
                                         std::memory_order_acq_rel))
      return true;
  }
  return false;
}

}  // namespace

namespace caf {

// Sending a message happens before handling it. No other threads are ordered.

void scheduled_actor::enqueue(mailbox_element_ptr ptr, execution_unit* eu) {
  static const Enqueue<scheduled_actor> original(
      "_ZN3caf15scheduled_actor7enqueueESt10unique_ptrINS_15mailbox_elementENS_"
      "6detail8disposerEEPNS_14execution_unitE");
  __tsan_release(ptr.get());
  original(this, std::move(ptr), eu);
}

scheduled_actor::activation_result scheduled_actor::reactivate(
    mailbox_element& x) {
  static const Original<activation_result, scheduled_actor*, mailbox_element&>
      original("_ZN3caf15scheduled_actor10reactivateERNS_15mailbox_elementE");
  __tsan_acquire(&x);
  return original(this, x);
}

void blocking_actor::enqueue(mailbox_element_ptr ptr, execution_unit* eu) {
  static const Enqueue<blocking_actor> original(
      "_ZN3caf14blocking_actor7enqueueESt10unique_ptrINS_15mailbox_elementENS_"
      "6detail8disposerEEPNS_14execution_unitE");
  __tsan_release(ptr.get());
  original(this, std::move(ptr), eu);
}

intrusive::task_result blocking_actor::mailbox_visitor::operator()(
    mailbox_element& x) {
  static const Original<intrusive::task_result, mailbox_visitor*,
                        mailbox_element&>
      original(
          "_ZN3caf14blocking_actor15mailbox_visitorclERNS_15mailbox_elementE");
  __tsan_acquire(&x);
  return original(this, x);
}

// Dropping a reference happens before the object's destruction.

void ref_counted::deref() const noexcept {
  static const Original<void, const ref_counted*> original(
      "_ZNK3caf11ref_counted5derefEv");
  if (!DropUnlessLast(rc_)) original(this);
}

void intrusive_ptr_release(actor_control_block* x) {
  static const Original<void, actor_control_block*> original(
      "_ZN3caf21intrusive_ptr_releaseEPNS_19actor_control_blockE");
  if (!DropUnlessLast(x->strong_refs)) original(x);
}

void intrusive_ptr_release_weak(actor_control_block* x) {
  static const Original<void, actor_control_block*> original(
      "_ZN3caf26intrusive_ptr_release_weakEPNS_19actor_control_blockE");
  if (!DropUnlessLast(x->weak_refs)) original(x);
}

}  // namespace caf

void absl::Status::UnrefNonInlined(uintptr_t rep) {
  static const Original<void, uintptr_t> original(
      "_ZN4absl7debian36Status15UnrefNonInlinedEm");
  if (!DropUnlessLast(RepToPointer(rep)->ref)) original(rep);
}
