#include "berth/service.h"

#include "core/ready.h"
#include "core/status_macros.h"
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
  return runtime_ ? runtime_->door().Allocate(std::nullopt, elements, options)
                  : MovedFrom<View>();
}

StatePtr<View> Service::AllocatePinnedBytes(
    internal::Elements elements, const PinnedOptions& options) const {
  return runtime_ ? runtime_->door().AllocatePinned(elements, options)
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
