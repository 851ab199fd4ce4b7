// The back ends of this process, by name. Thread-safe.

#ifndef BERTH_BACKEND_REGISTRY_H_
#define BERTH_BACKEND_REGISTRY_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "backend/backend.h"

namespace berth::internal {

// A registered back end. It lives until the process ends.
struct RegisteredBackend {
  backend::Identity identity;
  std::unique_ptr<Backend> backend;
  // The number of processors that the last Enumerate found.
  mutable std::atomic<int> known_count = 0;
  // Whether a service has registered the exit handler for this back end.
  mutable std::atomic<bool> has_exit_handler = false;

  // Calls Backend::Enumerate, and turns an empty list into NotFound.
  absl::StatusOr<std::vector<uint64_t>> Enumerate() const;
  // InvalidArgument for a bad ordinal. Skips Enumerate if below `known_count`.
  absl::Status CheckOrdinal(int ordinal) const;
  // The ordinals that NAME:INDEX stands for, where `name` is the back end's
  // name or alias. With no index, those of all its usable processors. Never
  // empty.
  absl::StatusOr<std::vector<int>> Select(absl::string_view name,
                                          std::optional<int> index) const;
};

// All registered back ends, highest rank first.
std::vector<const RegisteredBackend*> AllBackends();

// Finds a back end by its name or alias. InvalidArgument if there is none.
absl::StatusOr<const RegisteredBackend*> FindBackend(absl::string_view name);

struct Detection {
  const RegisteredBackend* best = nullptr;
  // The processors of `best` that automatic detection picks.
  std::vector<int> ordinals = {};
  // Why each back end of higher rank than `best` is unavailable.
  std::string passed_over = {};
};
absl::StatusOr<Detection> DetectBackend();

}  // namespace berth::internal

#endif  // BERTH_BACKEND_REGISTRY_H_
