#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/send.hpp>
#include <system_error>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "actors/runtime/actor_runtime.h"
#include "actors/runtime/caf_actor.h"
#include "actors/runtime/caf_scheduler.h"
#include "actors/runtime/temporary_thread.h"

namespace berth::internal {
namespace {

// Throws what std::thread would, so that callers handle one kind of failure.
caf::actor_system_config& WithScheduler(caf::actor_system_config& config) {
  if (LoadScheduler(config)) return config;
  throw std::system_error(
      std::make_error_code(std::errc::resource_unavailable_try_again));
}

template <typename Handle, typename Message>
void Connect(const Handle& actor, DeviceRing* ring,
             ActorRef<Message>& address) {
  address.Connect([actor, ring](Message&& message) {
    const auto send = [&] {
      std::visit([&](auto& one) { caf::anon_send(actor, std::move(one)); },
                 message);
    };
    ring == nullptr ? send() : ring->SendMail(send);
  });
}

struct OwnSystem {
  caf::actor_system_config config;
  caf::actor_system actors{WithScheduler(config)};
};

class CafRuntime final : public ActorRuntime {
 public:
  explicit CafRuntime(caf::actor_system* host) : system_(host) {}
  ~CafRuntime() override { Close(); }

  void Spawn(DeviceActor& behaviour, DeviceInbox& inbox) override {
    inbox.ring = std::make_unique<DeviceRing>();
    Start(behaviour, inbox.ring.get(), "berth-device", Of<CopyMessage>(),
          Of<PoolMessage>(), inbox.device_actor, inbox.pool_actor);
  }
  void Spawn(HostActor& behaviour, DeviceInbox& inbox) override {
    Start(behaviour, nullptr, "berth-pinned", Of<PoolMessage>(),
          Of<std::variant<>>(), inbox.pool_actor);
  }
  void Spawn(PlacementActor& behaviour, PlacementHandle& handle) override {
    Start(behaviour, nullptr, "berth-placement", Of<PlacementMessage>(),
          Of<std::variant<>>(), handle.actor);
  }
  void Spawn(SpillActor& behaviour, SpillHandle& handle) override {
    Start(behaviour, nullptr, "berth-spill", Of<SpillMessage>(),
          Of<std::variant<>>(), handle.actor);
  }
  void Spawn(Supervisor& behaviour, SupervisorHandle& handle) override {
    Start(behaviour, nullptr, "berth-watchdog", Of<SupervisorMessage>(),
          Of<std::variant<>>(), handle.actor);
  }

  void Close() override {
    for (Task& stop : stops_) stop();
    // `stops_` holds actor handles, which a CAF system's destructor waits for.
    stops_.clear();
    running_->Drain();
    own_system_ = nullptr;
  }

 private:
  template <typename Variant>
  using Of = std::type_identity<Variant>;

  // Spawns an actor that takes the messages of all `addresses`.
  template <typename Behaviour, typename... First, typename... Second,
            typename... Addresses>
  void Start(Behaviour& behaviour, DeviceRing* ring, const char* thread_name,
             Of<std::variant<First...>> /*first*/,
             Of<std::variant<Second...>> /*second*/, Addresses&... addresses) {
    const auto actor = OnTemporaryThread([&] {
      if (system_ == nullptr) {
        own_system_ = std::make_unique<OwnSystem>();
        system_ = &own_system_->actors;
      }
      return system_
          ->spawn<CafActor<Behaviour, First..., Second...>, caf::detached>(
              &behaviour, ring, thread_name, running_);
    });
    (Connect(actor, ring, addresses), ...);
    stops_.emplace_back([actor, &addresses...] {
      (addresses.Close(), ...);
      caf::anon_send(actor, message::Quit{});
    });
  }

  caf::actor_system* system_;
  std::unique_ptr<OwnSystem> own_system_;
  const std::shared_ptr<AdmissionLimiter> running_ =
      std::make_shared<AdmissionLimiter>();
  std::vector<Task> stops_;
};

}  // namespace

std::unique_ptr<ActorRuntime> MakeCafRuntime(caf::actor_system* host) {
  return std::make_unique<CafRuntime>(host);
}

}  // namespace berth::internal
