#include "cluster/node/node_server.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <variant>

#include "absl/functional/any_invocable.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "berth/host_buf.h"
#include "berth/when_all.h"

namespace berth::cluster {
namespace {

// How often loads are reported while clients are idle. These reports show other
// processes' memory use, and devices that are draining or have failed.
constexpr std::chrono::seconds kIdleReportPeriod(1);

// A device zeroes a buffer of up to kQuickBytes in about the time that a
// callback takes to reach the network thread. So the network thread blocks on
// an allocation that small, for at most kQuickTime.
constexpr uint64_t kQuickBytes = kPieceBytes;
constexpr absl::Duration kQuickTime = absl::Microseconds(50);

template <typename T>
using AllCallback = absl::AnyInvocable<void(absl::StatusOr<std::vector<T>>)>;

// Runs `callback` on the completing thread, so that no reply waits behind the
// callbacks of the node's own application.
template <typename Pending, typename Callback>
void Then(Pending pending, Callback callback) {
  pending.Then(std::move(callback), internal::RunDirectly);
}

template <typename T>
void AskDevices(const Service& service, Future<T> (Device::*ask)() const,
                AllCallback<T> done) {
  std::vector<Future<T>> futures(service.device_count());
  for (int i = 0; i < service.device_count(); ++i) {
    futures[i] = (service.device(i).*ask)();
  }
  Then(WhenAll(std::move(futures)), std::move(done));
}

template <typename T>
absl::StatusOr<std::vector<T>> AsList(absl::StatusOr<T> one) {
  if (!one.ok()) return one.status();
  return std::vector<T>{*std::move(one)};
}

std::vector<ReportedLoad> ReportedLoadsOf(
    std::vector<ReportedLoad> counts, const std::vector<DeviceLoad>& loads) {
  for (size_t i = 0; i < loads.size(); ++i) counts[i].load = loads[i];
  return counts;
}

// A staging buffer for one chunk of a copy: pinned if available at once, which
// saves a memcpy, else pageable. Waiting for pinned would reorder the chunks.
HostBuf<char> StagingFor(const Service& service, const DeviceRef<char>& piece) {
  if (piece.empty()) return HostBuf<char>(0);
  auto pinned = service.AllocatePinned<char>(piece.size(),
                                             {.near_device = piece.device()});
  if (pinned.ready()) {
    if (const auto buffer = pinned.Get(); buffer.ok()) return *buffer;
  }
  return HostBuf<char>(piece.size());
}

// Zeroes a staging buffer after use. The pinned pool is shared with the node's
// own application, and does not know which client or tenant a piece was for.
void Wipe(const HostBuf<char>& staging) { std::ranges::fill(staging, 0); }

CopyOptions WithPriority(Priority priority) {
  return {priority == Priority::kUrgent ? priority : Priority::kNormal};
}

}  // namespace

template <typename Next>
auto NodeServer::OnNetworkThread(Next next) {
  return [tasks = network_.tasks(),
          next = std::move(next)](auto result) mutable {
    tasks->Post([next = std::move(next), result = std::move(result)]() mutable {
      next(std::move(result));
    });
  };
}

template <typename Next>
auto NodeServer::InSession(const SessionPtr& session, Next next) {
  return OnNetworkThread([this, weak = std::weak_ptr(session),
                          next = std::move(next)](auto result) mutable {
    if (const SessionPtr live = weak.lock())
      return next(*live, std::move(result));
    // The operation may have held the last reference to a buffer, now freed.
    has_changed_ = true;
  });
}

NodeServer::NodeServer(const Service& service, Network& network,
                       std::vector<DeviceLoad> loads, Log log)
    : service_(service),
      network_(network),
      log_(std::move(log)),
      loads_(std::move(loads)) {}

void NodeServer::OnMessage(PeerId peer, Message message) {
  if (std::holds_alternative<wire::Hello>(message.header)) return Open(peer);
  const auto entry = sessions_.find(peer);
  const auto handle = [&](auto& request) {
    const SessionPtr& session = entry->second;
    if constexpr (requires { Handle(session, request); }) {
      Handle(session, request);
    } else if constexpr (requires { Handle(session, request, ""); }) {
      Handle(session, request, message.data);
    } else {
      return false;
    }
    return true;
  };
  if (entry == sessions_.end() || !std::visit(handle, message.header)) {
    network_.Drop(peer, absl::InvalidArgumentError(absl::StrFormat(
                            "it sent a message of kind %d out of turn",
                            message.header.index())));
  }
}

void NodeServer::OnLost(PeerId peer, const absl::Status& why) {
  const auto entry = sessions_.extract(peer);
  if (!entry) return;
  const Session& session = *entry.mapped();
  log_(absl::StrFormat("client %s has gone (%s); buffers freed: %d",
                       session.name(), why.message(), session.buffer_count()));
  has_changed_ = true;
}

void NodeServer::OnRefused(const absl::Status& why) {
  log_(absl::StrCat("refused ", why.message()));
}

Instant NodeServer::Advance(Instant now) {
  if (is_sampling_ || (sessions_.empty() && !has_changed_)) {
    return internal::kNever;
  }
  const Instant due =
      sampled_at_ + (has_changed_ ? kReportPeriod : kIdleReportPeriod);
  if (now < due) return due;
  sampled_at_ = now;
  Sample();
  return internal::kNever;
}

void NodeServer::Open(PeerId peer) {
  const auto session = std::make_shared<Session>(peer, network_.NameOf(peer),
                                                 service_.device_count());
  sessions_[peer] = session;
  wire::Welcome welcome = {.readings =
                               ReportedLoadsOf(session->counts(), loads_)};
  for (int i = 0; i < service_.device_count(); ++i) {
    welcome.devices.push_back(service_.device(i).properties());
  }
  network_.Send(peer, {std::move(welcome)});
  log_(absl::StrCat("client ", session->name(), " has connected"));
  // A node without clients is not sampled, so `loads_` may be stale.
  has_changed_ = true;
}

void NodeServer::Handle(const SessionPtr& session, wire::Allocate& request) {
  if (absl::Status status = Check(request); !status.ok()) {
    return Grant(*session, request, std::move(status));
  }
  // Never wait for memory here: the client waits, as it can use other nodes.
  AllocateOptions options = {.alignment = request.alignment,
                             .zeroed = true,
                             .kind = request.kind,
                             .devices = DeviceSet::None(),
                             .min_free_bytes = request.min_free_bytes,
                             .priority = request.priority,
                             .tenant = request.tenant,
                             .label = request.label};
  for (const int device : request.devices) options.devices.Add(device);

  if (request.sizes.size() == 1 && request.devices.size() == 1) {
    auto buffer = service_.device(request.devices.front())
                      .Allocate<char>(request.sizes.front(), options);
    if (request.sizes.front() <= kQuickBytes && buffer.WaitFor(kQuickTime)) {
      return Grant(*session, request, AsList(buffer.Get()));
    }
    return Then(std::move(buffer),
                InSession(session, [this, request = std::move(request)](
                                       Session& owner,
                                       absl::StatusOr<Session::Buffer> one) {
                  Grant(owner, request, AsList(std::move(one)));
                }));
  }
  auto group =
      service_.AllocateGroup<char>(request.sizes, request.spread, options);
  Then(std::move(group),
       InSession(session, [this, request = std::move(request)](
                              Session& owner, absl::StatusOr<Buffers> all) {
         Grant(owner, request, std::move(all));
       }));
}

void NodeServer::Handle(const SessionPtr& session, wire::Free& request) {
  session->Free(request.buffer);
  has_changed_ = true;
}

void NodeServer::Handle(const SessionPtr& session, wire::Write& request,
                        const std::string& data) {
  const uint64_t bytes = data.size();
  if (absl::Status held = session->Hold(bytes); !held.ok()) {
    return Finish(*session, request.id, std::move(held));
  }
  const Session::Buffer to = session->Find(request.to, bytes);
  const HostBuf<char> staging = StagingFor(service_, to);
  std::copy_n(data.data(), staging.size(), staging.data());
  auto answer = InSession(session, [this, id = request.id, bytes](
                                       Session& owner, absl::Status status) {
    owner.Release(bytes);
    Finish(owner, id, std::move(status));
  });
  Then(service_.Copy(to, staging, WithPriority(request.priority)),
       [staging, answer](const absl::Status& status) mutable {
         Wipe(staging);
         answer(status);
       });
}

void NodeServer::Handle(const SessionPtr& session, wire::Read& request) {
  if (absl::Status held = session->Hold(request.bytes); !held.ok()) {
    return Finish(*session, request.id, std::move(held));
  }
  const Session::Buffer from = session->Find(request.from, request.bytes);
  const HostBuf<char> staging = StagingFor(service_, from);
  auto answer =
      InSession(session, [this, id = request.id, bytes = request.bytes](
                             Session& owner, absl::StatusOr<std::string> data) {
        owner.Release(bytes);
        if (!data.ok()) return Finish(owner, id, data.status());
        Finish(owner, id, absl::OkStatus(), *std::move(data));
      });
  Then(service_.Copy(staging, from, WithPriority(request.priority)),
       [staging, answer](const absl::Status& status) mutable {
         // Copy the data on this thread, to spare the network thread.
         auto data = status.ok()
                         ? absl::StatusOr<std::string>(
                               absl::in_place, staging.data(), staging.size())
                         : status;
         Wipe(staging);
         answer(std::move(data));
       });
}

void NodeServer::Handle(const SessionPtr& session, wire::Move& request) {
  Then(service_.Copy(session->Find(request.to, request.bytes),
                     session->Find(request.from, request.bytes),
                     WithPriority(request.priority)),
       InSession(session,
                 [this, id = request.id](Session& owner, absl::Status status) {
                   Finish(owner, id, std::move(status));
                 }));
  has_changed_ = true;
}

void NodeServer::Handle(const SessionPtr& session, wire::GetStats& request) {
  using Loads = absl::StatusOr<std::vector<DeviceLoad>>;
  using Memory = absl::StatusOr<std::vector<MemoryStats>>;
  auto answer =
      InSession(session, [this](Session& owner, wire::StatsReply reply) {
        reply.clients = sessions_.size();
        network_.Send(owner.peer(), {std::move(reply)});
      });
  // Capturing `service_` by reference is safe, as it outlives its callbacks.
  auto ask_loads = [&service = service_, id = request.id,
                    answer](Memory memory) {
    AskDevices<DeviceLoad>(
        service, &Device::Stats,
        [id, answer, memory = std::move(memory)](Loads loads) mutable {
          if (!memory.ok())
            return answer(wire::StatsReply{id, memory.status()});
          if (!loads.ok()) return answer(wire::StatsReply{id, loads.status()});
          answer(wire::StatsReply{.id = id,
                                  .loads = *std::move(loads),
                                  .memory = *std::move(memory)});
        });
  };
  AskDevices<MemoryStats>(service_, &Device::MemoryStats, std::move(ask_loads));
}

// Checks the enum values and device numbers. The service checks the rest.
absl::Status NodeServer::Check(const wire::Allocate& request) const {
  if (request.spread > Spread::kLinkedGpus ||
      request.kind > AllocationKind::kSpillable) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "spread %d with kind %d is no way to allocate",
        static_cast<int>(request.spread), static_cast<int>(request.kind)));
  }
  for (const int device : request.devices) {
    if (const Device named = service_.device(device); !named.ok()) {
      return named.status();
    }
  }
  return absl::OkStatus();
}

void NodeServer::Grant(Session& session, const wire::Allocate& request,
                       absl::StatusOr<Buffers> buffers) {
  wire::Granted reply = {request.id, buffers.status()};
  if (buffers.ok()) {
    for (const Session::Buffer& buffer : *buffers) {
      reply.devices.push_back(buffer.device());
    }
    reply.status = session.Keep(request.id, *std::exchange(buffers, Buffers()));
  }
  session.CountBookings(request.bookings);
  has_changed_ = true;
  network_.Send(session.peer(), {std::move(reply)});
}

void NodeServer::Finish(Session& session, Id id, absl::Status status,
                        std::string data) {
  has_changed_ = true;
  network_.Send(session.peer(),
                {wire::Done{id, std::move(status)}, std::move(data)});
}

// Sends every client the devices' loads. The sessions' byte counts are read
// first, so the loads include at least the counted bytes. A change between the
// two reads is counted twice until the next report, which the change triggers.
void NodeServer::Sample() {
  is_sampling_ = true;
  has_changed_ = false;
  std::vector<std::pair<std::weak_ptr<Session>, std::vector<ReportedLoad>>>
      counts;
  counts.reserve(sessions_.size());
  for (const auto& [peer, session] : sessions_) {
    counts.emplace_back(session, session->counts());
  }
  AskDevices<DeviceLoad>(
      service_, &Device::Stats,
      OnNetworkThread([this, counts = std::move(counts)](
                          absl::StatusOr<std::vector<DeviceLoad>> loads) {
        is_sampling_ = false;
        if (!loads.ok()) {
          has_changed_ = true;
          return;
        }
        loads_ = *std::move(loads);
        for (const auto& [weak, count] : counts) {
          if (const SessionPtr session = weak.lock()) {
            network_.Send(session->peer(),
                          {wire::LoadReport{ReportedLoadsOf(count, loads_)}});
          }
        }
      }));
}

}  // namespace berth::cluster
