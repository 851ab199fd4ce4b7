#include <caf/actor_system.hpp>
#include <caf/delegated.hpp>
#include <caf/mailbox_element.hpp>
#include <caf/send.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "actors/runtime/actor_runtime.h"
#include "actors/runtime/temporary_thread.h"
#include "berth/caf.h"
#include "core/errors.h"
#include "core/ready.h"
#include "core/status_macros.h"
#include "service/access.h"

namespace berth {
namespace {

// Answers a request from any thread, and even after the gateway has been told
// to exit. caf::response_promise can do neither: it uses its actor's worker.
class Requester {
 public:
  Requester(caf::strong_actor_ptr gateway, caf::mailbox_element& request)
      : gateway_(std::move(gateway)),
        sender_(request.sender),
        stages_(std::move(request.stages)),
        id_(request.mid) {
    request.mid.mark_as_answered();
  }

  void Answer(caf::message reply) && {
    if (!stages_.empty()) {
      // The gateway is part of a composed CAF actor: reply to the next stage.
      const caf::strong_actor_ptr next = std::move(stages_.back());
      stages_.pop_back();
      next->enqueue(
          caf::make_mailbox_element(std::move(sender_), id_, std::move(stages_),
                                    std::move(reply)),
          nullptr);
    } else if (sender_ != nullptr) {
      sender_->enqueue(std::move(gateway_), id_.response_id(), std::move(reply),
                       nullptr);
    }
  }

 private:
  caf::strong_actor_ptr gateway_;
  caf::strong_actor_ptr sender_;
  caf::mailbox_element::forwarding_stack stages_;
  caf::message_id id_;
};

// The actors that have sent a Watch. Thread-safe.
class Watchers {
 public:
  void Add(const caf::strong_actor_ptr& actor) {
    const std::lock_guard lock(mutex_);
    std::erase_if(actors_, [&](const caf::weak_actor_ptr& old) {
      return old.get() == actor.get() || old->strong_refs == 0;
    });
    actors_.push_back(caf::actor_cast<caf::weak_actor_ptr>(actor));
    for (size_t i = 0; i < states_.size(); ++i) SendHealth(actor, i);
  }

  void Update(std::span<const DeviceState> states) {
    // Destroyed after the lock is released: dropping the last reference to a
    // watcher can end the gateway, which waits for this callback.
    std::vector<caf::strong_actor_ptr> living;
    const std::lock_guard lock(mutex_);
    const std::vector<DeviceState> before =
        std::exchange(states_, {states.begin(), states.end()});
    for (size_t i = 0; i < states.size(); ++i) {
      if (!before.empty() && before[i].load.health == states[i].load.health)
        continue;
      for (const caf::weak_actor_ptr& actor : actors_)
        SendHealth(living.emplace_back(actor.lock()), i);
    }
  }

 private:
  void SendHealth(const caf::strong_actor_ptr& actor, size_t device) const {
    caf::anon_send(
        caf::actor_cast<caf::actor>(actor),
        gateway::HealthChanged{static_cast<int>(device), states_[device]});
  }

  std::mutex mutex_;
  std::vector<caf::weak_actor_ptr> actors_;
  std::vector<DeviceState> states_;
};

// Whether `after` means a different stream on another thread. CUDA's handles 0
// and 1 depend on the thread's current device, and 2 on the thread itself.
bool DependsOnThread(After after) {
  const auto handle = reinterpret_cast<uintptr_t>(after.handle());
  return after.kind() == After::Kind::kStream &&
         (handle == 2 || (handle < 2 && after.ordinal() < 0));
}

class GatewayActor final : public Gateway::base {
 public:
  GatewayActor(caf::actor_config& config,
               std::shared_ptr<const Service> service)
      : Gateway::base(config), service_(std::move(service)) {}

  const char* name() const override { return "berth.gateway"; }
  void on_exit() override { subscription_.reset(); }

  behavior_type make_behavior() override {
    // Ignore errors, as CAF's default handler would end the shared gateway.
    set_error_handler([](caf::error&) {});
    return {
        [this](gateway::Copy& copy) {
          if (DependsOnThread(copy.options.after)) {
            return Relay(
                Future<void>(internal::Ready<void>(absl::InvalidArgumentError(
                    "`after` is a default stream, which is another stream on "
                    "the gateway's thread: name a stream or an event"))));
          }
          copy.options.wait_for_room = absl::ZeroDuration();
          return Relay(service_->CopyMany(std::move(copy.list), copy.options));
        },
        [this](const gateway::Allocate& request) {
          return Relay(Allocate(request));
        },
        [this](const gateway::AllocatePinned& request) {
          PinnedOptions options = request.options;
          options.label = request.label;
          options.tenant = request.tenant;
          options.wait_for_room = absl::ZeroDuration();
          return Relay(
              service_->AllocatePinned<std::byte>(request.bytes, options));
        },
        [this](gateway::Stats stats) {
          return Relay(service_->device(stats.device).Stats());
        },
        [this](gateway::Watch) { return gateway::Watching{Watch()}; },
    };
  }

 private:
  Future<DeviceRef<std::byte>> Allocate(const gateway::Allocate& request) {
    AllocateOptions options = request.options;
    options.tenant = request.tenant;
    options.label = request.label;
    options.wait_for_room = absl::ZeroDuration();
    if (!request.device) {
      return service_->Allocate<std::byte>(request.bytes, options);
    }
    return service_->device(*request.device)
        .Allocate<std::byte>(request.bytes, options);
  }

  absl::Status Watch() {
    if (current_sender() == nullptr)
      return absl::InvalidArgumentError("a Watch needs a sender");
    if (!subscription_) {
      BERTH_ASSIGN_OR_RETURN(
          subscription_,
          service_->Subscribe(
              [watchers = watchers_](std::span<const DeviceState> states) {
                watchers->Update(states);
              }));
    }
    watchers_->Add(current_sender());
    return absl::OkStatus();
  }

  // Makes `future` the answer to the current message.
  template <typename T>
  caf::delegated<gateway::Reply<T>> Relay(Future<T> future) {
    future.Then(
        [requester = Requester(ctrl(), *current_mailbox_element())](
            typename Future<T>::Result result) mutable {
          caf::message reply =
              caf::make_message(gateway::Reply<T>{std::move(result)});
          std::move(requester).Answer(std::move(reply));
        },
        // Reply on the completing thread, so user callbacks cannot delay it.
        internal::RunDirectly);
    return {};
  }

  const std::shared_ptr<const Service> service_;
  const std::shared_ptr<Watchers> watchers_ = std::make_shared<Watchers>();
  std::optional<Subscription> subscription_;
};

}  // namespace

absl::StatusOr<Service> StartService(caf::actor_system& system,
                                     const Options& options) {
  BERTH_ASSIGN_OR_RETURN(
      auto runtime,
      internal::Runtime::Start(options, internal::MakeCafRuntime(&system)));
  return internal::Access::MakeService(std::move(runtime));
}

absl::StatusOr<Gateway> SpawnGateway(caf::actor_system& system,
                                     std::shared_ptr<const Service> service) {
  if (service == nullptr) {
    return absl::InvalidArgumentError("the gateway's service is null");
  }
  try {
    return internal::OnTemporaryThread(
        [&] { return system.spawn<GatewayActor>(std::move(service)); });
  } catch (const std::system_error&) {
    return internal::NoThread("spawning the gateway");
  }
}

}  // namespace berth
