// What the clients of the sweep, the stress test and the soak do. The service
// needs two devices or more.

#ifndef BERTH_TESTS_RELIABILITY_ACTIONS_H_
#define BERTH_TESTS_RELIABILITY_ACTIONS_H_

#include <span>

#include "reliability/client.h"

namespace berth::test {

// Each kind of memory, copy and launch. On a quiet service they all succeed.
std::span<const Action> WorkActions();

// Cancels, deadlines, callbacks, waits for memory, and the requests about the
// service itself. How they end depends on timing.
std::span<const Action> ControlActions();

}  // namespace berth::test

#endif  // BERTH_TESTS_RELIABILITY_ACTIONS_H_
