// Berth for an application's own CAF actors. Link to berth::caf. It is written
// for, and tested with, CAF 0.17.
//
//   self->request(gateway, caf::infinite, gateway::Allocate(bytes))
//       .then([](gateway::Allocated& reply) { ... reply.result ... });
//
// Each message becomes the Service call of its name, in the order of the
// mailbox, with that call's checks, limits and statuses. A failure is a status
// in the reply, never a caf::error. No message can leave the process. A gateway
// never blocks, so it takes `wait_for_room` as zero.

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

// Bytes on `device`, or else on the one that the policy prefers. As<T>() gives
// the buffer its type.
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
  // Used in place of those in `options`, which own no text.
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

// One copy or a list, which keeps its buffers alive. The gateway captures
// `options.after` when it takes the message, on a thread of CAF's, so keep
// the stream or event until the reply. A default stream that would mean another
// stream on that thread is InvalidArgument; Stream::Wrap names a device's.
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

// Has its sender sent a HealthChanged for each device now, and another whenever
// a device's health changes, until the sender or the gateway ends. A change
// that is undone within 20 ms may be missed. It keeps neither actor alive, so
// keep a handle on both. InvalidArgument if it has no sender.
struct Watch {};

struct HealthChanged {
  int device = 0;
  DeviceState state = {};
};

// What Future<T>::Get() would give.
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

// A handle that any actor or thread may copy and use. The system's destructor
// waits for the last one. The mailbox has no limit: the service's limits apply
// as each message is taken.
using Gateway = caf::typed_actor<
    caf::replies_to<gateway::Copy>::with<gateway::Copied>,
    caf::replies_to<gateway::Allocate>::with<gateway::Allocated>,
    caf::replies_to<gateway::AllocatePinned>::with<gateway::AllocatedPinned>,
    caf::replies_to<gateway::Stats>::with<gateway::Load>,
    caf::replies_to<gateway::Watch>::with<gateway::Watching>>;

// Blocks and fails as Service::Start does, but the service's actors run in
// `system`. They are detached, so they take none of its workers. The system's
// destructor waits for them: shut the service down first.
absl::StatusOr<Service> StartService(caf::actor_system& system,
                                     const Options& options = {});

// Spawns a gateway in `system`, from any thread. It never blocks a worker, and
// ends when the last handle is dropped and the last request answered. It shares
// `service`, which may be used directly as well; InvalidArgument if it is null.
//
// Shut the service down before `system` is destroyed, so that no reply comes
// after that, and no worker has to wait for the shutdown. Requests then give
// FailedPrecondition.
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
