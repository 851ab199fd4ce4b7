#include "berth/current.h"

#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/status_macros.h"
#include "service/access.h"

namespace berth {
namespace {

using backend::Binding;
using internal::Access;
using internal::Registered;

using Hardware = std::pair<const Registered*, int>;

struct ThreadChoices {
  // What counts where the driver has nothing bound.
  std::map<const Registered*, int> ordinals;
  std::map<Hardware, Stream> streams;
};

// Static destructors run after the exiting thread's thread_local objects are
// gone. One that comes here gets new choices, which are never freed.
ThreadChoices& Chosen() {
  thread_local ThreadChoices* choices = nullptr;
  struct Deleter {
    ~Deleter() { delete std::exchange(choices, nullptr); }
  };
  thread_local bool has_deleter = false;
  if (!std::exchange(has_deleter, true)) {
    thread_local const Deleter kDeleter;
  }
  if (choices == nullptr) choices = new ThreadChoices();
  return *choices;
}

Hardware HardwareOf(const internal::DeviceHandle& handle) {
  return {handle.info.backend, handle.info.processor->properties().ordinal};
}

absl::Status Choose(const Registered& entry, int ordinal, Binding binding) {
  if (ordinal < 0) return absl::OkStatus();
  BERTH_RETURN_IF_ERROR(entry.CheckOrdinal(ordinal));
  BERTH_RETURN_IF_ERROR(entry.backend->Bind(ordinal, binding));
  Chosen().ordinals[&entry] = ordinal;
  return absl::OkStatus();
}

absl::StatusOr<int> Exchange(const Accelerator& backend, int ordinal,
                             Binding binding) {
  BERTH_ASSIGN_OR_RETURN(const int previous, CurrentDevice(backend));
  BERTH_RETURN_IF_ERROR(Choose(Access::EntryOf(backend), ordinal, binding));
  return previous;
}

// Unset if none had been chosen.
std::optional<Stream> Replace(const Stream& stream) {
  const auto [entry, added] = Chosen().streams.try_emplace(
      HardwareOf(*Access::HandleOf(stream)), stream);
  if (added) return std::nullopt;
  return std::exchange(entry->second, stream);
}

absl::StatusOr<Stream> DefaultStream(
    const std::shared_ptr<internal::DeviceHandle>& handle) {
  BERTH_ASSIGN_OR_RETURN(auto stream, handle->CallDriver([&] {
    return handle->info.processor->WrapStream({});
  }));
  return Access::MakeStream(handle, std::move(stream));
}

}  // namespace

absl::StatusOr<int> CurrentDevice(const Accelerator& backend) {
  const Registered& entry = Access::EntryOf(backend);
  BERTH_RETURN_IF_ERROR(entry.CheckOrdinal(0));
  BERTH_ASSIGN_OR_RETURN(const std::optional<int> bound,
                         entry.backend->BoundOrdinal());
  return bound.value_or(Chosen().ordinals[&entry]);
}

absl::Status SetDevice(const Accelerator& backend, int ordinal) {
  return Choose(Access::EntryOf(backend), ordinal, Binding::kCreate);
}

absl::StatusOr<int> ExchangeDevice(const Accelerator& backend, int ordinal) {
  return Exchange(backend, ordinal, Binding::kCreate);
}

absl::StatusOr<int> MaybeExchangeDevice(const Accelerator& backend,
                                        int ordinal) {
  return Exchange(backend, ordinal, Binding::kIfActive);
}

absl::StatusOr<Stream> CurrentStream(const Device& device) {
  BERTH_ASSIGN_OR_RETURN(const auto handle, Access::HandleOf(device));
  const auto chosen = Chosen().streams.find(HardwareOf(*handle));
  if (chosen != Chosen().streams.end()) return chosen->second;
  return DefaultStream(handle);
}

void SetStream(const Stream& stream) { Replace(stream); }

absl::StatusOr<Stream> ExchangeStream(const Stream& stream) {
  BERTH_ASSIGN_OR_RETURN(const Stream fallback,
                         DefaultStream(Access::HandleOf(stream)));
  return Replace(stream).value_or(fallback);
}

DeviceGuard::DeviceGuard(const Accelerator& backend, int ordinal) {
  Enter(Access::EntryOf(backend), ordinal);
}

DeviceGuard::DeviceGuard(const Device& device) {
  auto handle = Access::HandleOf(device);
  status_ = handle.status();
  if (handle.ok()) Borrow(*std::move(handle));
}

DeviceGuard::DeviceGuard(const Stream& stream) {
  Borrow(Access::HandleOf(stream));
}

DeviceGuard::~DeviceGuard() {
  if (backend_ == nullptr) return;
  backend_->backend->RestoreBinding(previous_binding_);
  Chosen().ordinals[backend_] = previous_ordinal_;
}

void DeviceGuard::Enter(const Registered& backend, int ordinal) {
  if (ordinal < 0) return;
  previous_ordinal_ = Chosen().ordinals[&backend];
  previous_binding_ = backend.backend->SaveBinding();
  status_ =
      Choose(backend, ordinal,
             bound_device_ != nullptr ? Binding::kBorrow : Binding::kCreate);
  if (status_.ok()) backend_ = &backend;
}

void DeviceGuard::Borrow(std::shared_ptr<internal::DeviceHandle> handle) {
  bound_device_ = std::move(handle);
  if (bound_device_->info.forked()) {
    status_ = internal::ForkedError();
  } else {
    Enter(*bound_device_->info.backend,
          bound_device_->info.processor->properties().ordinal);
  }
}

StreamGuard::StreamGuard(const Stream& stream)
    : device_(stream), stream_(stream) {
  if (status().ok()) previous_ = Replace(stream);
}

StreamGuard::~StreamGuard() {
  if (previous_) {
    Replace(*previous_);
  } else if (status().ok()) {
    Chosen().streams.erase(HardwareOf(*Access::HandleOf(stream_)));
  }
}

}  // namespace berth
