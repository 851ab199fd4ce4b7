#include "bindings/module.h"

#include "core/fork.h"

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's signature.
NB_MODULE(_core, module) {
  namespace python = berth::python;

  module.doc() = "The compiled part of Berth. Import its names from `berth`.";
  module.attr("VERSION") = BERTH_VERSION;
  // Objects that Berth's threads still hold at exit are left alone on purpose.
  nanobind::set_leak_warnings(false);
  berth::internal::WatchForks();

  python::BindCallbacks(module);
  python::BindFuture(module);
  python::SharedClasses classes = python::BindService(module);
  python::BindBuffer(module, classes);
  python::BindAllocation(module, classes);
  python::BindCopies(module, classes);
  python::BindSpilling(module, classes);
  python::BindCheckpoints(module, classes);
  python::BindStreams(module);
  python::BindLaunches(module, classes);
  python::BindStatistics(module, classes);
  python::BindPolicies(module);
  python::BindSimulate(module);
  python::BindCluster(module);
  python::BindProcess(module);
}
