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

absl::Status NoSuchIndex(absl::string_view name, int index, size_t count) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "there is no %s:%d; the last is %s:%d", name, index, name, count - 1));
}

// The ordinals of the processors whose description has `flag`, or of all.
absl::StatusOr<std::vector<int>> OrdinalsWith(
    const RegisteredBackend& entry, bool backend::Description::*flag) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<uint64_t> sizes, entry.Enumerate());
  std::vector<int> ordinals;
  for (int ordinal = 0; std::cmp_less(ordinal, sizes.size()); ++ordinal) {
    if (flag == nullptr || entry.backend->Describe(ordinal).*flag)
      ordinals.push_back(ordinal);
  }
  return ordinals;
}

// The usable processors among `ordinals`. If there is none, the error gives
// every reason, and is Unimplemented unless a driver is broken.
absl::StatusOr<std::vector<int>> KeepUsable(const RegisteredBackend& entry,
                                            std::span<const int> ordinals) {
  std::vector<int> usable;
  std::vector<std::string> reasons;
  absl::StatusCode code = absl::StatusCode::kUnimplemented;
  for (const int ordinal : ordinals) {
    const backend::Description found = entry.backend->Describe(ordinal);
    if (found.usable.ok()) {
      usable.push_back(ordinal);
      continue;
    }
    if (!absl::IsUnimplemented(found.usable)) code = found.usable.code();
    reasons.push_back(absl::StrFormat("%s:%d (%s) cannot be used: %s",
                                      entry.identity.name, ordinal, found.name,
                                      found.usable.message()));
  }
  if (usable.empty()) return absl::Status(code, absl::StrJoin(reasons, "; "));
  return usable;
}

// NotFound if the back end has nothing for automatic detection.
absl::StatusOr<std::vector<int>> DetectProcessors(
    const RegisteredBackend& entry) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<int> ordinals,
                         OrdinalsWith(entry, &backend::Description::automatic));
  if (ordinals.empty()) {
    return absl::NotFoundError(
        absl::StrCat("no ", entry.identity.name, " device is a GPU"));
  }
  absl::StatusOr<std::vector<int>> usable = KeepUsable(entry, ordinals);
  if (!absl::IsUnimplemented(usable.status())) return usable;
  return absl::NotFoundError(usable.status().message());
}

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
  return NoSuchIndex(identity.name, ordinal, sizes.size());
}

absl::StatusOr<std::vector<int>> RegisteredBackend::Select(
    absl::string_view name, std::optional<int> index) const {
  BERTH_ASSIGN_OR_RETURN(
      const std::vector<int> ordinals,
      OrdinalsWith(*this, name == identity.name
                              ? nullptr
                              : &backend::Description::has_alias));
  if (ordinals.empty()) {
    return absl::NotFoundError(
        absl::StrFormat("none of the %d %s devices is an %s device",
                        known_count.load(), identity.name, name));
  }
  if (!index) return KeepUsable(*this, ordinals);
  if (std::cmp_greater_equal(*index, ordinals.size()))
    return NoSuchIndex(name, *index, ordinals.size());
  return KeepUsable(*this, {&ordinals[*index], 1});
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
  // A name comes before another back end's alias.
  for (const RegisteredBackend* entry : AllBackends()) {
    if (entry->identity.alias.empty()) continue;
    if (entry->identity.alias == name) return entry;
    known.emplace_back(entry->identity.alias);
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "there is no back end \"%s\"; there are %s",
      absl::Utf8SafeCHexEscape(name), absl::StrJoin(known, ", ")));
}

absl::StatusOr<Detection> DetectBackend() {
  std::vector<std::string> reasons;
  for (const RegisteredBackend* entry : AllBackends()) {
    const absl::StatusOr<std::vector<int>> found = DetectProcessors(*entry);
    if (found.ok())
      return Detection{entry, *found, absl::StrJoin(reasons, "; ")};
    // Report a broken driver, rather than fall back as if there were no GPU.
    if (!absl::IsNotFound(found.status())) return found.status();
    reasons.emplace_back(found.status().message());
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
