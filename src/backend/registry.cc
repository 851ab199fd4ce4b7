#include "backend/registry.h"

#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "backend_list.h"
#include "core/status_macros.h"

namespace berth::internal {

// CMake generates BERTH_BUILT_BACKENDS from the subfolders here. Unlike
// self-registration, an explicit list survives linking from a static library.
#define BERTH_DECLARE(name)               \
  namespace name {                        \
  std::unique_ptr<Backend> MakeBackend(); \
  }
BERTH_BUILT_BACKENDS(BERTH_DECLARE)
#undef BERTH_DECLARE

namespace {

// A placeholder for a back end that was not built. Its errors give the reason.
class UnbuiltBackend final : public Backend {
 public:
  UnbuiltBackend(const char* name, const char* why)
      : name_(name),
        why_(absl::NotFoundError(
            absl::StrCat("this build has no ", name, " back end: ", why))) {}

  backend::Identity identity() const override {
    return {.name = name_, .torch_device_type = name_};
  }
  absl::StatusOr<std::vector<uint64_t>> Enumerate() override { return why_; }
  absl::StatusOr<std::vector<std::shared_ptr<Processor>>> Open(
      std::span<const int> /*ordinals*/,
      const OpenOptions& /*options*/) override {
    return why_;
  }

 private:
  const char* const name_;
  const absl::Status why_;
};

class Registry {
 public:
  // Never destroyed, since a static Service can outlive any other static.
  static Registry& Get() {
    static auto* const registry = new Registry();
    return *registry;
  }

  absl::Status Add(std::unique_ptr<Backend> backend) {
    backend::Identity identity = backend->identity();
    const auto is_plain = [](char c) {
      return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '_';
    };
    const std::string name = identity.name;
    if (name.empty() || name == "auto" ||
        !std::ranges::all_of(name, is_plain)) {
      return absl::InvalidArgumentError(
          absl::StrFormat("\"%s\" cannot name a back end: use lower-case "
                          "letters, digits and underscores, and not auto",
                          absl::Utf8SafeCHexEscape(name)));
    }
    const std::lock_guard lock(mutex_);
    if (std::ranges::any_of(entries_, [&](const RegisteredBackend* other) {
          return other->identity.name == name;
        })) {
      return absl::AlreadyExistsError(
          absl::StrCat("there is a back end called ", name, " already"));
    }
    const auto place =
        std::ranges::find_if(entries_, [&](const RegisteredBackend* other) {
          return other->identity.rank < identity.rank;
        });
    entries_.insert(
        place, new RegisteredBackend{std::move(identity), std::move(backend)});
    return absl::OkStatus();
  }

  std::vector<const RegisteredBackend*> entries() {
    const std::lock_guard lock(mutex_);
    return entries_;
  }

 private:
  Registry() {
#define BERTH_ADD(name) BERTH_CHECK(Add(name::MakeBackend()).ok());
    BERTH_BUILT_BACKENDS(BERTH_ADD)
#undef BERTH_ADD
#define BERTH_ADD(name, why) \
  BERTH_CHECK(Add(std::make_unique<UnbuiltBackend>(#name, why)).ok());
    BERTH_LEFT_OUT_BACKENDS(BERTH_ADD)
#undef BERTH_ADD
    // Hold the lock across fork, so that a child never finds it taken.
    const auto unlock = [] { Get().mutex_.unlock(); };
    pthread_atfork([] { Get().mutex_.lock(); }, unlock, unlock);
  }

  std::mutex mutex_;
  std::vector<const RegisteredBackend*> entries_;
};

}  // namespace

absl::StatusOr<std::vector<uint64_t>> RegisteredBackend::Enumerate() const {
  absl::StatusOr<std::vector<uint64_t>> sizes = backend->Enumerate();
  known_count = sizes.ok() ? static_cast<int>(sizes->size()) : 0;
  if (!sizes.ok() || !sizes->empty()) return sizes;
  return absl::NotFoundError(
      absl::StrCat("the ", identity.name, " back end sees no device"));
}

absl::Status RegisteredBackend::CheckOrdinal(int ordinal) const {
  if (ordinal < known_count) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(const std::vector<uint64_t> sizes, Enumerate());
  if (std::cmp_less(ordinal, sizes.size())) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("there is no %s:%d; the last is %s:%d", identity.name,
                      ordinal, identity.name, sizes.size() - 1));
}

std::vector<const RegisteredBackend*> AllBackends() {
  return Registry::Get().entries();
}

absl::StatusOr<const RegisteredBackend*> FindBackend(absl::string_view name) {
  std::vector<absl::string_view> known;
  for (const RegisteredBackend* entry : AllBackends()) {
    if (entry->identity.name == name) return entry;
    known.emplace_back(entry->identity.name);
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "there is no back end \"%s\"; there are %s",
      absl::Utf8SafeCHexEscape(name), absl::StrJoin(known, ", ")));
}

absl::StatusOr<Detection> DetectBackend() {
  std::vector<std::string> reasons;
  for (const RegisteredBackend* entry : AllBackends()) {
    absl::Status available = entry->Enumerate().status();
    if (available.ok()) return Detection{entry, absl::StrJoin(reasons, "; ")};
    // Report a broken driver, rather than fall back as if there were no GPU.
    if (!absl::IsNotFound(available)) return available;
    reasons.emplace_back(available.message());
  }
  return absl::NotFoundError(absl::StrJoin(reasons, "; "));
}

}  // namespace berth::internal

namespace berth::backend {

absl::Status Register(std::unique_ptr<Backend> backend) {
  if (backend == nullptr)
    return absl::InvalidArgumentError("the back end is null");
  return internal::Registry::Get().Add(std::move(backend));
}

}  // namespace berth::backend
