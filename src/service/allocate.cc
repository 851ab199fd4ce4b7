// The requests for buffers, groups and reservations, and Choose and Explain.
// Each is checked, admitted and sent on the caller's thread.

#include "service/allocate.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "actors/device_blocks.h"
#include "berth/service.h"
#include "core/errors.h"
#include "core/object_cache.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "host/pinned_pool.h"

namespace berth::internal {
namespace {

// Caps the messages per group: each member sends one, outside any queue limit.
constexpr size_t kMaxGroupSize = 4096;
constexpr size_t kMaxLabelBytes = 256;

class CancellableAllocation final : public AllocateRequest {
 public:
  CancellableAllocation(CallbackRunner* callbacks,
                        AdmissionLimiter::Permit permit, DeviceHandles all)
      : AllocateRequest(callbacks, std::move(permit)), devices_(all) {}

  static void* operator new(size_t /*bytes*/) {
    return ObjectCache<CancellableAllocation>::Allocate();
  }
  static void operator delete(void* storage) {
    ObjectCache<CancellableAllocation>::Free(storage);
  }

 private:
  void OnCancel() override {
    const message::Withdraw withdraw{RefPtr<AllocateRequest>(this)};
    devices_.front()->placement->actor.Send(withdraw);
    if (const int slot = offered_to; slot >= 0) {
      devices_[slot]->inbox.Send(withdraw);
    }
  }

  const DeviceHandles devices_;
};

// The state of the future of AllocateGroup or ReserveGroup.
class GroupReply final : public FutureState<std::vector<View>> {
 public:
  GroupReply(CallbackRunner* callbacks, RefPtr<AllocateRequest> request)
      : FutureState(callbacks), request_(std::move(request)) {}

  void Complete(const absl::Status& status) {
    if (!status.ok()) return Reply(status);
    Reply(std::move(request_->group->buffers));
  }

 private:
  void OnCancel() override { request_->Cancel(); }

  const RefPtr<AllocateRequest> request_;
};

absl::StatusOr<AllocationSpec> MakeSpec(
    Elements elements, size_t alignment,
    AllocationKind kind = AllocationKind::kPooled) {
  if (!std::has_single_bit(alignment) || alignment > kGiB) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the alignment is %d, and must be a power of two up to %d", alignment,
        kGiB));
  }
  BERTH_ASSIGN_OR_RETURN(const uint64_t bytes,
                         BytesOf(elements.count, elements.element_bytes));
  return AllocationSpec{bytes,
                        std::max<uint64_t>({alignment, elements.alignment,
                                            RangeAllocator::kQuantum}),
                        kind};
}

bool SupportsKind(const DeviceHandle& device, AllocationKind kind) {
  if (kind == AllocationKind::kSpillable)
    return device.pool.supports_spilling();
  return kind != AllocationKind::kShareable ||
         device.info.processor->properties().capabilities.shareable_memory;
}

// Fails if no allowed device could ever serve `spec`, even when empty.
absl::Status CheckCouldEverFit(DeviceHandles all, const DeviceSet& allowed,
                               const AllocationSpec& spec) {
  for (const std::shared_ptr<DeviceHandle>& device : all) {
    if (allowed.contains(device->info.slot()) &&
        SupportsKind(*device, spec.kind) && device->pool.CouldEverFit(spec)) {
      return absl::OkStatus();
    }
  }
  bool any_allowed = false;
  std::vector<std::string> sizes;
  for (const std::shared_ptr<DeviceHandle>& device : all) {
    if (!allowed.contains(device->info.slot())) continue;
    any_allowed = true;
    if (!SupportsKind(*device, spec.kind)) continue;
    sizes.push_back(
        absl::StrCat(device->info.name, ": ", device->pool.DescribeSize()));
  }
  if (!any_allowed) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the request allows none of the %d devices, which are numbered from 0",
        all.size()));
  }
  if (sizes.empty()) {
    return absl::UnimplementedError(
        spec.kind == AllocationKind::kSpillable
            ? "no device that was asked has the virtual memory that spilling "
              "needs"
            : "no device that was asked can make shareable memory");
  }
  return NeverFits(absl::StrFormat(
      "%d bytes (%s), aligned to %d, can never fit. %s", spec.bytes,
      FormatSize(spec.bytes), spec.alignment, absl::StrJoin(sizes, "; ")));
}

uint64_t LargestCapacity(const Runtime& runtime, const DeviceSet& allowed) {
  uint64_t largest = 0;
  for (const std::shared_ptr<DeviceHandle>& device : runtime.devices()) {
    if (allowed.contains(device->info.index))
      largest = std::max(largest, device->pool.capacity_bytes());
  }
  return largest;
}

// Fails for a spillable buffer that a device and the host could not hold even
// together. A checkpoint is exempt, as its files can hold it.
absl::Status CheckSpillableSize(const Runtime& runtime,
                                const AllocationSpec& spec,
                                const DeviceSet& allowed) {
  if (spec.kind != AllocationKind::kSpillable) return absl::OkStatus();
  const uint64_t on_device = LargestCapacity(runtime, allowed);
  const uint64_t on_host = runtime.spill().handle->max_host_bytes();
  if (spec.bytes <= on_device + on_host) return absl::OkStatus();
  return NeverFits(absl::StrFormat(
      "%d spillable bytes (%s) can never fit: the largest device has %d, and "
      "max_spilled_bytes is %d",
      spec.bytes, FormatSize(spec.bytes), on_device, on_host));
}

// Checks the members of a group, and returns a spec that suits each of them.
absl::StatusOr<AllocationSpec> MakeGroupSpec(const Runtime& runtime,
                                             std::span<const uint64_t> sizes,
                                             size_t element_alignment,
                                             const AllocateOptions& options) {
  AllocationSpec each;
  for (const uint64_t bytes : sizes) {
    BERTH_ASSIGN_OR_RETURN(each, MakeSpec({bytes, 1, element_alignment},
                                          options.alignment, options.kind));
    BERTH_RETURN_IF_ERROR(CheckSpillableSize(runtime, each, options.devices));
  }
  return each;
}

// A spillable part that is larger than any device is allocated with no device
// memory. So placement looks for none, but the part counts against the quota.
void ExemptOversizeParts(const Runtime& runtime, PlacementClaim& claim) {
  const uint64_t largest = LargestCapacity(runtime, claim.devices);
  for (uint64_t& part : claim.parts) {
    if (part > largest) claim.padding_bytes += std::exchange(part, 0);
  }
}

// The most padding that `spec` needs on any allowed device. The quota check
// uses this bound, because it runs before a device is chosen.
uint64_t MaxPadding(DeviceHandles all, const DeviceSet& allowed,
                    const AllocationSpec& spec) {
  if (spec.booking || spec.bytes > Pool::kMaxCapacity) return 0;
  uint64_t most = spec.bytes;
  for (const std::shared_ptr<DeviceHandle>& device : all) {
    if (allowed.contains(device->info.slot()))
      most = std::max(most, device->pool.BytesTakenBy(spec));
  }
  return most - spec.bytes;
}

// Makes a tenant with no quota, or null for the empty name. Each request gets a
// new Tenant object, so that no table grows with the names ever seen.
std::shared_ptr<Tenant> TenantWithoutQuota(std::string_view name) {
  if (name.empty()) return nullptr;
  return std::make_shared<Tenant>(std::string{name}, std::nullopt);
}

// Makes every pool track which tenant used its memory, since the driver can
// give one pool pages that another freed. The last pool is switched on last.
void TrackTenants(DeviceHandles all) {
  if (all.back()->pool.tracks_tenants()) return;
  for (const std::shared_ptr<DeviceHandle>& device : all)
    device->pool.TrackTenants();
}

// Whether `claim` has conditions that only the placement actor can check.
bool HasConditions(const PlacementClaim& claim) {
  return claim.min_free_bytes != 0 ||
         claim.min_compute_capability != ComputeCapability() ||
         claim.has_quota();
}

absl::Status SetHints(const Runtime& runtime, PlacementClaim& claim,
                      std::span<const uint64_t> parts,
                      const AllocateOptions& options) {
  if (options.min_free_bytes > Pool::kMaxCapacity) {
    return absl::InvalidArgumentError(
        absl::StrFormat("min_free_bytes is %d, more than any device has",
                        options.min_free_bytes));
  }
  if (std::cmp_greater_equal(options.near.device(), runtime.devices().size())) {
    return absl::InvalidArgumentError(
        absl::StrFormat("`near` is on device %d, and there are %d",
                        options.near.device(), runtime.devices().size()));
  }
  if (options.tenant.size() > kLongestTenantName) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the tenant's name has %d bytes, and may have %d",
                        options.tenant.size(), kLongestTenantName));
  }
  claim.parts.assign(parts.begin(), parts.end());
  claim.CopyPlacementOptions(options);
  claim.tenant = runtime.TenantWithQuota(options.tenant);
  if (claim.tenant == nullptr)
    claim.tenant = TenantWithoutQuota(options.tenant);
  return absl::OkStatus();
}

// Validates a request and takes a queue slot for it. `parts` has the bytes
// wanted on each device. For a group, `spec` describes the largest part.
absl::StatusOr<RefPtr<AllocateRequest>> Admit(const Runtime& runtime,
                                              DeviceHandles all,
                                              const AllocationSpec& spec,
                                              std::span<const uint64_t> parts,
                                              const AllocateOptions& options) {
  BERTH_RETURN_IF_ERROR(runtime.admission().Check());
  BERTH_RETURN_IF_ERROR(CheckCouldEverFit(all, options.devices, spec));
  if (options.label.size() > kMaxLabelBytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the label has %d bytes, and may have %d",
                        options.label.size(), kMaxLabelBytes));
  }
  PlacementHandle& placement = *all.front()->placement;
  const bool waits = options.wait > absl::ZeroDuration();
  AdmissionLimiter& limiter = waits ? placement.waiting : placement.immediate;
  AdmissionLimiter::Permit permit = limiter.Enter();
  if (!permit && options.wait_for_room > absl::ZeroDuration())
    permit = limiter.EnterBy(
        runtime.admission().DeadlineAfter(options.wait_for_room));
  if (!permit)
    return AdmissionError(limiter,
                          waits ? "allocations that may wait" : "allocations");

  RefPtr<AllocateRequest> request = MakeRef<CancellableAllocation>(
      runtime.admission().callbacks(), std::move(permit), all);
  BERTH_RETURN_IF_ERROR(SetHints(runtime, *request, parts, options));
  if (!options.tenant.empty()) TrackTenants(all);
  if (request->has_quota())
    request->padding_bytes = MaxPadding(all, options.devices, spec);
  request->spec = spec;
  request->spec.min_free_bytes = options.min_free_bytes;
  request->zeroed = options.zeroed && !spec.booking;
  request->label = options.label;
  request->may_notify = runtime.pressure().MayNotifyForThisThread();
  request->sent = runtime.admission().environment().Now();
  if (waits) request->deadline = Later(request->sent, options.wait);
  return request;
}

absl::StatusOr<StatePtr<View>> SendWithDeadline(
    const Runtime& runtime, absl::StatusOr<RefPtr<AllocateRequest>> request,
    DeviceHandle* only_pool = nullptr) {
  if (!request.ok()) return std::move(request).status();
  runtime.admission().EnforceDeadline(**request, (*request)->deadline);
  SendAllocation(runtime, *request, only_pool);
  return StatePtr<View>(*std::move(request));
}

absl::StatusOr<StatePtr<std::vector<View>>> SendGroup(
    const Runtime& runtime, std::vector<uint64_t> sizes, AllocationSpec spec,
    Spread spread, const AllocateOptions& options,
    std::vector<int> preferred_devices = {}, bool for_node = false) {
  if (sizes.empty() || sizes.size() > kMaxGroupSize) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the group has %d members, and must have from 1 to %d",
                        sizes.size(), kMaxGroupSize));
  }
  spec.bytes = *std::max_element(sizes.begin(), sizes.end());
  std::vector<uint64_t> parts = sizes;
  if (spread == Spread::kOneDevice && sizes.size() > 1) {
    absl::uint128 total = 0;
    for (const uint64_t bytes : sizes) total += bytes;
    if (total >= kWholeDevice) {
      return absl::InvalidArgumentError(
          absl::StrFormat("the sizes of %d members on one device overflow, or "
                          "include a whole device",
                          sizes.size()));
    }
    parts = {absl::Uint128Low64(total)};
    spec.bytes = parts.front();
  }
  BERTH_ASSIGN_OR_RETURN(
      const RefPtr<AllocateRequest> request,
      Admit(runtime, runtime.devices(), spec, parts, options));
  if (request->has_quota()) {
    request->padding_bytes = 0;
    for (const uint64_t bytes : sizes) {
      spec.bytes = bytes;
      request->padding_bytes +=
          MaxPadding(runtime.devices(), options.devices, spec);
    }
  }
  if (spec.kind == AllocationKind::kSpillable)
    ExemptOversizeParts(runtime, *request);
  request->linked = spread == Spread::kLinkedGpus;
  request->for_node = for_node;
  request->preferred_devices = std::move(preferred_devices);
  request->group = std::make_unique<AllocateRequest::Group>();
  request->group->sizes = std::move(sizes);
  auto reply = MakeRef<GroupReply>(runtime.admission().callbacks(), request);
  request->group->reply = reply.get();
  request->redirect = [reply](const Result<View>& result) {
    reply->Complete(result.status());
  };
  runtime.admission().EnforceDeadline(*reply, request->deadline);
  SendAllocation(runtime, request);
  return StatePtr<std::vector<View>>(std::move(reply));
}

template <typename Message, typename T>
absl::StatusOr<StatePtr<T>> AskPlacement(const Runtime& runtime,
                                         const AllocationSpec& spec,
                                         const AllocateOptions& options) {
  BERTH_RETURN_IF_ERROR(runtime.admission().Check());
  PlacementHandle& placement = *runtime.devices().front()->placement;
  AdmissionLimiter::Permit permit = placement.immediate.Enter();
  if (!permit) return AdmissionError(placement.immediate, "allocations");
  auto query = MakeRef<PlacementQuery<T>>(runtime.admission().callbacks(),
                                          std::move(permit));
  BERTH_RETURN_IF_ERROR(SetHints(runtime, *query, {&spec.bytes, 1}, options));
  if (query->has_quota()) {
    query->padding_bytes = MaxPadding(runtime.devices(), options.devices, spec);
  }
  placement.Route(Message{query});
  return StatePtr<T>(std::move(query));
}

}  // namespace

absl::StatusOr<RefPtr<AllocateRequest>> AdmitAllocation(
    const Runtime& runtime, Elements elements, const AllocateOptions& options) {
  BERTH_ASSIGN_OR_RETURN(const AllocationSpec spec,
                         MakeSpec(elements, options.alignment, options.kind));
  if (spec.kind != AllocationKind::kSpillable)
    return Admit(runtime, runtime.devices(), spec, {&spec.bytes, 1}, options);
  BERTH_RETURN_IF_ERROR(CheckSpillableSize(runtime, spec, options.devices));
  BERTH_ASSIGN_OR_RETURN(
      RefPtr<AllocateRequest> request,
      Admit(runtime, runtime.devices(), spec, {&spec.bytes, 1}, options));
  ExemptOversizeParts(runtime, *request);
  return request;
}

void SendAllocation(const Runtime& runtime,
                    const RefPtr<AllocateRequest>& request,
                    DeviceHandle* only_pool) {
  PlacementHandle& placement =
      *(only_pool != nullptr ? *only_pool : runtime.device(0)).placement;
  if (only_pool == nullptr || placement.is_routing() ||
      placement.has_waiters() || HasConditions(*request) ||
      only_pool->health.stalled()) {
    return placement.Route(message::Place{request});
  }
  only_pool->Offer(request, /*booked_bytes=*/0);
}

absl::StatusOr<StatePtr<std::vector<View>>> AllocateOnDevices(
    const Runtime& runtime, std::vector<uint64_t> sizes,
    std::vector<int> preferred, const AllocateOptions& options) {
  BERTH_ASSIGN_OR_RETURN(
      const AllocationSpec spec,
      MakeSpec(Elements::Of<std::byte>(0), options.alignment, options.kind));
  return SendGroup(runtime, std::move(sizes), spec, Spread::kDistinctGpus,
                   options, std::move(preferred));
}

StatePtr<View> AllocateForCopies(const Runtime& runtime, int device,
                                 uint64_t bytes, AllocateOptions options,
                                 const View& replaced) {
  options.devices = {device};
  options.zeroed = true;
  absl::StatusOr<RefPtr<AllocateRequest>> request =
      AdmitAllocation(runtime, Elements::Of<char>(bytes), options);
  if (!request.ok()) return runtime.admission().Answer<View>(request.status());
  (*request)->for_node = true;
  if (replaced.ok() && (*request)->has_quota())
    (*request)->allowance = AllowanceFor(replaced, (*request)->tenant);
  return *SendWithDeadline(runtime, std::move(request),
                           &runtime.device(device));
}

StatePtr<std::vector<View>> AllocateGroupForCopies(const Runtime& runtime,
                                                   std::vector<uint64_t> sizes,
                                                   Spread spread,
                                                   AllocateOptions options) {
  options.zeroed = true;
  const auto send = [&]() -> absl::StatusOr<StatePtr<std::vector<View>>> {
    BERTH_ASSIGN_OR_RETURN(const AllocationSpec spec,
                           MakeGroupSpec(runtime, sizes, 1, options));
    return SendGroup(runtime, std::move(sizes), spec, spread, options,
                     /*preferred_devices=*/{}, /*for_node=*/true);
  };
  absl::StatusOr<StatePtr<std::vector<View>>> sent = send();
  if (sent.ok()) return *std::move(sent);
  return runtime.admission().Answer<std::vector<View>>(sent.status());
}

absl::StatusOr<StatePtr<View>> AllocatePinned(const Runtime& runtime,
                                              Elements elements,
                                              const PinnedOptions& options) {
  BERTH_ASSIGN_OR_RETURN(AllocationSpec spec,
                         MakeSpec(elements, elements.alignment));
  const int near = options.near_device.value_or(0);
  if (near < 0 || near >= runtime.device_count()) {
    return absl::OutOfRangeError(
        absl::StrFormat("near_device is %d, and there are %d devices", near,
                        runtime.device_count()));
  }
  spec.source = runtime.PinnedSourceNear(near);
  // Pinned memory has no quota or pressure callback: both are for devices only.
  std::shared_ptr<Tenant> tenant = TenantWithoutQuota(options.tenant);

  const std::shared_ptr<DeviceHandle>& host = runtime.host();
  if (!runtime.admission().closed() && !host->placement->has_waiters() &&
      options.label.size() <= kMaxLabelBytes &&
      options.tenant.size() <= kLongestTenantName) {
    if (auto lease = TryAllocatePinned(host->pool, spec, tenant.get())) {
      BufferTags tags = {.label = std::string{options.label}};
      if (tenant != nullptr)
        tags.charge = Charge(std::move(tenant), /*bytes=*/0);
      return runtime.admission().Answer<View>(
          MakeLeasedView(host, *std::move(lease), std::move(tags)));
    }
  }
  BERTH_ASSIGN_OR_RETURN(RefPtr<AllocateRequest> request,
                         Admit(runtime, {&host, 1}, spec, {&spec.bytes, 1},
                               {.wait = options.wait,
                                .tenant = options.tenant,
                                .label = options.label,
                                .wait_for_room = options.wait_for_room}));
  request->tenant = std::move(tenant);
  request->may_notify = false;
  SendAllocation(runtime, request, host.get());
  return StatePtr<View>(std::move(request));
}

}  // namespace berth::internal

namespace berth {

using internal::AllocationSpec;
using internal::Elements;
using internal::Runtime;
using internal::SendOrRefuse;
using internal::StatePtr;
using internal::View;

StatePtr<View> Service::AllocateBytes(Elements elements,
                                      const AllocateOptions& options) const {
  return SendOrRefuse<View>(runtime_, [&](const Runtime& runtime) {
    return internal::SendWithDeadline(
        runtime, AdmitAllocation(runtime, elements, options));
  });
}

StatePtr<View> Device::AllocateBytes(Elements elements,
                                     const AllocateOptions& options) const {
  if (!ok()) return internal::Ready<View>(status());
  AllocateOptions here = options;
  here.devices =
      options.devices.contains(index_) ? DeviceSet{index_} : DeviceSet::None();
  return SendOrRefuse<View>(runtime_, [&](const Runtime& runtime) {
    return internal::SendWithDeadline(runtime,
                                      AdmitAllocation(runtime, elements, here),
                                      &runtime.device(index_));
  });
}

StatePtr<View> Service::AllocatePinnedBytes(
    Elements elements, const PinnedOptions& options) const {
  return SendOrRefuse<View>(runtime_, [&](const Runtime& runtime) {
    return internal::AllocatePinned(runtime, elements, options);
  });
}

StatePtr<std::vector<View>> Service::AllocateGroupBytes(
    std::span<const size_t> counts, Elements element, Spread spread,
    const AllocateOptions& options) const {
  const auto send = [&](const Runtime& runtime)
      -> absl::StatusOr<StatePtr<std::vector<View>>> {
    std::vector<uint64_t> sizes;
    for (const size_t count : counts) {
      BERTH_ASSIGN_OR_RETURN(sizes.emplace_back(),
                             internal::BytesOf(count, element.element_bytes));
    }
    BERTH_ASSIGN_OR_RETURN(
        const AllocationSpec each,
        internal::MakeGroupSpec(runtime, sizes, element.alignment, options));
    return internal::SendGroup(runtime, std::move(sizes), each, spread,
                               options);
  };
  return SendOrRefuse<std::vector<View>>(runtime_, send);
}

Future<Reservation> Service::Reserve(uint64_t bytes,
                                     AllocateOptions options) const {
  const AllocationSpec spec = {.bytes = bytes, .booking = true};
  return Future<Reservation>(
      SendOrRefuse<View>(runtime_, [&](const Runtime& runtime) {
        return internal::SendWithDeadline(
            runtime, internal::Admit(runtime, runtime.devices(), spec,
                                     {&bytes, 1}, options));
      }));
}

Future<std::vector<Reservation>> Service::ReserveGroup(
    std::span<const uint64_t> bytes, Spread spread,
    AllocateOptions options) const {
  return Future<std::vector<Reservation>>(
      SendOrRefuse<std::vector<View>>(runtime_, [&](const Runtime& runtime) {
        return internal::SendGroup(runtime, {bytes.begin(), bytes.end()},
                                   {.booking = true}, spread, options);
      }));
}

Future<int> Service::Choose(AllocateOptions hints) const {
  const auto send =
      [&](const Runtime& runtime) -> absl::StatusOr<StatePtr<int>> {
    BERTH_RETURN_IF_ERROR(
        internal::CheckCouldEverFit(runtime.devices(), hints.devices, {}));
    // Asking for a byte rules out the devices that have nothing free.
    return internal::AskPlacement<internal::message::Choose, int>(
        runtime, {.bytes = hints.min_free_bytes == 0 ? 1U : 0U}, hints);
  };
  return Future<int>(SendOrRefuse<int>(runtime_, send));
}

Future<Explanation> Service::ExplainBytes(
    Elements elements, const AllocateOptions& options) const {
  const auto send =
      [&](const Runtime& runtime) -> absl::StatusOr<StatePtr<Explanation>> {
    BERTH_ASSIGN_OR_RETURN(
        AllocationSpec spec,
        internal::MakeSpec(elements, options.alignment, options.kind));
    // Clamp below the sentinel kWholeDevice; no device is that large anyway.
    spec.bytes = std::min(spec.bytes, kWholeDevice - 1);
    return internal::AskPlacement<internal::message::Explain, Explanation>(
        runtime, spec, options);
  };
  return Future<Explanation>(SendOrRefuse<Explanation>(runtime_, send));
}

}  // namespace berth
