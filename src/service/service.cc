#include "berth/service.h"

#include "core/ready.h"
#include "core/status_macros.h"
#include "service/migration.h"
#include "service/runtime.h"

namespace berth {
namespace {

using internal::Door;
using internal::StatePtr;
using internal::View;

template <typename T>
StatePtr<T> MovedFrom() {
  return internal::Ready<T>(
      absl::FailedPreconditionError("this Service was moved from"));
}

}  // namespace

absl::StatusOr<Service> Service::Start(const Options& options) {
  BERTH_ASSIGN_OR_RETURN(auto runtime, internal::Runtime::Start(options));
  return Service(std::move(runtime));
}

Service& Service::operator=(Service&& other) noexcept {
  Service replaced(std::move(other));
  runtime_.swap(replaced.runtime_);
  return *this;
}

Service::~Service() { Shutdown(); }

int Service::device_count() const {
  return runtime_ ? runtime_->device_count() : 0;
}

Device Service::device(int index) const { return {runtime_, index}; }

std::string Service::fallback_reason() const {
  return runtime_ ? runtime_->fallback_reason() : "";
}

Future<void> Service::CopyMany(CopyList list, CopyOptions options) const {
  return Future<void>(runtime_
                          ? runtime_->door().CopyMany(std::move(list), options)
                          : MovedFrom<void>());
}

Future<Reservation> Service::Reserve(uint64_t bytes,
                                     AllocateOptions options) const {
  return Future<Reservation>(
      runtime_ ? runtime_->door().claims().Reserve(bytes, options)
               : MovedFrom<View>());
}

Future<std::vector<Reservation>> Service::ReserveGroup(
    std::span<const uint64_t> bytes, Spread spread,
    AllocateOptions options) const {
  return Future<std::vector<Reservation>>(
      runtime_ ? runtime_->door().claims().ReserveGroup(bytes, spread, options)
               : MovedFrom<std::vector<View>>());
}

Future<int> Service::Choose(AllocateOptions hints) const {
  return Future<int>(runtime_ ? runtime_->door().claims().Choose(hints)
                              : MovedFrom<int>());
}

Future<void> Service::Drain(int device, absl::Duration timeout) const {
  const absl::Status known = this->device(device).status();
  return Future<void>(known.ok() ? runtime_->door().DrainDevice(device, timeout)
                                 : internal::Ready<void>(known));
}

absl::Status Service::Resume(int device) const {
  BERTH_RETURN_IF_ERROR(this->device(device).status());
  return runtime_->door().Resume(device);
}

Future<MemoryStats> Service::HostMemoryStats() const {
  return Future<MemoryStats>(runtime_
                                 ? runtime_->door().GetMemoryStats(Door::kHost)
                                 : MovedFrom<MemoryStats>());
}

Future<void> Service::EmptyHostCache() const {
  return Future<void>(runtime_ ? runtime_->door().EmptyCache(Door::kHost)
                               : MovedFrom<void>());
}

void Service::Shutdown() {
  if (runtime_) runtime_->Shutdown();
}

StatePtr<View> Service::AllocateBytes(internal::Elements elements,
                                      const AllocateOptions& options) const {
  return runtime_ ? runtime_->door().claims().Allocate(std::nullopt, elements,
                                                       options)
                  : MovedFrom<View>();
}

StatePtr<std::vector<View>> Service::AllocateGroupBytes(
    std::span<const size_t> counts, internal::Elements element, Spread spread,
    const AllocateOptions& options) const {
  return runtime_ ? runtime_->door().claims().AllocateGroup(counts, element,
                                                            spread, options)
                  : MovedFrom<std::vector<View>>();
}

Future<Explanation> Service::ExplainBytes(
    internal::Elements elements, const AllocateOptions& options) const {
  return Future<Explanation>(
      runtime_ ? runtime_->door().claims().Explain(elements, options)
               : MovedFrom<Explanation>());
}

StatePtr<View> Service::MigrateBytes(const View& buffer, size_t alignment,
                                     const AllocateOptions& options) const {
  return runtime_
             ? internal::Migrate(runtime_->door(), buffer, alignment, options)
             : MovedFrom<View>();
}

StatePtr<View> Service::AllocatePinnedBytes(
    internal::Elements elements, const PinnedOptions& options) const {
  return runtime_ ? runtime_->door().claims().AllocatePinned(elements, options)
                  : MovedFrom<View>();
}

Future<void> Service::CopyBytes(const View& to, const View& from,
                                size_t element_bytes,
                                const CopyOptions& options) const {
  return Future<void>(
      runtime_ ? runtime_->door().Copy(to, from, element_bytes, options)
               : MovedFrom<void>());
}

}  // namespace berth
