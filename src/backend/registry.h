// The back ends of this build, by name.

#ifndef BERTH_BACKEND_REGISTRY_H_
#define BERTH_BACKEND_REGISTRY_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "backend/backend.h"

namespace berth::internal {

// InvalidArgument for an unknown name, and NotFound for a back end that this
// build left out.
absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(absl::string_view name);

}  // namespace berth::internal

#endif  // BERTH_BACKEND_REGISTRY_H_
