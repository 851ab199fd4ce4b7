#include "simulation/memory_client.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "berth/checkpoint.h"
#include "core/size.h"
#include "support/checkpoint_files.h"
#include "support/scratch_folder.h"

namespace berth::simulation {

using internal::View;
using Kind = RequestInfo::Kind;

uint64_t MemoryClient::Order::ClaimFor(size_t member) const {
  return sizes[member] + options.min_free_bytes +
         (options.alignment - AllocateOptions().alignment);
}

template <typename T>
void MemoryClient::Watch(Order order, Future<T> future) {
  const RequestInfo request = order.request;
  context_.replies.Watch(
      request, std::move(future),
      [this, sent = std::move(order)](absl::StatusOr<T> granted) {
        if (!granted.ok()) return OnRefused(sent, granted.status());
        if constexpr (std::is_same_v<T, Reservation>) {
          const int device = granted->device();
          Buffer& booking = context_.buffers.AddReservation(
              *std::move(granted), OnGranted(sent, 0, device));
          Charge(sent, 0, booking);
          if (!keeps_) context_.buffers.Drop(booking);
        } else if constexpr (internal::AnyHandle<T>) {
          Keep(sent, 0, ViewOf(*granted));
        } else {
          for (size_t i = 0; i < sent.sizes.size(); ++i)
            Keep(sent, i, ViewOf(granted->at(i)));
        }
      });
}

void MemoryClient::Allocate() {
  Order order = DrawOrder("client: Allocate", {context_.DrawSize()});
  // Large buffers make the others spill. Some are larger than a device.
  if (order.options.kind == AllocationKind::kSpillable && world_.OneIn(2)) {
    const uint64_t device_bytes = context_.machine.layout().device_bytes;
    order.sizes[0] += world_.Below(device_bytes / (world_.OneIn(8) ? 1 : 2));
  }
  if (world_.OneIn(12)) {
    order.options.wait = absl::InfiniteDuration();
    order.request.deadline = internal::kNever;
  }
  const int device = context_.DrawDevice();
  const bool named = order.request.pools[device] && world_.OneIn(2);
  if (named) order.request.pools = Only(device);
  Claim(order);
  Watch(order,
        named ? service_.device(device).Allocate<std::byte>(order.sizes[0],
                                                            order.options)
              : service_.Allocate<std::byte>(order.sizes[0], order.options));
}

void MemoryClient::AllocatePinned() {
  Order order = {.request = {"client: AllocatePinned", Kind::kAllocation,
                             Only(kPinnedPool)},
                 .sizes = {context_.DrawSize()}};
  DrawWait(order);
  if (world_.OneIn(4)) order.options.tenant = kTenantWithoutQuota;
  Claim(order);
  Watch(order, service_.AllocatePinned<std::byte>(
                   order.sizes[0], {.wait = order.options.wait,
                                    .near_device = context_.DrawDevice(),
                                    .tenant = order.options.tenant}));
}

void MemoryClient::AllocateGroup() {
  std::vector<uint64_t> sizes(2 + world_.Below(2));
  for (uint64_t& size : sizes) size = context_.DrawSize();
  Order order = DrawOrder("client: AllocateGroup", std::move(sizes));
  Claim(order);
  Watch(order,
        service_.AllocateGroup<std::byte>(
            order.sizes, static_cast<Spread>(world_.Below(3)), order.options));
}

void MemoryClient::Reserve() {
  const bool whole = world_.OneIn(5);
  Order order = DrawOrder(
      "client: Reserve",
      {whole ? context_.machine.layout().device_bytes : context_.DrawSize()});
  Claim(order);
  Watch(order,
        service_.Reserve(whole ? kWholeDevice : order.sizes[0], order.options));
}

void MemoryClient::Migrate() {
  Buffer* const source = context_.buffers.Pick(
      [](const Buffer& one) { return one.kind == Buffer::Kind::kDevice; });
  if (source == nullptr) return Allocate();
  const size_t bytes = source->memory.size();
  Order order = DrawOrder("client: Migrate", {bytes});
  order.options.zeroed = false;
  order.request.kind = Kind::kMigration;
  if ((order.request.pools &= ~source->pools).none()) return;
  const AllocateOptions given = order.options;
  const AllocateOptions& old = source->options;
  order.options.alignment = std::max(given.alignment, old.alignment);
  if (given.kind == AllocationKind::kPooled) order.options.kind = old.kind;
  if (given.tenant.empty()) order.options.tenant = old.tenant;
  Claim(order);
  RequestInfo request = order.request;
  request.pools |= source->pools;

  std::vector<std::byte> blank(bytes);
  const size_t target = context_.bytes.AddBuffer(blank);
  const size_t write = context_.bytes.AddWrite(
      {{{target, 0, bytes}, ByteModel::Range{source->number, 0, bytes}}});
  ++source->users;
  ++unseen_writes_[order.options.tenant];
  context_.room.BeginHold();
  context_.replies.Watch(
      request, service_.Migrate(DeviceRef<std::byte>(source->view), given),
      [=, this](const absl::StatusOr<DeviceRef<std::byte>>& moved) {
        context_.room.EndHold();
        if (!moved.ok()) return OnRefused(order, moved.status());
        --unseen_writes_[order.options.tenant];
        context_.buffers.EndUse(*source);
        Buffer& buffer = context_.buffers.AddMigrated(
            ViewOf(*moved), OnGranted(order, 0, moved->device()), target);
        world_.Count("checked: a migration");
        world_.Require(reinterpret_cast<uintptr_t>(moved->data()) %
                               order.options.alignment ==
                           0,
                       "a migration lost its alignment");
        buffer.migrated_at = world_.now();
        Charge(order, 0, buffer);
        context_.bytes.NoteSuccess(write);
        context_.buffers.Observe(write, buffer);
        if (!keeps_) context_.buffers.Drop(buffer);
      });
}

void MemoryClient::Load() {
  constexpr uint64_t kTensorAlignment = 256;
  const bool split = context_.machine.devices() > 1 && world_.OneIn(3);
  const int ranks = 1 + world_.Below(split ? 2 : 3);
  const int rank = world_.Below(ranks);
  const int axis = world_.Below(2);
  std::vector<test::FileTensor> stored((split ? 4 : 1) + world_.Below(4));
  std::map<std::string, std::string> expected;
  uint64_t total = 0;
  for (test::FileTensor& tensor : stored) {
    // A model is split only if it is too large for any one device.
    const uint64_t bytes =
        split ? ranks * context_.machine.layout().device_bytes / 6
              : context_.DrawSize();
    // The sliced axis is a multiple of `ranks` long, so all shards are equal.
    const int64_t rows = ranks * (1 + world_.Below(4));
    const int64_t columns =
        ranks * static_cast<int64_t>(1 + bytes / rows / ranks);
    tensor = {absl::StrCat("layers.", expected.size()),
              "U8",
              {rows, columns},
              std::string(rows * columns, 0)};
    context_.buffers.FillRandomly(
        std::as_writable_bytes(std::span(tensor.data)));
    std::string& shard = expected[tensor.name];
    const size_t pitch = axis == 0 ? tensor.data.size() : columns;
    const size_t width = pitch / ranks;
    for (size_t at = rank * width; at < tensor.data.size(); at += pitch)
      shard.append(tensor.data, at, width);
    total += internal::RoundUp(shard.size(), kTensorAlignment);
  }
  // The folder is removed before the load ends, which must not matter.
  const absl::StatusOr<Checkpoint> checkpoint =
      Checkpoint::Open(test::ScratchFolder().Write("model.safetensors",
                                                   test::Safetensors(stored)));
  world_.Require(checkpoint.ok(), checkpoint.status().message());

  Order order = DrawOrder("client: Load", {total});
  order.request.kind = Kind::kMigration;
  Claim(order);
  ++unseen_writes_[order.options.tenant];
  const Shard shard = {rank, ranks,
                       [axis](const std::string& /*name*/) { return axis; }};
  context_.replies.Watch(
      order.request,
      checkpoint->Load(
          service_,
          {.allocate = order.options, .shard = shard, .split = split}),
      [this, order,
       tensors = std::move(expected)](const absl::StatusOr<TensorMap>& model) {
        // Either way the claim ends, so later allocations and the audits fail
        // if the load has kept any memory.
        if (!model.ok()) return OnRefused(order, model.status());
        OnLoaded(order, *model, tensors);
        context_.room.Release(order.request.pools, order.ClaimFor(0));
      });
}

void MemoryClient::Drop() {
  Buffer* buffer = context_.buffers.Pick([](const Buffer&) { return true; });
  if (buffer != nullptr) context_.buffers.Drop(*buffer);
}

void MemoryClient::Reclaim() {
  const int pool = world_.OneIn(4) ? kPinnedPool : context_.DrawDevice();
  while (Buffer* buffer = context_.buffers.Pick(
             [pool](const Buffer& one) { return one.pools[pool]; }))
    context_.buffers.Drop(*buffer);
  const uint64_t bytes = context_.machine.layout().device_bytes;
  Order order = {.request = {"client: reclaim", Kind::kAllocation, Only(pool)},
                 .sizes = {bytes},
                 .keep = false};
  Claim(order);
  if (pool == kPinnedPool) {
    Watch(order, service_.AllocatePinned<std::byte>(bytes));
  } else if (world_.OneIn(2)) {
    Watch(order, service_.device(pool).Allocate<std::byte>(bytes));
  } else {
    Watch(order, service_.Allocate<std::byte>(bytes, {.devices = {pool}}));
  }
}

void MemoryClient::Drain() {
  const int device = context_.DrawDevice();
  const Duration timeout = context_.DrawTimeout();
  drained_.set(device);
  context_.replies.NoteDrain();
  context_.room.NoteDrain(device);
  context_.replies.Watch(
      {"client: Drain", Kind::kDrain, Only(device), world_.now() + timeout},
      service_.Drain(device, absl::FromChrono(timeout)),
      [](const absl::Status&) {});
}

void MemoryClient::ResumeAll() {
  for (int device = 0; device < context_.machine.devices(); ++device) {
    if (!drained_[device]) continue;
    world_.Count("client: Resume", device);
    context_.replies.NoteResume();
    context_.room.NoteResume(device);
    context_.replies.Verify({"Resume", Kind::kQuery, Only(device)},
                            service_.Resume(device));
  }
  drained_.reset();
}

void MemoryClient::Query() {
  const Device device = service_.device(context_.DrawDevice());
  const auto watch = [&](const char* name, Pools pools, auto future) {
    context_.replies.Watch({name, Kind::kQuery, pools}, std::move(future),
                           [](const auto& /*result*/) {});
  };
  const Pools own = Only(device.index());
  switch (world_.Below(5)) {
    case 0:
      return watch("client: Stats", own, device.Stats());
    case 1:
      return watch("client: EmptyCache", own, device.EmptyCache());
    case 2:
      return watch("client: EmptyHostCache", Only(kPinnedPool),
                   service_.EmptyHostCache());
    case 3:
      return device.Allocate<std::byte>(0).Detach();
    default:
      return watch("client: ResetPeakStats", own, device.ResetPeakStats());
  }
}

MemoryClient::Order MemoryClient::DrawOrder(const char* name,
                                            std::vector<uint64_t> sizes) {
  Order order = {.request = {name, Kind::kAllocation, {}},
                 .sizes = std::move(sizes)};
  AllocateOptions& options = order.options;
  const int devices = context_.machine.devices();
  const int all = (1 << devices) - 1;
  order.request.pools = world_.OneIn(4) ? 1 + world_.Below(all) : all;
  for (int device = 0; device < devices; ++device) {
    if (!order.request.pools[device]) options.devices.Remove(device);
  }
  DrawWait(order);
  options.zeroed = world_.OneIn(4);
  options.priority = world_.Below(3);
  if (world_.OneIn(8)) options.alignment = 2048;
  if (world_.OneIn(8)) options.kind = AllocationKind::kDedicated;
  if (context_.spills && !world_.OneIn(3)) {
    options.kind = AllocationKind::kSpillable;
    options.zeroed = true;
  }
  if (world_.OneIn(10)) options.min_free_bytes = context_.DrawSize();
  if (world_.OneIn(5)) options.tenant = kTenant;
  if (world_.OneIn(10)) options.tenant = kTenantWithoutQuota;
  if (world_.OneIn(4)) options.affinity_key = world_.Below(3);
  return order;
}

void MemoryClient::DrawWait(Order& order) {
  if (!world_.OneIn(3)) return;
  const Duration wait = context_.DrawTimeout();
  order.options.wait = absl::FromChrono(wait);
  order.request.deadline = world_.now() + wait;
}

void MemoryClient::Claim(Order& order) {
  order.mark = context_.room.mark();
  for (size_t i = 0; i < order.sizes.size(); ++i)
    context_.room.Take(order.request.pools, order.ClaimFor(i));
}

bool MemoryClient::MustBeGranted(const Order& order) const {
  return order.sizes.size() == 1 && order.options.tenant != kTenant &&
         context_.room.HadRoom(order.mark, order.request.pools,
                               order.ClaimFor(0));
}

void MemoryClient::OnRefused(const Order& order, const absl::Status& why) {
  if (absl::IsResourceExhausted(why) && MustBeGranted(order))
    world_.Fail(absl::StrCat("free memory was refused: ", why.message()));
  for (size_t i = 0; i < order.sizes.size(); ++i)
    context_.room.Release(order.request.pools, order.ClaimFor(i));
}

uint64_t MemoryClient::OnGranted(const Order& order, size_t member,
                                 int device) {
  const Pools home = Only(device < 0 ? kPinnedPool : device);
  world_.Require((order.request.pools & home).any(),
                 "memory was granted on a device that was ruled out");
  if (MustBeGranted(order))
    world_.Count(order.keep ? "checked: free memory" : "checked: a freed pool");
  context_.room.Release(order.request.pools & ~home, order.ClaimFor(member));
  return order.ClaimFor(member);
}

void MemoryClient::Keep(const Order& order, size_t member, const View& view) {
  const AllocateOptions& options = order.options;
  world_.Require(
      view.bytes() == order.sizes[member] &&
          reinterpret_cast<uintptr_t>(view.data()) % options.alignment == 0,
      "a new buffer has the wrong size or alignment");
  // The ByteModel checks a spillable buffer's zeros.
  if (!view.block()->is_spillable()) {
    const Bytes memory(view.data(), view.bytes());
    world_.Require(!options.zeroed || IsAll(memory, std::byte{0}),
                   "a new buffer was not zeroed");
    if (unseen_writes_[options.tenant] == 0)
      context_.buffers.RequireNoForeignBytes(memory, options.tenant);
  }
  Buffer& buffer = context_.buffers.AddGranted(
      view, OnGranted(order, member, view.device()));
  Charge(order, member, buffer);
  if (!order.keep || !keeps_) context_.buffers.Drop(buffer);
}

void MemoryClient::OnLoaded(
    const Order& order, const TensorMap& model,
    const std::map<std::string, std::string>& expected) {
  --unseen_writes_[order.options.tenant];
  world_.Require(model.size() == expected.size(), "a load lost a tensor");
  Pools used;
  for (const auto& [name, bytes] : expected) {
    const View view = ViewOf(model.at(name).As<std::byte>());
    world_.Require(view.bytes() == bytes.size(), "a tensor has the wrong size");
    used.set(view.device());
    std::string stored = bytes;
    // Adding the tensor checks its memory, and records whose bytes are there.
    Buffer& buffer = context_.buffers.AddMigrated(
        view, 0,
        context_.bytes.AddBuffer(std::as_writable_bytes(std::span(stored))));
    context_.buffers.ObserveLast(buffer);
    buffer.options = order.options;
    if (buffer.spillable && keeps_) {
      // The FreeMemoryModel cannot count tensors that share an allocation.
      context_.room.BeginHold();
      world_.Count("client: keep a spillable tensor", buffer.number);
    } else {
      // The order has one claim for all the tensors, so the drop releases none.
      buffer.pools.reset();
      context_.buffers.Drop(buffer);
    }
  }
  world_.Require((used & ~order.request.pools).none(),
                 "a load used a device that was ruled out");
  world_.Count(used.count() == 1 ? "checked: a load" : "checked: a split load");
}

void MemoryClient::Charge(const Order& order, size_t member, Buffer& buffer) {
  const AllocateOptions& options = buffer.options = order.options;
  if (options.tenant != kTenant) return;
  const Machine::Layout& layout = context_.machine.layout();
  const uint64_t bytes = order.sizes[member];
  if (buffer.kind == Buffer::Kind::kReservation) {
    buffer.quota_bytes = bytes;
  } else if (options.kind == AllocationKind::kPooled) {
    buffer.quota_bytes = internal::RoundUp(bytes, options.alignment);
  } else {
    buffer.quota_bytes = internal::RoundUp(bytes, layout.page_bytes);
  }
  const uint64_t quota = layout.device_bytes;
  world_.Require(context_.buffers.QuotaBytesExceptMigratedSince(
                     internal::kNever) <= 2 * quota,
                 "migrations gave a tenant more than twice its quota");
  world_.Require(
      buffer.migrated_at || context_.buffers.QuotaBytesExceptMigratedSince(
                                order.mark.time) <= quota,
      "a tenant was given more than its quota");
}

}  // namespace berth::simulation
