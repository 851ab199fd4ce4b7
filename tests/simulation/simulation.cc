#include "simulation/simulation.h"

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "service/access.h"
#include "service/runtime.h"
#include "simulation/audit.h"
#include "simulation/copy_client.h"
#include "simulation/memory_client.h"
#include "simulation/run_context.h"
#include "simulation/simulated_backend.h"
#include "simulation/simulated_runtime.h"
#include "simulation/spill_client.h"

namespace berth::simulation {
namespace {

using internal::Access;
using internal::Runtime;

// Far longer than all the waits and stalls of one seed.
constexpr Duration kForever = 60s;

void DrawOptions(RunContext& context) {
  constexpr std::array kPolicies = {
      "balanced",    "least-loaded", "round-robin", "random",
      "two-choices", "best-fit",     "affinity",    "least-fragmentation"};
  World& world = context.world;
  Options& options = context.options;
  const uint64_t bytes = context.machine.layout().device_bytes;
  options.devices.clear();
  for (const int ordinal : context.machine.layout().ordinals) {
    absl::StrAppend(&options.devices, options.devices.empty() ? "" : ",",
                    kBackendName, ":", ordinal, "=", bytes);
  }
  options.policy = kPolicies[world.Below(kPolicies.size())];
  options.max_pinned_bytes = bytes;
  options.staging_threads = 1 + world.Below(3);
  options.tenant_quotas = {{kTenant, bytes}};
  options.stall_timeout = absl::Milliseconds(100);
  if (world.OneIn(5)) {
    options.max_queued_requests = 1 + world.Below(8);
    options.max_waiting_requests = 1 + world.Below(4);
    options.max_queued_bytes = 1 + world.Below(bytes);
  }
  if (world.OneIn(5)) {
    options.prefill_device_bytes = bytes / 4;
    options.prefill_pinned_bytes = bytes / 4;
  }
  options.max_spilled_bytes =
      world.OneIn(3) ? 1 + world.Below(2 * bytes) : 64 * bytes;
  if (world.OneIn(4)) {
    options.on_pressure = [&context](const Pressure& pressure) {
      context.world.Count("client: on_pressure");
      ++context.pressure_calls;
      context.world.Require(pressure.devices != DeviceSet::None() &&
                                !absl::StrContains(pressure.cause, "quota"),
                            "on_pressure was called for what it cannot cure");
      Buffer* buffer = context.buffers.Pick(
          [](const Buffer& one) { return !one.on_host(); });
      if (buffer != nullptr) context.buffers.Drop(*buffer);
    };
  }
}

// Starts the service. Returns null if an injected failure prevented that.
std::shared_ptr<Runtime> Start(RunContext& context) {
  World& world = context.world;
  context.machine.set_odds(world.OneIn(8) ? 20 : 0);
  absl::StatusOr<std::shared_ptr<Runtime>> runtime;
  try {
    runtime = Runtime::Start(context.options, MakeActorRuntime(world));
  } catch (const std::exception& error) {
    world.Fail(absl::StrCat("Start threw: ", error.what()));
  }
  if (runtime.ok()) return *std::move(runtime);
  world.Count("start: failed");
  if (!absl::StrContains(runtime.status().message(), kInjected) &&
      !context.machine.HasMet(Machine::Trouble::kSqueeze))
    world.Fail(absl::StrCat("Start had no cause to say ",
                            runtime.status().ToString()));
  return nullptr;
}

// One service, and the clients that use it.
class ServiceRun {
 public:
  ServiceRun(RunContext& context, std::shared_ptr<Runtime> runtime)
      : context_(context),
        world_(context.world),
        runtime_(*runtime),
        service_(Access::MakeService(std::move(runtime))) {}

  void Run() {
    DrawMix();
    context_.machine.set_odds(world_.OneIn(2) ? 10 : 50);
    for (int i = 0; i < 4; ++i) memory_.Allocate();
    memory_.AllocatePinned();
    world_.Sleep(world_.UpTo(3ms));
    Act(20 + world_.Below(60));
    if (world_.OneIn(2)) WindDown();
    ShutDown();
  }

 private:
  // Draws the actions' weights. Each seed omits some actions, so that the
  // effects of the others accumulate.
  void DrawMix() {
    const auto add = [this](int weight, auto& client, auto action) {
      if (weight < 4 && world_.OneIn(3)) return;
      mix_.insert(mix_.end(), 1 + world_.Below(2 * weight),
                  [&client, action] { (client.*action)(); });
    };
    add(6, memory_, &MemoryClient::Allocate);
    add(2, memory_, &MemoryClient::AllocatePinned);
    add(1, memory_, &MemoryClient::AllocateGroup);
    add(1, memory_, &MemoryClient::Reserve);
    add(2, memory_, &MemoryClient::Migrate);
    // Real files are slow, so only some seeds have files, loads or saves.
    if (world_.OneIn(12)) add(1, memory_, &MemoryClient::Load);
    add(4, memory_, &MemoryClient::Drop);
    add(1, memory_, &MemoryClient::Reclaim);
    add(2, memory_, &MemoryClient::Query);
    add(2, memory_, &MemoryClient::ResumeAll);
    if (world_.OneIn(3)) add(1, memory_, &MemoryClient::Drain);
    add(12, copies_, &CopyClient::Copy);
    add(3, copies_, &CopyClient::CopyMany);
    add(1, copies_, &CopyClient::CopyBlocks);
    if (world_.OneIn(2)) add(1, copies_, &CopyClient::CopyRows);
    if (world_.OneIn(4)) add(1, copies_, &CopyClient::AddFile);
    if (world_.OneIn(12)) add(1, copies_, &CopyClient::Save);
    add(2, copies_, &CopyClient::Fill);
    add(2, copies_, &CopyClient::Submit);
    add(2, copies_, &CopyClient::RunKernel);
    if (world_.OneIn(12)) add(1, copies_, &CopyClient::QueueDeeply);
    add(1, copies_, &CopyClient::Synchronize);
    if (context_.spills) {
      add(6, spills_, &SpillClient::MakeResident);
      add(6, spills_, &SpillClient::EndResidency);
      add(3, spills_, &SpillClient::Spill);
      add(1, spills_, &SpillClient::Discard);
    }
    add(3, context_.replies, &ReplyChecker::CancelAny);
  }

  // Runs `actions` random client actions. They run from a timer, so that they
  // go on while other simulated threads block.
  void Act(int actions) {
    const Duration longest_gap = world_.OneIn(2) ? 100us : 1ms;
    std::optional<World::Timer> timer;
    timer.emplace(world_, Role::kApplication, [&] {
      do {
        mix_[world_.Below(mix_.size())]();
      } while (--actions != 0 && world_.OneIn(2));
      if (actions != 0)
        timer->FireIn(world_.UpTo(world_.OneIn(24) ? 200ms : longest_gap));
    });
    timer->FireIn(1us);
    Await([&] { return actions == 0; }, "the clients got no turn");
  }

  // Frees every buffer, so that all waiting requests can be served, and then
  // audits the idle service.
  void WindDown() {
    context_.machine.set_odds(0);
    memory_.ResumeAll();
    memory_.StopKeeping();
    world_.RunUntil(
        [this] {
          spills_.StopKeeping();
          if (context_.machine.idle()) DropUnused();
          return context_.replies.all_answered();
        },
        world_.now() + kForever);
    context_.replies.RequireAllAnswered();
    Await([this] { return world_.quiet(); }, "an idle service keeps waking");
    spills_.StopKeeping();
    context_.buffers.ObserveAndDropAll();
    // Waits until any simulated other process has returned its memory.
    world_.Sleep(1s);
    AuditIdleService(context_, service_);
    if (world_.OneIn(4)) AuditWaiting(context_, service_);
  }

  void DropUnused() {
    while (Buffer* buffer = context_.buffers.Pick(
               [](const Buffer& one) { return one.pools.any(); })) {
      if (buffer->users == 0) context_.buffers.ObserveLast(*buffer);
      context_.buffers.Drop(*buffer);
    }
  }

  void ShutDown() {
    const bool has_deadline = world_.OneIn(2);
    const Instant deadline =
        has_deadline ? world_.now() + context_.DrawTimeout() : internal::kNever;
    world_.Count(has_deadline ? "shutdown: by a deadline"
                              : "shutdown: with no deadline");
    context_.replies.NoteShutdown(deadline);
    spills_.StopFollowingUp();
    runtime_.BeginShutdown(has_deadline ? WallTimeAt(deadline)
                                        : absl::InfiniteFuture());
    Act(3);
    if (!world_.RunUntil([&] { return !runtime_.HasRequests(); },
                         world_.now() + kForever)) {
      context_.replies.RequireAllAnswered();
      world_.Fail("a queue never emptied");
    }

    std::vector devices(runtime_.devices().begin(), runtime_.devices().end());
    devices.push_back(runtime_.host());
    // Destroys the runtime on this thread, as Shutdown would start a real one.
    const_cast<std::shared_ptr<Runtime>&>(Access::RuntimeOf(service_)).reset();
    context_.replies.Poll();
    context_.replies.RequireAllAnswered();

    Await([this] { return world_.quiet(); }, "a kernel never ended");
    spills_.StopKeeping();
    context_.buffers.ObserveAndDropAll();
    AuditDevices(context_, devices);
  }

  void Await(absl::FunctionRef<bool()> done, absl::string_view otherwise) {
    world_.Require(world_.RunUntil(done, world_.now() + kForever), otherwise);
  }

  RunContext& context_;
  World& world_;
  Runtime& runtime_;
  Service service_;
  MemoryClient memory_{context_, service_};
  CopyClient copies_{context_, service_};
  SpillClient spills_{context_, service_, copies_};
  std::vector<std::function<void()>> mix_;
};

}  // namespace

uint64_t Simulate(uint64_t seed, Counts& counts, bool verbose) {
  World world(seed, counts, verbose);
  RunContext context(world);
  AttachBackend(context.machine);
  DrawOptions(context);
  world.Note("devices", context.machine.devices(), context.options.devices);
  world.set_observer([&context] { context.replies.Poll(); });

  if (std::shared_ptr<Runtime> runtime = Start(context))
    ServiceRun(context, std::move(runtime)).Run();

  context.bytes.Verify();
  context.buffers.RequireAllReturned();
  world.Require(context.machine.memory().driver_areas() == 0,
                "the driver never got all its memory back");
  return world.hash();
}

}  // namespace berth::simulation
