#include "actors/stage.h"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/send.hpp>
#include <future>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "actors/shell.h"

namespace berth::internal {
namespace {

// Every actor is detached, so the scheduler has nothing to do. Its default
// policy would still poll.
caf::actor_system_config& WithIdleScheduler(caf::actor_system_config& config) {
  return config.set("scheduler.policy", caf::atom("sharing"))
      .set("scheduler.max-threads", 1);
}

// CAF leaves a reference to a system in each thread that makes it or spawns in
// it, and no other thread can destroy the system while that one lives.
template <typename Function>
auto OnPassingThread(Function function) {
  return std::async(std::launch::async, std::move(function)).get();
}

template <typename Handle, typename Message>
void Connect(const Handle& actor, Address<Message>& address) {
  address.Connect([actor](Message&& message) {
    std::visit([&](auto& one) { caf::anon_send(actor, std::move(one)); },
               message);
  });
}

}  // namespace

struct Stage::System {
  // Spawns an actor that takes the messages of all `addresses`.
  template <typename Behaviour, typename... First, typename... Second,
            typename... Addresses>
  void Spawn(Behaviour& behaviour, const char* thread_name,
             std::type_identity<std::variant<First...>> /*first*/,
             std::type_identity<std::variant<Second...>> /*second*/,
             Addresses&... addresses) {
    const auto actor = OnPassingThread([&] {
      return actors.spawn<Shell<Behaviour, First..., Second...>, caf::detached>(
          &behaviour, thread_name);
    });
    (Connect(actor, addresses), ...);
    stops.emplace_back([actor, &addresses...] {
      (addresses.Close(), ...);
      caf::anon_send(actor, message::Quit{});
    });
  }

  caf::actor_system_config config;
  caf::actor_system actors{WithIdleScheduler(config)};
  // Last, because the system waits for every handle to go.
  std::vector<Task> stops;
};

Stage::Stage()
    : system_(OnPassingThread([] { return std::make_unique<System>(); })) {}

Stage::~Stage() {
  for (Task& stop : system_->stops) stop();
}

void Stage::Spawn(DeviceActor& behaviour, Station& station) {
  system_->Spawn(behaviour, "berth-device", std::type_identity<CopyMessage>(),
                 std::type_identity<PoolMessage>(), station.copy_address,
                 station.pool_address);
}

void Stage::Spawn(PoolActor& behaviour, Station& station) {
  system_->Spawn(behaviour, "berth-pinned", std::type_identity<PoolMessage>(),
                 std::type_identity<std::variant<>>(), station.pool_address);
}

void Stage::Spawn(PlacementActor& behaviour, PlacementPort& port) {
  system_->Spawn(behaviour, "berth-placement",
                 std::type_identity<PlacementMessage>(),
                 std::type_identity<std::variant<>>(), port.address);
}

}  // namespace berth::internal
