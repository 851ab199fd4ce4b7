#include "backend/registry.h"

#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
// Written by the build from the folders beside this file. A list, unlike
// self-registration, survives being linked from a static library.
#include "backend_list.h"

namespace berth::internal {

#define BERTH_DECLARE(name)               \
  namespace name {                        \
  std::unique_ptr<Backend> MakeBackend(); \
  }
BERTH_BUILT_BACKENDS(BERTH_DECLARE)
#undef BERTH_DECLARE

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(absl::string_view name) {
  std::vector<std::string> known;
#define BERTH_TRY(built)                           \
  if (name == #built) return built::MakeBackend(); \
  known.emplace_back(#built);
  BERTH_BUILT_BACKENDS(BERTH_TRY)
#undef BERTH_TRY

#define BERTH_EXPLAIN(left_out, why)                          \
  if (name == #left_out) {                                    \
    return absl::NotFoundError("this build has no " #left_out \
                               " back end: " why);            \
  }
  BERTH_LEFT_OUT_BACKENDS(BERTH_EXPLAIN)
#undef BERTH_EXPLAIN

  return absl::InvalidArgumentError(
      absl::StrFormat("there is no back end \"%s\"; this build has %s",
                      absl::CHexEscape(name), absl::StrJoin(known, ", ")));
}

}  // namespace berth::internal
