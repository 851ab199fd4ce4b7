#include "service/claim_door.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "actors/station_blocks.h"
#include "core/errors.h"
#include "core/object_cache.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

using Stations = ClaimDoor::Stations;

// Each member is a message, and no gate counts those.
constexpr size_t kLargestGroup = 4096;
constexpr size_t kLongestLabel = 256;

class CancellableAllocation final : public AllocateRequest {
 public:
  CancellableAllocation(CallbackRunner* callbacks, Gate::Pass pass,
                        Stations all)
      : AllocateRequest(callbacks, std::move(pass)), stations_(all) {}

  static void* operator new(size_t /*bytes*/) {
    return ObjectCache<CancellableAllocation>::Allocate();
  }
  static void operator delete(void* storage) {
    ObjectCache<CancellableAllocation>::Free(storage);
  }

 private:
  void OnCancel() override {
    const message::Withdraw withdraw{RefPtr<AllocateRequest>(this)};
    stations_.front()->placement().address.Send(withdraw);
    if (const int slot = offered_to; slot >= 0) {
      stations_[slot]->pool_address.Send(withdraw);
    }
  }

  const Stations stations_;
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

absl::StatusOr<Demand> MakeDemand(
    Elements elements, size_t alignment,
    AllocationKind kind = AllocationKind::kPooled) {
  if (!std::has_single_bit(alignment) || alignment > kGiB) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the alignment is %d, and must be a power of two up to %d", alignment,
        kGiB));
  }
  BERTH_ASSIGN_OR_RETURN(const uint64_t bytes,
                         BytesOf(elements.count, elements.element_bytes));
  return Demand{bytes,
                std::max<uint64_t>(
                    {alignment, elements.alignment, RangeAllocator::kQuantum}),
                kind};
}

bool Offers(const Station& station, AllocationKind kind) {
  return kind != AllocationKind::kShareable ||
         station.processor().properties().capabilities.shareable_memory;
}

// No wait can help a request that fails this.
absl::Status CheckPossible(Stations all, const DeviceSet& allowed,
                           const Demand& demand) {
  for (const std::shared_ptr<Station>& station : all) {
    if (allowed.contains(station->slot()) && Offers(*station, demand.kind) &&
        station->pool.CouldEverFit(demand)) {
      return absl::OkStatus();
    }
  }
  bool any_allowed = false;
  std::vector<std::string> sizes;
  for (const std::shared_ptr<Station>& station : all) {
    if (!allowed.contains(station->slot())) continue;
    any_allowed = true;
    if (!Offers(*station, demand.kind)) continue;
    sizes.push_back(absl::StrFormat("%s: %d bytes in all", station->name(),
                                    station->pool.capacity_bytes()));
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
      "%d bytes (%s), aligned to %d, can never fit. %s", demand.bytes,
      FormatSize(demand.bytes), demand.alignment, absl::StrJoin(sizes, "; ")));
}

// The most that `demand` can take beyond its bytes. The quota is checked before
// the device is chosen, and then charged with what it takes there.
uint64_t MostPadding(Stations all, const DeviceSet& allowed,
                     const Demand& demand) {
  if (demand.booking || demand.bytes > Pool::kMaxCapacity) return 0;
  uint64_t most = demand.bytes;
  for (const std::shared_ptr<Station>& station : all) {
    if (allowed.contains(station->slot()))
      most = std::max(most, station->pool.BytesTakenBy(demand));
  }
  return most - demand.bytes;
}

// It is made for its name, so that no table grows with the names ever seen.
// Null for the empty name.
std::shared_ptr<Tenant> WithoutQuota(std::string_view name) {
  if (name.empty()) return nullptr;
  return std::make_shared<Tenant>(std::string{name}, std::nullopt);
}

// Devices can share a driver, which gives one the pages that another has freed.
// So all keep track once any has a tenant. The last is set last.
void TrackTenants(Stations all) {
  if (all.back()->pool.tracks_tenants()) return;
  for (const std::shared_ptr<Station>& station : all)
    station->pool.TrackTenants();
}

// Whether only placement can judge it.
bool HasConditions(const Claim& claim) {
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
  if (!request.ok()) return setup_.entrance->Answer<View>(request.status());
  setup_.entrance->KeepDeadline(**request, (*request)->deadline);
  Send(*request, device ? setup_.devices[*device].get() : nullptr);
  return *std::move(request);
}

StatePtr<View> ClaimDoor::AllocatePinned(Elements elements,
                                         const PinnedOptions& options) {
  absl::StatusOr<Demand> demand = MakeDemand(elements, elements.alignment);
  if (!demand.ok()) return setup_.entrance->Answer<View>(demand.status());
  const int near = options.near_device.value_or(0);
  if (near < 0 || std::cmp_greater_equal(near, setup_.devices.size())) {
    return setup_.entrance->Answer<View>(absl::OutOfRangeError(
        absl::StrFormat("near_device is %d, and there are %d devices", near,
                        setup_.devices.size())));
  }
  demand->source = setup_.pinned_source_near[near];

  const std::shared_ptr<Station>& host = *setup_.host;
  if (!options.tenant.empty()) host->pool.TrackTenants();
  if (std::optional<View> cached = TryAllocateCachedPinned(*demand, options))
    return setup_.entrance->Answer<View>(*std::move(cached));
  auto request = Admit({&host, 1}, *demand, {&demand->bytes, 1},
                       {.wait = options.wait,
                        .tenant = options.tenant,
                        .label = options.label,
                        .wait_for_room = options.wait_for_room});
  if (!request.ok()) return setup_.entrance->Answer<View>(request.status());
  // Quotas and the pressure callback are about device memory.
  (*request)->tenant = WithoutQuota(options.tenant);
  (*request)->may_press = false;
  Send(*request, host.get());
  return *std::move(request);
}

std::optional<View> ClaimDoor::TryAllocateCachedPinned(
    const Demand& demand, const PinnedOptions& options) const {
  // Zeroing more would keep the caller for longer than a message takes.
  constexpr uint64_t kMostZeroedHere = 256 * kKiB;
  const std::shared_ptr<Station>& host = *setup_.host;
  SharedPool& pool = host->pool;
  if (setup_.entrance->closed() || host->placement().has_waiters() ||
      demand.bytes >
          (pool.tracks_tenants() ? kMostZeroedHere : pool.capacity_bytes()) ||
      options.label.size() > kLongestLabel ||
      options.tenant.size() > kLongestTenantName) {
    return std::nullopt;
  }
  std::optional<Lease> lease = pool.TryAllocate(demand);
  if (!lease) return std::nullopt;
  Tags tags = {.label = std::string{options.label}};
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
  if (!request.ok()) return setup_.entrance->Answer<View>(request.status());
  setup_.entrance->KeepDeadline(**request, (*request)->deadline);
  Send(*request);
  return *std::move(request);
}

StatePtr<std::vector<View>> ClaimDoor::AllocateGroup(
    std::span<const size_t> counts, Elements element, Spread spread,
    const AllocateOptions& options) {
  std::vector<uint64_t> sizes;
  Demand each;
  for (const size_t count : counts) {
    element.count = count;
    const absl::StatusOr<Demand> demand =
        MakeDemand(element, options.alignment, options.kind);
    if (!demand.ok())
      return setup_.entrance->Answer<std::vector<View>>(demand.status());
    each = *demand;
    sizes.push_back(each.bytes);
  }
  return setup_.entrance->OrRefusal<std::vector<View>>(
      SendGroup(std::move(sizes), each, spread, options));
}

StatePtr<std::vector<View>> ClaimDoor::ReserveGroup(
    std::span<const uint64_t> sizes, Spread spread,
    const AllocateOptions& options) {
  return setup_.entrance->OrRefusal<std::vector<View>>(SendGroup(
      {sizes.begin(), sizes.end()}, {.booking = true}, spread, options));
}

StatePtr<int> ClaimDoor::Choose(const AllocateOptions& hints) {
  if (absl::Status possible = CheckPossible(setup_.devices, hints.devices, {});
      !possible.ok()) {
    return setup_.entrance->Answer<int>(possible);
  }
  // A device with nothing free is no choice.
  return setup_.entrance->OrRefusal<int>(Inquire<message::Choose, int>(
      {.bytes = hints.min_free_bytes == 0 ? 1U : 0U}, hints));
}

StatePtr<Explanation> ClaimDoor::Explain(Elements elements,
                                         const AllocateOptions& options) {
  absl::StatusOr<Demand> demand =
      MakeDemand(elements, options.alignment, options.kind);
  if (!demand.ok())
    return setup_.entrance->Answer<Explanation>(demand.status());
  // One byte short of that fits nowhere either.
  demand->bytes = std::min(demand->bytes, kWholeDevice - 1);
  return setup_.entrance->OrRefusal<Explanation>(
      Inquire<message::Explain, Explanation>(*demand, options));
}

absl::StatusOr<RefPtr<AllocateRequest>> ClaimDoor::Admit(
    Elements elements, const AllocateOptions& options) {
  BERTH_ASSIGN_OR_RETURN(const Demand demand,
                         MakeDemand(elements, options.alignment, options.kind));
  return Admit(setup_.devices, demand, {&demand.bytes, 1}, options);
}

void ClaimDoor::Send(const RefPtr<AllocateRequest>& request, Station* named) {
  PlacementPort& placement =
      (named != nullptr ? *named : *setup_.devices.front()).placement();
  if (named == nullptr || placement.is_routing() || placement.has_waiters() ||
      HasConditions(*request) || named->pool.stalled()) {
    return placement.Route(message::Place{request});
  }
  named->Offer(request, /*booked_bytes=*/0);
}

absl::StatusOr<RefPtr<AllocateRequest>> ClaimDoor::Admit(
    Stations all, const Demand& demand, std::span<const uint64_t> parts,
    const AllocateOptions& options) {
  BERTH_RETURN_IF_ERROR(setup_.entrance->Check());
  BERTH_RETURN_IF_ERROR(CheckPossible(all, options.devices, demand));
  if (options.label.size() > kLongestLabel) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the label has %d bytes, and may have %d",
                        options.label.size(), kLongestLabel));
  }
  PlacementPort& placement = all.front()->placement();
  const bool waits = options.wait > absl::ZeroDuration();
  Gate& gate = waits ? placement.patient : placement.hasty;
  Gate::Pass pass = gate.Enter();
  if (!pass && options.wait_for_room > absl::ZeroDuration()) {
    const Instant give_up = setup_.entrance->In(options.wait_for_room);
    while (!pass && gate.AwaitRoom(0, give_up)) pass = gate.Enter();
  }
  if (!pass)
    return RefusalAt(gate, waits ? "allocations that may wait" : "allocations");

  RefPtr<AllocateRequest> request = MakeRef<CancellableAllocation>(
      setup_.entrance->callbacks(), std::move(pass), all);
  BERTH_RETURN_IF_ERROR(Fill(*request, parts, options));
  if (!options.tenant.empty()) TrackTenants(all);
  if (request->has_quota())
    request->padding_bytes = MostPadding(all, options.devices, demand);
  request->demand = demand;
  request->demand.spare_bytes = options.min_free_bytes;
  request->zeroed = options.zeroed && !demand.booking;
  request->label = options.label;
  request->may_press = setup_.pressure->MayOpenForThisThread();
  request->sent = setup_.entrance->environment().Now();
  if (waits) request->deadline = Later(request->sent, options.wait);
  return request;
}

absl::StatusOr<StatePtr<std::vector<View>>> ClaimDoor::SendGroup(
    std::vector<uint64_t> sizes, Demand demand, Spread spread,
    const AllocateOptions& options) {
  if (sizes.empty() || sizes.size() > kLargestGroup) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the group has %d members, and must have from 1 to %d",
                        sizes.size(), kLargestGroup));
  }
  demand.bytes = *std::max_element(sizes.begin(), sizes.end());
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
    demand.bytes = parts.front();
  }
  BERTH_ASSIGN_OR_RETURN(const RefPtr<AllocateRequest> request,
                         Admit(setup_.devices, demand, parts, options));
  if (request->has_quota()) {
    request->padding_bytes = 0;
    for (const uint64_t bytes : sizes) {
      demand.bytes = bytes;
      request->padding_bytes +=
          MostPadding(setup_.devices, options.devices, demand);
    }
  }
  request->linked = spread == Spread::kLinkedGpus;
  request->group = std::make_unique<AllocateRequest::Group>();
  request->group->sizes = std::move(sizes);
  auto reply = MakeRef<GroupReply>(setup_.entrance->callbacks(), request);
  request->group->reply = reply.get();
  request->redirect = [reply](const Result<View>& result) {
    reply->Complete(result.status());
  };
  setup_.entrance->KeepDeadline(*reply, request->deadline);
  Send(request);
  return StatePtr<std::vector<View>>(std::move(reply));
}

template <typename Message, typename T>
absl::StatusOr<StatePtr<T>> ClaimDoor::Inquire(const Demand& demand,
                                               const AllocateOptions& options) {
  BERTH_RETURN_IF_ERROR(setup_.entrance->Check());
  PlacementPort& placement = setup_.devices.front()->placement();
  Gate::Pass pass = placement.hasty.Enter();
  if (!pass) return RefusalAt(placement.hasty, "allocations");
  auto inquiry =
      MakeRef<Inquiry<T>>(setup_.entrance->callbacks(), std::move(pass));
  BERTH_RETURN_IF_ERROR(Fill(*inquiry, {&demand.bytes, 1}, options));
  if (inquiry->has_quota()) {
    inquiry->padding_bytes =
        MostPadding(setup_.devices, options.devices, demand);
  }
  placement.Route(Message{inquiry});
  return StatePtr<T>(std::move(inquiry));
}

absl::Status ClaimDoor::Fill(Claim& claim, std::span<const uint64_t> parts,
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
