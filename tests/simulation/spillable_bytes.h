#ifndef BERTH_TESTS_SIMULATION_SPILLABLE_BYTES_H_
#define BERTH_TESTS_SIMULATION_SPILLABLE_BYTES_H_

#include <cstddef>
#include <vector>

#include "berth/internal/view.h"
#include "simulation/machine.h"

namespace berth::simulation {

// Reads a spillable buffer's bytes without a request, from wherever the service
// says that they are. The bytes of moving pages are ByteModel::kUnspecified.
// Fails the run if a page that counts as resident is not mapped.
std::vector<std::byte> PeekAtSpillable(Machine& machine,
                                       const internal::View& buffer);

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_SPILLABLE_BYTES_H_
