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
#include "simulation/scene.h"
#include "simulation/simulated_backend.h"
#include "simulation/simulated_runtime.h"

namespace berth::simulation {
namespace {

using internal::Access;
using internal::Runtime;

// Far longer than all the waits and stalls of one seed.
constexpr Duration kForever = 60s;

void DrawOptions(Scene& scene) {
  constexpr std::array kPolicies = {
      "least-loaded", "round-robin",        "random", "two-choices", "best-fit",
      "affinity",     "least-fragmentation"};
  World& world = scene.world;
  Options& options = scene.options;
  const uint64_t bytes = scene.machine.layout().device_bytes;
  options.devices.clear();
  for (const int ordinal : scene.machine.layout().ordinals) {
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
  if (world.OneIn(4)) {
    options.on_pressure = [&scene](const Pressure& pressure) {
      scene.world.Count("client: on_pressure");
      ++scene.notifies;
      scene.world.Require(pressure.devices != DeviceSet::None() &&
                              !absl::StrContains(pressure.cause, "quota"),
                          "on_pressure was called for what it cannot cure");
      Buffer* buffer =
          scene.buffers.Pick([](const Buffer& one) { return !one.on_host(); });
      if (buffer != nullptr) scene.buffers.Drop(*buffer);
    };
  }
}

// Null if an injected failure has stopped it.
std::shared_ptr<Runtime> Start(Scene& scene) {
  World& world = scene.world;
  scene.machine.set_odds(world.OneIn(8) ? 20 : 0);
  absl::StatusOr<std::shared_ptr<Runtime>> runtime;
  try {
    runtime = Runtime::Start(scene.options, MakeActorRuntime(world));
  } catch (const std::exception& error) {
    world.Fail(absl::StrCat("Start threw: ", error.what()));
  }
  if (runtime.ok()) return *std::move(runtime);
  world.Count("start: failed");
  if (!absl::StrContains(runtime.status().message(), kInjected) &&
      !scene.machine.HasMet(Machine::Trouble::kSqueeze))
    world.Fail(absl::StrCat("Start had no cause to say ",
                            runtime.status().ToString()));
  return nullptr;
}

// One service, and the clients that use it.
class Life {
 public:
  Life(Scene& scene, std::shared_ptr<Runtime> runtime)
      : scene_(scene),
        world_(scene.world),
        runtime_(*runtime),
        service_(Access::MakeService(std::move(runtime))) {}

  void Run() {
    DrawMix();
    scene_.machine.set_odds(world_.OneIn(2) ? 10 : 50);
    for (int i = 0; i < 4; ++i) memory_.Allocate();
    memory_.AllocatePinned();
    world_.Sleep(world_.UpTo(3ms));
    Act(20 + world_.Below(60));
    if (world_.OneIn(2)) WindDown();
    ShutDown();
  }

 private:
  // Each seed leaves some actions out, so that others get to pile up.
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
    add(4, memory_, &MemoryClient::Drop);
    add(1, memory_, &MemoryClient::Reclaim);
    add(2, memory_, &MemoryClient::Query);
    add(2, memory_, &MemoryClient::ResumeAll);
    if (world_.OneIn(3)) add(1, memory_, &MemoryClient::Drain);
    add(12, copies_, &CopyClient::Copy);
    add(3, copies_, &CopyClient::CopyMany);
    add(1, copies_, &CopyClient::CopyBlocks);
    add(2, copies_, &CopyClient::Fill);
    add(2, copies_, &CopyClient::Submit);
    add(2, copies_, &CopyClient::RunKernel);
    if (world_.OneIn(12)) add(1, copies_, &CopyClient::QueueDeeply);
    add(1, copies_, &CopyClient::Synchronize);
    add(3, scene_.replies, &ReplyChecker::CancelAny);
  }

  // The clients have a timer, so that they go on while other threads block.
  void Act(int actions) {
    const Duration longest_gap = world_.OneIn(2) ? 100us : 1ms;
    std::optional<World::Timer> timer;
    timer.emplace(world_, Role::kApplication, [&] {
      do {
        mix_[world_.Below(mix_.size())]();
      } while (--actions != 0 && world_.OneIn(2));
      if (actions != 0)
        timer->RingIn(world_.UpTo(world_.OneIn(24) ? 200ms : longest_gap));
    });
    timer->RingIn(1us);
    Await([&] { return actions == 0; }, "the clients got no turn");
  }

  // Gives everything back, so that all that waits can be served.
  void WindDown() {
    scene_.machine.set_odds(0);
    memory_.ResumeAll();
    memory_.StopKeeping();
    world_.RunUntil(
        [this] {
          if (scene_.machine.idle()) DropUnused();
          return scene_.replies.all_answered();
        },
        world_.now() + kForever);
    scene_.replies.RequireAllAnswered();
    Await([this] { return world_.quiet(); }, "an idle service keeps waking");
    scene_.buffers.ObserveAndDropAll();
    // Until any other process has given its memory back.
    world_.Sleep(1s);
    AuditIdleService(scene_, service_);
    if (world_.OneIn(4)) AuditWaiting(scene_, service_);
  }

  void DropUnused() {
    while (Buffer* buffer = scene_.buffers.Pick(
               [](const Buffer& one) { return one.pools.any(); })) {
      if (buffer->users == 0 && !buffer->memory.empty())
        scene_.bytes.ObserveLast(buffer->number, buffer->memory);
      scene_.buffers.Drop(*buffer);
    }
  }

  void ShutDown() {
    const bool hurried = world_.OneIn(2);
    const Instant deadline =
        hurried ? world_.now() + scene_.DrawPatience() : internal::kNever;
    world_.Count(hurried ? "shutdown: by a deadline"
                         : "shutdown: with no deadline");
    scene_.replies.NoteShutdown(deadline);
    runtime_.BeginShutdown(hurried ? WallTimeAt(deadline)
                                   : absl::InfiniteFuture());
    Act(3);
    if (!world_.RunUntil([&] { return !runtime_.HasRequests(); },
                         world_.now() + kForever)) {
      scene_.replies.RequireAllAnswered();
      world_.Fail("a queue never emptied");
    }

    std::vector devices(runtime_.devices().begin(), runtime_.devices().end());
    devices.push_back(runtime_.host());
    // The runtime stops here as it goes, where Shutdown would start a thread.
    const_cast<std::shared_ptr<Runtime>&>(Access::RuntimeOf(service_)).reset();
    scene_.replies.Poll();
    scene_.replies.RequireAllAnswered();

    Await([this] { return world_.quiet(); }, "a kernel never ended");
    scene_.buffers.ObserveAndDropAll();
    AuditDevices(scene_, devices);
  }

  void Await(absl::FunctionRef<bool()> done, absl::string_view otherwise) {
    world_.Require(world_.RunUntil(done, world_.now() + kForever), otherwise);
  }

  Scene& scene_;
  World& world_;
  Runtime& runtime_;
  Service service_;
  MemoryClient memory_{scene_, service_};
  CopyClient copies_{scene_, service_};
  std::vector<std::function<void()>> mix_;
};

}  // namespace

uint64_t Simulate(uint64_t seed, Counts& counts, bool verbose) {
  World world(seed, counts, verbose);
  Scene scene(world);
  PlugIn(scene.machine);
  DrawOptions(scene);
  world.Note("devices", scene.machine.devices(), scene.options.devices);
  world.set_observer([&scene] { scene.replies.Poll(); });

  if (std::shared_ptr<Runtime> runtime = Start(scene))
    Life(scene, std::move(runtime)).Run();

  scene.bytes.Judge();
  scene.buffers.RequireAllReturned();
  world.Require(scene.machine.memory().driver_areas() == 0,
                "the driver never got all its memory back");
  return world.hash();
}

}  // namespace berth::simulation
