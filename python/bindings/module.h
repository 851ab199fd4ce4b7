// The parts of the module berth._core, one for each source file.

#ifndef BERTH_PYTHON_MODULE_H_
#define BERTH_PYTHON_MODULE_H_

#include <nanobind/nanobind.h>

#include "bindings/service.h"

namespace berth::python {

// The classes whose methods several files define.
struct SharedClasses {
  nb::class_<PyService> service;
  nb::class_<PyDevice> device;
};

void BindAllocation(nb::module_& module, SharedClasses& classes);
void BindBuffer(nb::module_& module, SharedClasses& classes);
void BindCheckpoints(nb::module_& module, SharedClasses& classes);
void BindCluster(nb::module_& module);
void BindCopies(nb::module_& module, SharedClasses& classes);
void BindCallbacks(nb::module_& module);
void BindFuture(nb::module_& module);
void BindLaunches(nb::module_& module, SharedClasses& classes);
void BindPolicies(nb::module_& module);
void BindSimulate(nb::module_& module);
void BindProcess(nb::module_& module);
SharedClasses BindService(nb::module_& module);
void BindSpilling(nb::module_& module, SharedClasses& classes);
void BindStatistics(nb::module_& module, SharedClasses& classes);
void BindStreams(nb::module_& module);

}  // namespace berth::python

#endif  // BERTH_PYTHON_MODULE_H_
