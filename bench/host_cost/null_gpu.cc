#include "bench/host_cost/null_gpu.h"

#include <dlfcn.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

absl::Status CheckFeaturesAreOn(const Capabilities& can) {
  for (const auto& [name, on] :
       {std::pair("copy_kernel", can.copy_kernel),
        std::pair("batch_copy", can.batch_copy),
        std::pair("virtual_memory", can.virtual_memory),
        std::pair("pinned_virtual_memory", can.pinned_virtual_memory)}) {
    if (!on) {
      return absl::FailedPreconditionError(
          absl::StrCat(name, " is off over the null driver"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BerthCopies> NullGpu::CheckedCopies(
    const CopyShape& shape,
    const std::function<absl::Status(const BerthCopies&)>& copy) const {
  driver.move_bytes = true;
  BERTH_ASSIGN_OR_RETURN(BerthCopies copies,
                         BerthCopies::Create(service, shape, kHostAccess));
  BERTH_RETURN_IF_ERROR(copies.ClearDestination());
  BERTH_RETURN_IF_ERROR(copy(copies));
  BERTH_RETURN_IF_ERROR(copies.Check());
  driver.move_bytes = false;
  return copies;
}

Experiment OnNullGpu(const std::string& name, absl::Duration budget,
                     std::function<absl::Status(const NullGpu&)> run) {
  return {
      name, budget,
      [name, budget, run = std::move(run)](
          const Settings& settings, const RowSink& report) -> absl::Status {
        // Its soname is libcuda.so.1, so the back end's dlopen finds it
        // loaded.
        void* const library = dlopen("libberth_null_driver.so", RTLD_NOW);
        if (library == nullptr) {
          report.Skip(name, absl::StrCat("the null driver is built only with "
                                         "the CUDA Toolkit: ",
                                         dlerror()));
          return absl::OkStatus();
        }
        auto& driver = *static_cast<NullDriverControls*>(
            dlsym(library, kNullDriverControlsSymbol));
        // BERTH_CUDA_DISABLE is meant for a real driver.
        unsetenv("BERTH_CUDA_DISABLE");
        // A long stall timeout, as an experiment may block the device actor in
        // a driver call.
        BERTH_ASSIGN_OR_RETURN(
            const Service service,
            Service::Start({.devices = "cuda:0", .stall_timeout = budget}));
        BERTH_RETURN_IF_ERROR(
            CheckFeaturesAreOn(service.device(0).properties().capabilities));
        return run({settings, report, service, driver});
      }};
}

}  // namespace berth::bench
