#ifndef BERTH_TESTS_SIMULATION_SIMULATED_BACKEND_H_
#define BERTH_TESTS_SIMULATION_SIMULATED_BACKEND_H_

#include "simulation/machine.h"

namespace berth::simulation {

// Points the back end named kBackendName at `machine`, which must outlive all
// that is opened on it. The back end fails the run if the service misuses it.
void AttachBackend(Machine& machine);

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_SIMULATED_BACKEND_H_
