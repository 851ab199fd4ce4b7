// Lets an application's own CAF actors use Berth through a gateway actor. Link
// to berth::caf. Written for, and tested with, CAF 0.17.
//
//   self->request(gateway, caf::infinite, gateway::Allocate(bytes))
//       .then([](gateway::Allocated& reply) { ... reply.result ... });
//
// The gateway turns each message, in mailbox order, into the Service call of
// the same name, with that call's checks, limits and statuses. A failure is a
// status in the reply, never a caf::error. The messages cannot be sent to
// another process. A gateway never blocks, so it ignores the `wait_for_room`
// option, and a request fails at once if the service's queue is full.

#ifndef BERTH_CAF_H_
#define BERTH_CAF_H_

#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/fwd.hpp>
#include <caf/typed_actor.hpp>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/berth.h"

namespace berth {
namespace gateway {

// Allocates bytes on `device` or, if that is unset, on the device that the
// placement policy chooses. Call As<T>() on the buffer to give it a type.
struct Allocate {
  explicit Allocate(size_t size, AllocateOptions how = {},
                    std::optional<int> where = std::nullopt)
      : bytes(size),
        options(how),
        device(where),
        tenant(how.tenant),
        label(how.label) {
    options.tenant = options.label = {};
  }

  size_t bytes;
  AllocateOptions options;
  std::optional<int> device;
  // `tenant` and `label` replace `options.tenant` and `options.label`, which
  // are views and could dangle while the message is queued.
  std::string tenant;
  std::string label;
};

struct AllocatePinned {
  explicit AllocatePinned(size_t size, PinnedOptions how = {})
      : bytes(size), options(how), label(how.label), tenant(how.tenant) {
    options.label = {};
    options.tenant = {};
  }

  size_t bytes;
  PinnedOptions options;
  std::string label;
  std::string tenant;
};

// Requests one copy or a list of copies, and keeps their buffers alive. The
// gateway reads `options.after` later, on a CAF thread, so keep that stream or
// event alive until the reply. A default stream whose meaning depends on the
// calling thread gives InvalidArgument; to use a device's default stream, get
// it from Stream::Wrap.
struct Copy {
  template <internal::AnyHandle To, internal::SourceFor<To> From>
  Copy(const To& to, const From& from, CopyOptions how = {})
      : Copy(CopyList().Add(to, from), how) {}
  explicit Copy(CopyList copies, CopyOptions how = {})
      : list(std::move(copies)), options(how) {}

  CopyList list;
  CopyOptions options;
};

struct Stats {
  int device = 0;
};

// Subscribes the sender to HealthChanged messages: one for each device now, and
// one whenever a device's health changes, until the sender or the gateway
// exits. A change that is undone within 20 ms may be missed. The subscription
// keeps neither the sender nor the gateway alive, so keep a handle on both.
// InvalidArgument if the message has no sender.
struct Watch {};

struct HealthChanged {
  int device = 0;
  DeviceState state = {};
};

// The gateway's reply. `result` is what Future<T>::Get() would return.
template <typename T>
struct Reply {
  typename Future<T>::Result result;
};
using Allocated = Reply<DeviceRef<std::byte>>;
using AllocatedPinned = Reply<PinnedBuf<std::byte>>;
using Copied = Reply<void>;
using Load = Reply<DeviceLoad>;
struct Watching {
  absl::Status result;
};

}  // namespace gateway

// A handle on a gateway actor, which any actor or thread may copy and use. The
// actor system's destructor waits until the last handle is gone. The mailbox is
// unbounded: the service's limits apply as each message is processed.
using Gateway = caf::typed_actor<
    caf::replies_to<gateway::Copy>::with<gateway::Copied>,
    caf::replies_to<gateway::Allocate>::with<gateway::Allocated>,
    caf::replies_to<gateway::AllocatePinned>::with<gateway::AllocatedPinned>,
    caf::replies_to<gateway::Stats>::with<gateway::Load>,
    caf::replies_to<gateway::Watch>::with<gateway::Watching>>;

// Like Service::Start, but the service's actors run in `system`. Those actors
// are detached (each has its own thread), so they occupy none of the system's
// worker threads. The actor system's destructor waits for them, so shut the
// service down first.
absl::StatusOr<Service> StartService(caf::actor_system& system,
                                     const Options& options = {});

// Spawns a gateway in `system`. Thread-safe. The gateway never blocks a CAF
// worker, and exits once its last handle is dropped and its last request is
// answered. `service` may still be used directly; InvalidArgument if it is
// null.
//
// Shut the service down before destroying `system`, so that no reply reaches a
// destroyed system and no CAF worker has to wait for the shutdown. Requests
// sent after the shutdown give FailedPrecondition.
absl::StatusOr<Gateway> SpawnGateway(caf::actor_system& system,
                                     std::shared_ptr<const Service> service);

}  // namespace berth

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::gateway::Allocate)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::gateway::AllocatePinned)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::gateway::Copy)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::gateway::Stats)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::gateway::Watch)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::gateway::Watching)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::gateway::HealthChanged)

template <typename T>
struct caf::allowed_unsafe_message_type<berth::gateway::Reply<T>>
    : std::true_type {};

#endif  // BERTH_CAF_H_
