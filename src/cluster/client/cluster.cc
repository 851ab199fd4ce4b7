#include "berth/cluster.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "berth/policy.h"
#include "cluster/client/frontend.h"
#include "cluster/transport/address.h"
#include "core/copy_check.h"
#include "core/errors.h"
#include "core/fork.h"
#include "core/ready.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth {
namespace {

using cluster::ClusterFrontend;
using cluster::HostPort;
using cluster::RemoteBlock;
using internal::Clock;
using internal::Ready;
using internal::View;

// Larger than any device, yet too small for a group's total to overflow.
constexpr uint64_t kTooManyBytes = 1024 * internal::kTiB;

absl::Status CheckUsable(const std::shared_ptr<ClusterFrontend>& frontend) {
  if (frontend == nullptr) {
    return absl::FailedPreconditionError("this cluster was moved from");
  }
  if (frontend->is_forked()) {
    return absl::FailedPreconditionError(
        "a forked child cannot use its parent's cluster");
  }
  return absl::OkStatus();
}

absl::StatusOr<HostPort> NodeAddress(
    const std::shared_ptr<ClusterFrontend>& frontend, const std::string& text) {
  BERTH_RETURN_IF_ERROR(CheckUsable(frontend));
  return HostPort::Parse(text);
}

absl::StatusOr<std::vector<HostPort>> ParseAll(
    const std::vector<std::string>& texts) {
  if (texts.empty()) return absl::InvalidArgumentError("no node was named");
  std::vector<HostPort> addresses;
  for (const std::string& text : texts) {
    BERTH_ASSIGN_OR_RETURN(HostPort address, HostPort::Parse(text));
    if (std::ranges::count(addresses, address) > 0) {
      return absl::AlreadyExistsError(
          absl::StrCat("node ", address.ToString(), " is named twice"));
    }
    addresses.push_back(std::move(address));
  }
  return addresses;
}

absl::Status Check(const AllocateOptions& options) {
  if (!std::has_single_bit(options.alignment) ||
      options.alignment > internal::kGiB) {
    return absl::InvalidArgumentError(
        absl::StrFormat("an alignment of %d is not a power of two up to 1 GiB",
                        options.alignment));
  }
  if (options.min_free_bytes >= kTooManyBytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "no device can keep %d bytes free", options.min_free_bytes));
  }
  if (const size_t longest =
          std::max(options.tenant.size(), options.label.size());
      longest > internal::kLongestTenantName) {
    return absl::InvalidArgumentError(
        absl::StrFormat("a tenant or label of %d bytes is over the limit of %d",
                        longest, internal::kLongestTenantName));
  }
  if (options.devices == DeviceSet::None()) {
    return absl::InvalidArgumentError("the request allows no device");
  }
  return absl::OkStatus();
}

absl::StatusOr<cluster::RemoteAllocationRequest> MakeAllocationRequest(
    const std::shared_ptr<ClusterFrontend>& frontend,
    std::span<const size_t> counts, internal::Elements element, Spread spread,
    const AllocateOptions& options) {
  BERTH_RETURN_IF_ERROR(CheckUsable(frontend));
  BERTH_RETURN_IF_ERROR(Check(options));
  if (counts.empty() || counts.size() > cluster::kLargestGroup) {
    return absl::InvalidArgumentError(
        absl::StrFormat("a group has from 1 to %d members, not %d",
                        cluster::kLargestGroup, counts.size()));
  }
  cluster::RemoteAllocationRequest request;
  for (const size_t count : counts) {
    BERTH_ASSIGN_OR_RETURN(const uint64_t bytes,
                           internal::BytesOf(count, element.element_bytes));
    if (bytes >= kTooManyBytes) {
      return internal::NeverFits(
          absl::StrFormat("%d bytes can never fit on a device", bytes));
    }
    request.sizes.push_back(bytes);
  }
  if (spread == Spread::kOneDevice) {
    request.parts = {std::reduce(request.sizes.begin(), request.sizes.end())};
  } else {
    request.parts.assign(request.sizes.begin(), request.sizes.end());
  }
  request.spread = spread;
  request.linked = spread == Spread::kLinkedGpus;
  request.alignment = std::max(options.alignment, element.alignment);
  request.kind = options.kind;
  request.label = options.label;
  request.CopyPlacementOptions(options);
  if (!options.tenant.empty()) {
    // Only the nodes know the quotas, so assume that every tenant has one. That
    // gives each tenant its own buckets in the wait queue.
    request.tenant = std::make_shared<internal::Tenant>(
        std::string{options.tenant}, UINT64_MAX);
  }
  if (options.wait > absl::ZeroDuration()) {
    request.deadline = internal::Later(Clock::now(), options.wait);
  }
  return request;
}

absl::Status CheckCopy(const std::shared_ptr<ClusterFrontend>& frontend,
                       const View& to, const View& from, size_t element_bytes,
                       const CopyOptions& options) {
  BERTH_RETURN_IF_ERROR(CheckUsable(frontend));
  BERTH_RETURN_IF_ERROR(internal::CheckHandles(to, from));
  for (const View* view : {&to, &from}) {
    const RemoteBlock* block = RemoteBlock::Of(*view);
    if (block != nullptr && !frontend->Owns(*block)) {
      return absl::InvalidArgumentError("a handle is another cluster's");
    }
  }
  if (options.after.kind() != After::Kind::kNothing) {
    return absl::UnimplementedError(
        "a remote copy cannot follow a stream or an event");
  }
  // All remote buffers have the same placeholder base address, so the overlap
  // check would wrongly refuse two different ones.
  if (to.block() != from.block() && to.bytes() == from.bytes()) {
    return absl::OkStatus();
  }
  return internal::CheckCopy(to, from, element_bytes);
}

absl::StatusOr<cluster::RemoteAllocationRequest> MakeMigrationRequest(
    const std::shared_ptr<ClusterFrontend>& frontend, const View& buffer,
    size_t alignment, AllocateOptions options) {
  BERTH_RETURN_IF_ERROR(CheckUsable(frontend));
  BERTH_RETURN_IF_ERROR(buffer.status());
  const RemoteBlock* const block = RemoteBlock::Of(buffer);
  if (block == nullptr || !frontend->Owns(*block))
    return absl::InvalidArgumentError("the buffer is not this cluster's");
  if (const RemoteBlock::Inherited* const own = block->inherited())
    own->options.ApplyTo(options, own->tenant, own->label);
  const size_t bytes = buffer.bytes();
  return MakeAllocationRequest(frontend, {&bytes, 1}, {bytes, 1, alignment},
                               Spread::kOneDevice, options);
}

// `timeout` is unset for a resume.
template <typename Target>
Future<void> SendDrain(const std::shared_ptr<ClusterFrontend>& frontend,
                       const absl::StatusOr<Target>& target,
                       std::optional<absl::Duration> timeout) {
  absl::Status status = CheckUsable(frontend);
  status.Update(target.status());
  return Future<void>(status.ok() ? frontend->Drain({*target, timeout})
                                  : Ready<void>(status));
}

}  // namespace

absl::StatusOr<Cluster> Cluster::Connect(const ClusterOptions& options) {
  BERTH_ASSIGN_OR_RETURN(auto addresses, ParseAll(options.addresses));
  if (options.max_queued_requests == 0 || options.max_waiting_requests == 0) {
    return absl::InvalidArgumentError(
        "max_queued_requests and max_waiting_requests must be at least 1");
  }
  std::shared_ptr<Policy> policy = options.custom_policy;
  if (policy == nullptr) {
    BERTH_ASSIGN_OR_RETURN(policy,
                           MakePolicy(options.policy, options.policy_seed));
  }
  BERTH_ASSIGN_OR_RETURN(
      auto network,
      cluster::Network::Create({options.credentials, options.node_timeout},
                               "node timeout"));
  Cluster connected(internal::LeakInChild(std::make_shared<ClusterFrontend>(
      options, std::move(network), std::move(policy))));
  BERTH_RETURN_IF_ERROR(connected.frontend_->Start());
  BERTH_RETURN_IF_ERROR(
      Future<void>(connected.frontend_->Connect(std::move(addresses))).Get());
  return connected;
}

Cluster& Cluster::operator=(Cluster&& other) noexcept {
  Cluster replaced(std::move(other));
  std::swap(frontend_, replaced.frontend_);
  return *this;
}

Cluster::~Cluster() { Shutdown(); }

void Cluster::Shutdown() {
  if (CheckUsable(frontend_).ok()) frontend_->Shutdown();
}

Future<std::vector<NodeStats>> Cluster::Stats(absl::Duration timeout) const {
  using Rows = std::vector<NodeStats>;
  const absl::Status usable = CheckUsable(frontend_);
  return Future<Rows>(
      usable.ok() ? frontend_->Stats(internal::Later(Clock::now(), timeout))
                  : Ready<Rows>(usable));
}

Future<void> Cluster::Drain(const std::string& address,
                            absl::Duration timeout) const {
  return SendDrain(frontend_, HostPort::Parse(address), timeout);
}

Future<void> Cluster::Drain(int device, absl::Duration timeout) const {
  return SendDrain<int>(frontend_, device, timeout);
}

Future<void> Cluster::Resume(const std::string& address) const {
  return SendDrain(frontend_, HostPort::Parse(address), std::nullopt);
}

Future<void> Cluster::Resume(int device) const {
  return SendDrain<int>(frontend_, device, std::nullopt);
}

Future<void> Cluster::Join(const std::string& address) const {
  absl::StatusOr<HostPort> node = NodeAddress(frontend_, address);
  return Future<void>(node.ok() ? frontend_->Join(*std::move(node))
                                : Ready<void>(node.status()));
}

Future<void> Cluster::Leave(const std::string& address) const {
  absl::StatusOr<HostPort> node = NodeAddress(frontend_, address);
  return Future<void>(node.ok() ? frontend_->Leave(*std::move(node))
                                : Ready<void>(node.status()));
}

internal::StatePtr<View> Cluster::AllocateBytes(
    internal::Elements elements, const AllocateOptions& options) const {
  auto request = MakeAllocationRequest(frontend_, {&elements.count, 1},
                                       elements, Spread::kOneDevice, options);
  if (!request.ok()) return Ready<View>(request.status());
  return frontend_->Allocate(*std::move(request), options.wait_for_room);
}

internal::StatePtr<std::vector<View>> Cluster::AllocateGroupBytes(
    std::span<const size_t> counts, internal::Elements element, Spread spread,
    Locality locality, const AllocateOptions& options) const {
  auto request =
      MakeAllocationRequest(frontend_, counts, element, spread, options);
  if (!request.ok()) return Ready<std::vector<View>>(request.status());
  request->on_one_node = request->linked || locality == Locality::kOneNode;
  return frontend_->AllocateGroup(*std::move(request), options.wait_for_room);
}

internal::StatePtr<View> Cluster::MigrateBytes(
    const View& buffer, size_t alignment,
    const AllocateOptions& options) const {
  auto request = MakeMigrationRequest(frontend_, buffer, alignment, options);
  if (!request.ok()) return Ready<View>(request.status());
  return frontend_->Migrate(buffer, *std::move(request), options.wait_for_room);
}

Future<void> Cluster::CopyBytes(const View& to, const View& from,
                                size_t element_bytes,
                                const CopyOptions& options) const {
  const absl::Status status =
      CheckCopy(frontend_, to, from, element_bytes, options);
  if (!status.ok()) return Future<void>(Ready<void>(status));
  return Future<void>(frontend_->Copy(
      {cluster::CopyEnd(to), cluster::CopyEnd(from), to.bytes(),
       options.priority,
       internal::Later(Clock::now(), options.deadline - absl::Now())},
      options.wait_for_room));
}

}  // namespace berth
