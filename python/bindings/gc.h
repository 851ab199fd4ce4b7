// Lets Python's garbage collector free a service whose callbacks refer back to
// it, as in `self.service = Service(on_pressure=self.evict)`.

#ifndef BERTH_PYTHON_GC_H_
#define BERTH_PYTHON_GC_H_

#include <nanobind/nanobind.h>

namespace berth::python {

namespace nb = nanobind;

// Reports to the collector the references that one object owns.
class GcVisitor {
 public:
  GcVisitor(visitproc visit, void* arg) : visit_(visit), arg_(arg) {}

  // `object` may be null.
  void operator()(nb::handle object) {
    if (result_ == 0 && object.is_valid()) result_ = visit_(object.ptr(), arg_);
  }
  int result() const { return result_; }

 private:
  const visitproc visit_;
  void* const arg_;
  int result_ = 0;
};

// The tp_traverse slot of a class that has `void Traverse(GcVisitor&) const`.
template <typename T>
PyType_Slot TraverseSlot() {
  const traverseproc traverse = [](PyObject* self, visitproc visit, void* arg) {
    GcVisitor visitor(visit, arg);
    visitor(reinterpret_cast<PyObject*>(Py_TYPE(self)));
    if (nb::inst_ready(self)) nb::inst_ptr<T>(self)->Traverse(visitor);
    return visitor.result();
  };
  return {Py_tp_traverse, reinterpret_cast<void*>(traverse)};
}

// The slots of a class that has Traverse, and `void DropCallbacks()` if Berth's
// threads call its functions. That runs as the finalizer, so that no thread
// calls a function that the collector has begun to clear.
template <typename T>
nb::type_slots GcSlots() {
  static PyType_Slot slots[3] = {TraverseSlot<T>()};
  if constexpr (requires(T & object) { object.DropCallbacks(); }) {
    const destructor finalize = [](PyObject* self) {
      if (nb::inst_ready(self)) nb::inst_ptr<T>(self)->DropCallbacks();
    };
    slots[1] = {Py_tp_finalize, reinterpret_cast<void*>(finalize)};
  }
  return nb::type_slots(slots);
}

}  // namespace berth::python

#endif  // BERTH_PYTHON_GC_H_
