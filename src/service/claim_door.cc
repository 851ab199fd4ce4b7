#include "service/claim_door.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "actors/device_blocks.h"
#include "core/errors.h"
#include "core/object_cache.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

using DeviceHandles = ClaimDoor::DeviceHandles;

// Each member is a message, and no limiter counts those.
constexpr size_t kLargestGroup = 4096;
constexpr size_t kLongestLabel = 256;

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
    devices_.front()->placement().address.Send(withdraw);
    if (const int slot = offered_to; slot >= 0) {
      devices_[slot]->pool_address.Send(withdraw);
    }
  }

  const DeviceHandles devices_;
};

// The future of a group.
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

bool Offers(const DeviceHandle& handle, AllocationKind kind) {
  return kind != AllocationKind::kShareable ||
         handle.processor().properties().capabilities.shareable_memory;
}

// No wait can help a request that fails this.
absl::Status CheckPossible(DeviceHandles all, const DeviceSet& allowed,
                           const AllocationSpec& spec) {
  for (const std::shared_ptr<DeviceHandle>& handle : all) {
    if (allowed.contains(handle->slot()) && Offers(*handle, spec.kind) &&
        handle->pool.CouldEverFit(spec)) {
      return absl::OkStatus();
    }
  }
  bool any_allowed = false;
  std::vector<std::string> sizes;
  for (const std::shared_ptr<DeviceHandle>& handle : all) {
    if (!allowed.contains(handle->slot())) continue;
    any_allowed = true;
    if (!Offers(*handle, spec.kind)) continue;
    sizes.push_back(absl::StrFormat("%s: %d bytes in all", handle->name(),
                                    handle->pool.capacity_bytes()));
  }
  if (!any_allowed) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the request allows none of the %d devices", all.size()));
  }
  if (sizes.empty()) {
    return absl::UnimplementedError(
        "no device that was asked can make shareable memory");
  }
  return NeverFits(absl::StrFormat(
      "%d bytes (%s), aligned to %d, can never fit. %s", spec.bytes,
      FormatSize(spec.bytes), spec.alignment, absl::StrJoin(sizes, "; ")));
}

// The most that `spec` can take beyond its bytes. The quota is checked before
// the device is chosen, and then charged with what it takes there.
uint64_t MostPadding(DeviceHandles all, const DeviceSet& allowed,
                     const AllocationSpec& spec) {
  if (spec.booking || spec.bytes > Pool::kMaxCapacity) return 0;
  uint64_t most = spec.bytes;
  for (const std::shared_ptr<DeviceHandle>& handle : all) {
    if (allowed.contains(handle->slot()))
      most = std::max(most, handle->pool.BytesTakenBy(spec));
  }
  return most - spec.bytes;
}

// It is made for its name, so that no table grows with the names ever seen.
// Null for the empty name.
std::shared_ptr<Tenant> WithoutQuota(std::string_view name) {
  if (name.empty()) return nullptr;
  return std::make_shared<Tenant>(std::string{name}, std::nullopt);
}

// Devices can share a driver, which gives one the pages that another has freed.
// So all keep track once any has a tenant. The last is set last.
void TrackTenants(DeviceHandles all) {
  if (all.back()->pool.tracks_tenants()) return;
  for (const std::shared_ptr<DeviceHandle>& handle : all)
    handle->pool.TrackTenants();
}

// Whether only placement can judge it.
bool HasConditions(const PlacementClaim& claim) {
  return claim.min_free_bytes != 0 ||
         claim.min_compute_capability != ComputeCapability() ||
         claim.has_quota();
}

}  // namespace

ClaimDoor::ClaimDoor(Setup setup,
                     const std::map<std::string, uint64_t>& tenant_quotas)
    : setup_(std::move(setup)) {
  for (const auto& [name, quota] : tenant_quotas) {
    tenants_.emplace(name, std::make_shared<Tenant>(name, quota));
  }
}

StatePtr<View> ClaimDoor::Allocate(std::optional<int> device, Elements elements,
                                   const AllocateOptions& options) {
  AllocateOptions narrowed = options;
  if (device) {
    narrowed.devices = options.devices.contains(*device) ? DeviceSet{*device}
                                                         : DeviceSet::None();
  }
  auto request = Admit(elements, narrowed);
  if (!request.ok()) return setup_.admission->Answer<View>(request.status());
  setup_.admission->KeepDeadline(**request, (*request)->deadline);
  Send(*request, device ? setup_.devices[*device].get() : nullptr);
  return *std::move(request);
}

StatePtr<View> ClaimDoor::AllocatePinned(Elements elements,
                                         const PinnedOptions& options) {
  absl::StatusOr<AllocationSpec> spec = MakeSpec(elements, elements.alignment);
  if (!spec.ok()) return setup_.admission->Answer<View>(spec.status());
  const int near = options.near_device.value_or(0);
  if (near < 0 || std::cmp_greater_equal(near, setup_.devices.size())) {
    return setup_.admission->Answer<View>(absl::OutOfRangeError(
        absl::StrFormat("near_device is %d, and there are %d devices", near,
                        setup_.devices.size())));
  }
  spec->source = setup_.pinned_source_near[near];

  const std::shared_ptr<DeviceHandle>& host = *setup_.host;
  if (!options.tenant.empty()) host->pool.TrackTenants();
  if (std::optional<View> cached = TryAllocateCachedPinned(*spec, options))
    return setup_.admission->Answer<View>(*std::move(cached));
  auto request = Admit({&host, 1}, *spec, {&spec->bytes, 1},
                       {.wait = options.wait,
                        .tenant = options.tenant,
                        .label = options.label,
                        .wait_for_room = options.wait_for_room});
  if (!request.ok()) return setup_.admission->Answer<View>(request.status());
  // Quotas and the pressure callback are about device memory.
  (*request)->tenant = WithoutQuota(options.tenant);
  (*request)->may_notify = false;
  Send(*request, host.get());
  return *std::move(request);
}

std::optional<View> ClaimDoor::TryAllocateCachedPinned(
    const AllocationSpec& spec, const PinnedOptions& options) const {
  // Zeroing more would keep the caller for longer than a message takes.
  constexpr uint64_t kMostZeroedHere = 256 * kKiB;
  const std::shared_ptr<DeviceHandle>& host = *setup_.host;
  SynchronizedPool& pool = host->pool;
  if (setup_.admission->closed() || host->placement().has_waiters() ||
      spec.bytes >
          (pool.tracks_tenants() ? kMostZeroedHere : pool.capacity_bytes()) ||
      options.label.size() > kLongestLabel ||
      options.tenant.size() > kLongestTenantName) {
    return std::nullopt;
  }
  std::optional<Lease> lease = pool.TryAllocate(spec);
  if (!lease) return std::nullopt;
  BufferTags tags = {.label = std::string{options.label}};
  if (pool.tracks_tenants()) {
    tags.charge = Charge(WithoutQuota(options.tenant), /*bytes=*/0);
    for (const auto part : pool.ForeignParts(*lease, tags.charge.tenant()))
      std::ranges::fill(part, std::byte{0});
  }
  return MakeLeasedView(host, *std::move(lease), std::move(tags));
}

StatePtr<View> ClaimDoor::Reserve(uint64_t bytes,
                                  const AllocateOptions& options) {
  auto request = Admit(setup_.devices, {.bytes = bytes, .booking = true},
                       {&bytes, 1}, options);
  if (!request.ok()) return setup_.admission->Answer<View>(request.status());
  setup_.admission->KeepDeadline(**request, (*request)->deadline);
  Send(*request);
  return *std::move(request);
}

StatePtr<std::vector<View>> ClaimDoor::AllocateGroup(
    std::span<const size_t> counts, Elements element, Spread spread,
    const AllocateOptions& options) {
  std::vector<uint64_t> sizes;
  AllocationSpec each;
  for (const size_t count : counts) {
    element.count = count;
    const absl::StatusOr<AllocationSpec> spec =
        MakeSpec(element, options.alignment, options.kind);
    if (!spec.ok())
      return setup_.admission->Answer<std::vector<View>>(spec.status());
    each = *spec;
    sizes.push_back(each.bytes);
  }
  return setup_.admission->OrRefusal<std::vector<View>>(
      SendGroup(std::move(sizes), each, spread, options));
}

StatePtr<std::vector<View>> ClaimDoor::ReserveGroup(
    std::span<const uint64_t> sizes, Spread spread,
    const AllocateOptions& options) {
  return setup_.admission->OrRefusal<std::vector<View>>(SendGroup(
      {sizes.begin(), sizes.end()}, {.booking = true}, spread, options));
}

StatePtr<int> ClaimDoor::Choose(const AllocateOptions& hints) {
  if (absl::Status possible = CheckPossible(setup_.devices, hints.devices, {});
      !possible.ok()) {
    return setup_.admission->Answer<int>(possible);
  }
  // A device with nothing free is no choice.
  return setup_.admission->OrRefusal<int>(AskPlacement<message::Choose, int>(
      {.bytes = hints.min_free_bytes == 0 ? 1U : 0U}, hints));
}

StatePtr<Explanation> ClaimDoor::Explain(Elements elements,
                                         const AllocateOptions& options) {
  absl::StatusOr<AllocationSpec> spec =
      MakeSpec(elements, options.alignment, options.kind);
  if (!spec.ok()) return setup_.admission->Answer<Explanation>(spec.status());
  // One byte short of that fits nowhere either.
  spec->bytes = std::min(spec->bytes, kWholeDevice - 1);
  return setup_.admission->OrRefusal<Explanation>(
      AskPlacement<message::Explain, Explanation>(*spec, options));
}

absl::StatusOr<RefPtr<AllocateRequest>> ClaimDoor::Admit(
    Elements elements, const AllocateOptions& options) {
  BERTH_ASSIGN_OR_RETURN(const AllocationSpec spec,
                         MakeSpec(elements, options.alignment, options.kind));
  return Admit(setup_.devices, spec, {&spec.bytes, 1}, options);
}

void ClaimDoor::Send(const RefPtr<AllocateRequest>& request,
                     DeviceHandle* named) {
  PlacementHandle& placement =
      (named != nullptr ? *named : *setup_.devices.front()).placement();
  if (named == nullptr || placement.is_routing() || placement.has_waiters() ||
      HasConditions(*request) || named->pool.stalled()) {
    return placement.Route(message::Place{request});
  }
  named->Offer(request, /*booked_bytes=*/0);
}

absl::StatusOr<RefPtr<AllocateRequest>> ClaimDoor::Admit(
    DeviceHandles all, const AllocationSpec& spec,
    std::span<const uint64_t> parts, const AllocateOptions& options) {
  BERTH_RETURN_IF_ERROR(setup_.admission->Check());
  BERTH_RETURN_IF_ERROR(CheckPossible(all, options.devices, spec));
  if (options.label.size() > kLongestLabel) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the label has %d bytes, and may have %d",
                        options.label.size(), kLongestLabel));
  }
  PlacementHandle& placement = all.front()->placement();
  const bool waits = options.wait > absl::ZeroDuration();
  AdmissionLimiter& limiter = waits ? placement.waiting : placement.immediate;
  AdmissionLimiter::Permit permit = limiter.Enter();
  if (!permit && options.wait_for_room > absl::ZeroDuration()) {
    const Instant give_up = setup_.admission->In(options.wait_for_room);
    while (!permit && limiter.AwaitRoom(0, give_up)) permit = limiter.Enter();
  }
  if (!permit)
    return RefusalAt(limiter,
                     waits ? "allocations that may wait" : "allocations");

  RefPtr<AllocateRequest> request = MakeRef<CancellableAllocation>(
      setup_.admission->callbacks(), std::move(permit), all);
  BERTH_RETURN_IF_ERROR(Fill(*request, parts, options));
  if (!options.tenant.empty()) TrackTenants(all);
  if (request->has_quota())
    request->padding_bytes = MostPadding(all, options.devices, spec);
  request->spec = spec;
  request->spec.spare_bytes = options.min_free_bytes;
  request->zeroed = options.zeroed && !spec.booking;
  request->label = options.label;
  request->may_notify = setup_.pressure->MayNotifyForThisThread();
  request->sent = setup_.admission->environment().Now();
  if (waits) request->deadline = Later(request->sent, options.wait);
  return request;
}

absl::StatusOr<StatePtr<std::vector<View>>> ClaimDoor::SendGroup(
    std::vector<uint64_t> sizes, AllocationSpec spec, Spread spread,
    const AllocateOptions& options) {
  if (sizes.empty() || sizes.size() > kLargestGroup) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the group has %d members, and must have from 1 to %d",
                        sizes.size(), kLargestGroup));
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
  BERTH_ASSIGN_OR_RETURN(const RefPtr<AllocateRequest> request,
                         Admit(setup_.devices, spec, parts, options));
  if (request->has_quota()) {
    request->padding_bytes = 0;
    for (const uint64_t bytes : sizes) {
      spec.bytes = bytes;
      request->padding_bytes +=
          MostPadding(setup_.devices, options.devices, spec);
    }
  }
  request->linked = spread == Spread::kLinkedGpus;
  request->group = std::make_unique<AllocateRequest::Group>();
  request->group->sizes = std::move(sizes);
  auto reply = MakeRef<GroupReply>(setup_.admission->callbacks(), request);
  request->group->reply = reply.get();
  request->redirect = [reply](const Result<View>& result) {
    reply->Complete(result.status());
  };
  setup_.admission->KeepDeadline(*reply, request->deadline);
  Send(request);
  return StatePtr<std::vector<View>>(std::move(reply));
}

template <typename Message, typename T>
absl::StatusOr<StatePtr<T>> ClaimDoor::AskPlacement(
    const AllocationSpec& spec, const AllocateOptions& options) {
  BERTH_RETURN_IF_ERROR(setup_.admission->Check());
  PlacementHandle& placement = setup_.devices.front()->placement();
  AdmissionLimiter::Permit permit = placement.immediate.Enter();
  if (!permit) return RefusalAt(placement.immediate, "allocations");
  auto query = MakeRef<PlacementQuery<T>>(setup_.admission->callbacks(),
                                          std::move(permit));
  BERTH_RETURN_IF_ERROR(Fill(*query, {&spec.bytes, 1}, options));
  if (query->has_quota()) {
    query->padding_bytes = MostPadding(setup_.devices, options.devices, spec);
  }
  placement.Route(Message{query});
  return StatePtr<T>(std::move(query));
}

absl::Status ClaimDoor::Fill(PlacementClaim& claim,
                             std::span<const uint64_t> parts,
                             const AllocateOptions& options) const {
  if (options.min_free_bytes > Pool::kMaxCapacity) {
    return absl::InvalidArgumentError(
        absl::StrFormat("min_free_bytes is %d, more than any device has",
                        options.min_free_bytes));
  }
  if (std::cmp_greater_equal(options.near.device(), setup_.devices.size())) {
    return absl::InvalidArgumentError(
        absl::StrFormat("`near` is on device %d, and there are %d",
                        options.near.device(), setup_.devices.size()));
  }
  if (options.tenant.size() > kLongestTenantName) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the tenant's name has %d bytes, and may have %d",
                        options.tenant.size(), kLongestTenantName));
  }
  claim.parts.assign(parts.begin(), parts.end());
  claim.devices = options.devices;
  claim.min_compute_capability = options.min_compute_capability;
  claim.min_free_bytes = options.min_free_bytes;
  claim.near_device = options.near.device();
  claim.affinity_key = options.affinity_key;
  claim.priority = options.priority;
  if (const auto known = tenants_.find(options.tenant);
      known != tenants_.end()) {
    claim.tenant = known->second;
  } else if (!options.tenant.empty()) {
    claim.tenant = WithoutQuota(options.tenant);
  }
  return absl::OkStatus();
}

}  // namespace berth::internal
