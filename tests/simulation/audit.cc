#include "simulation/audit.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"

namespace berth::simulation {
namespace {

template <typename T>
typename Future<T>::Result Await(World& world, Future<T> future) {
  world.Require(
      world.RunUntil([&] { return future.ready(); }, world.now() + 1s),
      "an idle service did not answer");
  return future.Get();
}

void RequireZero(World& world, absl::string_view whose, const char* counter,
                 uint64_t value) {
  if (value != 0)
    world.Fail(absl::StrCat(whose, " is left with ", value, " ", counter));
}

}  // namespace

void AuditIdleService(RunContext& context, const Service& service) {
  World& world = context.world;
  const Machine::Layout& layout = context.machine.layout();
  const auto require_ok = [&](const absl::Status& status) {
    if (!status.ok())
      world.Fail(absl::StrCat("an idle service said ", status.ToString()));
  };
  for (int index = 0; index < service.device_count(); ++index) {
    if (context.machine.failed(layout.ordinals[index])) continue;
    const Device device = service.device(index);
    // Freeing a buffer makes placement forget the device's earlier refusals.
    require_ok(Await(world, device.Allocate<std::byte>(0)).status());
    require_ok(Await(world, device.EmptyCache()));
    // Explaining a whole-device request shows leaked bookings or tenant usage.
    const absl::StatusOr<Explanation> verdicts = Await(
        world,
        service.Explain<std::byte>(layout.device_bytes, {.tenant = kTenant}));
    require_ok(verdicts.status());
    if (const Verdict& verdict = (*verdicts)[index]; !verdict.score)
      world.Fail(absl::StrCat("device ", index,
                              " is not all free: ", verdict.why_not));
  }
  for (int ordinal = 0; ordinal < layout.processors; ++ordinal) {
    if (context.machine.failed(ordinal)) continue;
    RequireZero(world, "an emptied processor", "mapped bytes",
                context.machine.memory().mapped_bytes(ordinal));
  }
  world.Count("checked: an idle service");
}

void AuditWaiting(RunContext& context, const Service& service) {
  World& world = context.world;
  const Machine::Layout& layout = context.machine.layout();
  const int index = context.DrawDevice();
  if (!layout.virtual_memory || context.machine.failed(layout.ordinals[index]))
    return;
  const auto ask = [&](uint64_t pages, AllocateOptions options) {
    return service.device(index).Allocate<std::byte>(pages * layout.page_bytes,
                                                     options);
  };
  // These three sizes are in pages.
  const uint64_t total = layout.device_bytes / layout.page_bytes;
  const uint64_t held = 1 + world.Below(total - 1);
  const uint64_t wanted = total - world.Below(held);
  // kTenant's quota equals the device's size, so its request waits for quota
  // rather than for memory.
  const bool for_quota = world.OneIn(3);
  const char* const tenant = for_quota ? kTenant : "";

  auto job = Await(world, ask(held, {.tenant = tenant}));
  world.Require(job.ok(), "an empty device refused a buffer");
  auto waiter =
      ask(wanted, {.wait = absl::InfiniteDuration(), .tenant = tenant});
  const int earlier_calls = context.pressure_calls;
  world.Sleep(500ms);
  const int pressure_calls = context.pressure_calls - earlier_calls;
  world.Require(context.options.on_pressure && !for_quota
                    ? pressure_calls >= 3 && pressure_calls <= 6
                    : pressure_calls == 0,
                absl::StrCat("a waiter caused ", pressure_calls,
                             " calls of on_pressure"));

  std::vector<DeviceRef<std::byte>> later;
  while (true) {
    const auto page = Await(world, ask(1, {.tenant = tenant}));
    if (!page.ok()) break;
    if (world.OneIn(3)) later.push_back(*page);
  }
  world.Require(later.size() == total - std::max(held, wanted),
                "later requests got more or less than a waiter can spare");
  job = DeviceRef<std::byte>();
  world.Require(Await(world, std::move(waiter)).ok(), "a waiter was refused");
  world.Count("checked: a waiter");
}

void AuditDevices(
    RunContext& context,
    std::span<const std::shared_ptr<internal::DeviceHandle>> devices) {
  for (const std::shared_ptr<internal::DeviceHandle>& handle : devices) {
    const auto require_zero = [&](const char* counter, uint64_t value) {
      RequireZero(context.world, handle->info.name, counter, value);
    };
    const MemoryStats stats = handle->pool.stats();
    require_zero("buffers", stats.buffers.current);
    require_zero("requested bytes", stats.requested_bytes.current);
    require_zero("allocated bytes", stats.allocated_bytes.current);
    require_zero("reserved bytes", stats.reserved_bytes.current);
    require_zero("booked bytes", stats.booked_bytes);
    const SpillStats spill = handle->ReadMemoryStats().spill;
    require_zero("spillable bytes", spill.spillable_bytes);
    require_zero("spilled bytes", spill.spilled_bytes);
    require_zero("bytes of host copies", spill.host_bytes);
    if (spill.copied_out_bytes != 0 && spill.copied_in_bytes != 0)
      context.world.Count("spill: pages went out and came back");
    const DeviceLoad load = handle->State().load;
    require_zero("queued requests", load.queue_depth);
    require_zero("queued bytes", handle->inbox.copies.bytes());
    require_zero("bytes in flight", load.bytes_in_flight);
    require_zero("active streams", load.active_streams);
  }
}

}  // namespace berth::simulation
