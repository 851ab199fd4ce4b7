#ifndef BERTH_TESTS_SIMULATION_SIMULATION_H_
#define BERTH_TESTS_SIMULATION_SIMULATION_H_

#include <cstdint>

#include "simulation/world.h"

namespace berth::simulation {

// Runs one service from start to shutdown, and returns the hash of the trace. A
// failed check ends the process.
uint64_t Simulate(uint64_t seed, Counts& counts, bool verbose);

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_SIMULATION_H_
