// The actions that clients run in the sweep, the stress test and the soak test.
// The service needs two devices or more.

#ifndef BERTH_TESTS_RELIABILITY_ACTIONS_H_
#define BERTH_TESTS_RELIABILITY_ACTIONS_H_

#include <span>

#include "reliability/client.h"

namespace berth::test {

// One action for each kind of memory, copy and launch. They all succeed on an
// otherwise idle service.
std::span<const Action> WorkActions();

// Actions with cancels, deadlines, callbacks, waits for memory, drains and
// statistics. Their results depend on timing.
std::span<const Action> ControlActions();

}  // namespace berth::test

#endif  // BERTH_TESTS_RELIABILITY_ACTIONS_H_
