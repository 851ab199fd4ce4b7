#include "berth/current.h"

#include <map>
#include <utility>

#include "core/status_macros.h"
#include "service/access.h"

namespace berth {
namespace {

using backend::Binding;
using internal::Access;
using internal::RegisteredBackend;

using Hardware = std::pair<const RegisteredBackend*, int>;

struct ThreadChoices {
  // Each back end's current device, used if its driver has no current context.
  std::map<const RegisteredBackend*, int> ordinals;
  std::map<Hardware, Stream> streams;
};

// The calling thread's current devices and streams. A static destructor runs
// after thread_locals are destroyed, so it gets a new object, which is leaked.
ThreadChoices& ThisThreadChoices() {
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

Hardware HardwareOf(const internal::DeviceInfo& device) {
  return {device.backend, device.processor->properties().ordinal};
}

absl::Status BindDevice(const RegisteredBackend& entry, int ordinal,
                        Binding binding) {
  if (ordinal < 0) return absl::OkStatus();
  BERTH_RETURN_IF_ERROR(entry.CheckOrdinal(ordinal));
  BERTH_RETURN_IF_ERROR(entry.backend->Bind(ordinal, binding));
  ThisThreadChoices().ordinals[&entry] = ordinal;
  return absl::OkStatus();
}

absl::StatusOr<int> Exchange(const Accelerator& backend, int ordinal,
                             Binding binding) {
  BERTH_ASSIGN_OR_RETURN(const int previous, CurrentDevice(backend));
  BERTH_RETURN_IF_ERROR(BindDevice(Access::EntryOf(backend), ordinal, binding));
  return previous;
}

// Makes `stream` the thread's current stream. Returns the previous one, if any.
std::optional<Stream> ReplaceCurrentStream(const Stream& stream) {
  const auto [entry, added] = ThisThreadChoices().streams.try_emplace(
      HardwareOf(Access::HandleOf(stream)->info), stream);
  if (added) return std::nullopt;
  return std::exchange(entry->second, stream);
}

absl::StatusOr<Stream> DefaultStream(
    const std::shared_ptr<internal::DeviceHandle>& device) {
  BERTH_ASSIGN_OR_RETURN(auto stream, device->CallDriver([&] {
    return device->info.processor->WrapStream({});
  }));
  return Access::MakeStream(device, std::move(stream));
}

}  // namespace

absl::StatusOr<int> CurrentDevice(const Accelerator& backend) {
  const RegisteredBackend& entry = Access::EntryOf(backend);
  BERTH_RETURN_IF_ERROR(entry.CheckOrdinal(0));
  BERTH_ASSIGN_OR_RETURN(const std::optional<int> bound,
                         entry.backend->BoundOrdinal());
  return bound.value_or(ThisThreadChoices().ordinals[&entry]);
}

absl::Status SetDevice(const Accelerator& backend, int ordinal) {
  return BindDevice(Access::EntryOf(backend), ordinal, Binding::kCreate);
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
  const auto chosen =
      ThisThreadChoices().streams.find(HardwareOf(handle->info));
  if (chosen != ThisThreadChoices().streams.end()) return chosen->second;
  return DefaultStream(handle);
}

void SetStream(const Stream& stream) { ReplaceCurrentStream(stream); }

absl::StatusOr<Stream> ExchangeStream(const Stream& stream) {
  BERTH_ASSIGN_OR_RETURN(const Stream fallback,
                         DefaultStream(Access::HandleOf(stream)));
  return ReplaceCurrentStream(stream).value_or(fallback);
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
  ThisThreadChoices().ordinals[backend_] = previous_ordinal_;
}

void DeviceGuard::Enter(const RegisteredBackend& backend, int ordinal) {
  if (ordinal < 0) return;
  previous_ordinal_ = ThisThreadChoices().ordinals[&backend];
  previous_binding_ = backend.backend->SaveBinding();
  status_ = BindDevice(
      backend, ordinal,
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
  if (status().ok()) previous_ = ReplaceCurrentStream(stream);
}

StreamGuard::~StreamGuard() {
  if (previous_) {
    ReplaceCurrentStream(*previous_);
  } else if (status().ok()) {
    ThisThreadChoices().streams.erase(
        HardwareOf(Access::HandleOf(stream_)->info));
  }
}

}  // namespace berth
