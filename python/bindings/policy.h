#ifndef BERTH_PYTHON_POLICY_H_
#define BERTH_PYTHON_POLICY_H_

#include <memory>
#include <string>

#include "berth/policy.h"
#include "bindings/callback.h"

namespace berth::python {

// Reads a policy argument. A built-in policy's name goes into `name`, and the
// result is null. A Python policy goes into `custom`, and the result holds its
// functions.
std::shared_ptr<Callback> ReadPolicy(nb::handle policy, std::string& name,
                                     std::shared_ptr<Policy>& custom);

}  // namespace berth::python

#endif  // BERTH_PYTHON_POLICY_H_
