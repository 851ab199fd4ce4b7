#include "cluster/node/node_server.h"

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "berth/host_buf.h"
#include "berth/when_all.h"
#include "cluster/node/node_stats.h"
#include "core/printable.h"
#include "service/access.h"
#include "service/allocate.h"

namespace berth::cluster {
namespace {

// How often loads are reported while clients are idle. These reports show other
// processes' memory use, and devices that are draining or have failed.
constexpr std::chrono::seconds kIdleReportPeriod(1);

// A device serves an allocation from its cache in less time than a callback
// takes to reach the network thread. So that thread blocks for this long first.
constexpr absl::Duration kQuickTime = absl::Microseconds(50);

// Runs `callback` on the completing thread, so that no reply waits behind the
// callbacks of the node's own application.
template <typename Pending, typename Callback>
void Then(Pending pending, Callback callback) {
  pending.Then(std::move(callback), internal::RunDirectly);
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
                          next = std::move(next)](auto&& result) mutable {
    if (const SessionPtr live = weak.lock())
      return next(*live, std::forward<decltype(result)>(result));
    // The operation may have held the last reference to a buffer, now freed.
    has_changed_ = true;
  });
}

auto NodeServer::AnswerPiece(const SessionPtr& session, Id id, uint64_t bytes,
                             const PieceStaging::Buffer& staging) {
  return OnNetworkThread(
      [this, weak = std::weak_ptr(session), id, bytes,
       pinned_bytes = staging.pinned_bytes](absl::StatusOr<std::string> data) {
        staging_.Release(pinned_bytes);
        has_changed_ = true;
        const SessionPtr owner = weak.lock();
        if (owner == nullptr) return;
        owner->Release(bytes);
        if (!data.ok()) return Finish(*owner, id, data.status());
        Finish(*owner, id, absl::OkStatus(), *std::move(data));
      });
}

NodeServer::NodeServer(const Service& service, Network& network,
                       DrainControl& drains, Log log)
    : service_(service),
      network_(network),
      drains_(drains),
      log_(std::move(log)) {}

const internal::Runtime& NodeServer::runtime() const {
  return *internal::Access::RuntimeOf(service_);
}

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
  // Not at once, as its copies are still ending, and others may follow it.
  trim_at_ = std::min<Instant>(
      trim_at_, internal::Clock::now() + std::chrono::seconds(1));
}

void NodeServer::OnRefused(const absl::Status& why) {
  log_(absl::StrCat("refused ", why.message()));
}

void NodeServer::OnRevocationListRead(bool lacks_earlier_entries) {
  log_(lacks_earlier_entries
           ? "read the revocation list, which lacks earlier revocations; they "
             "stay in force until this node restarts"
           : "read the revocation list");
}

// The heartbeat calls Advance often enough for `trim_at_`.
Instant NodeServer::Advance(Instant now) {
  TrimHeapIfDue(now);
  if (sessions_.empty()) return internal::kNever;
  const auto due = [this] {
    return reported_at_ + (has_changed_ ? kReportPeriod : kIdleReportPeriod);
  };
  if (now >= due()) ReportLoads(now);
  return due();
}

// malloc keeps the freed megabytes of each connection's buffers otherwise.
void NodeServer::TrimHeapIfDue(Instant now) {
  if (now < trim_at_) return;
  trim_at_ = internal::kNever;
  trimmer_.TryPost([] { malloc_trim(0); });
}

void NodeServer::Open(PeerId peer) {
  const auto session =
      std::make_shared<Session>(peer, network_.IdentityOf(peer),
                                network_.NameOf(peer), service_.device_count());
  sessions_[peer] = session;
  wire::Welcome welcome = {
      .readings =
          ReportedLoadsOf(session->counts(), ReadPlacementLoads(service_))};
  for (int i = 0; i < service_.device_count(); ++i) {
    welcome.devices.push_back(service_.device(i).properties());
  }
  network_.Send(peer, {std::move(welcome)});
  log_(absl::StrCat("client ", session->name(), " has connected"));
  // A node without clients does not measure other processes' memory use. The
  // welcome has just started a measurement, so delay the next report for it.
  if (sessions_.size() == 1) reported_at_ = internal::Clock::now();
  has_changed_ = true;
}

void NodeServer::Handle(const SessionPtr& session, wire::Allocate& request) {
  if (absl::Status status = Check(*session, request); !status.ok()) {
    return Grant(*session, request, std::move(status), /*was_reported=*/false);
  }
  if (request.tenant.empty()) request.tenant = session->identity().name;
  if (request.is_refused && !request.devices.empty()) {
    const std::string holders =
        runtime()
            .device(request.devices.front())
            .pool.ReadHolders([&](const internal::HolderTable& table) {
              return table.Describe(request.tenant);
            });
    return Grant(*session, request, absl::ResourceExhaustedError(holders),
                 /*was_reported=*/false);
  }
  // Never wait for memory here: the client waits, as it can use other nodes.
  AllocateOptions options = {.alignment = request.alignment,
                             .kind = request.kind,
                             .devices = DeviceSet::None(),
                             .min_free_bytes = request.min_free_bytes,
                             .priority = request.priority,
                             .tenant = request.tenant,
                             .label = request.label};
  for (const int device : request.devices) options.devices.Add(device);

  const auto make_answer = [&] {
    return [this, request = std::move(request), last_report = reported_at_](
               Session& owner, absl::StatusOr<Buffers> buffers) {
      Grant(owner, request, std::move(buffers),
            /*was_reported=*/reported_at_ != last_report);
    };
  };
  if (request.sizes.size() != 1 || request.devices.size() != 1) {
    Future<Buffers> group(internal::AllocateGroupForCopies(
        runtime(), request.sizes, request.spread, options));
    return Then(std::move(group), InSession(session, make_answer()));
  }
  const Session::Buffer replaced =
      request.replaces == 0 ? Session::Buffer()
                            : session->Find({request.replaces, 0}, 0);
  Future<Session::Buffer> buffer(internal::AllocateForCopies(
      runtime(), request.devices.front(), request.sizes.front(), options,
      ViewOf(replaced)));
  auto answer = [answer = make_answer()](Session& owner,
                                         absl::StatusOr<Session::Buffer> one) {
    answer(owner, AsList(std::move(one)));
  };
  if (buffer.WaitFor(kQuickTime)) return answer(*session, buffer.Get());
  Then(std::move(buffer), InSession(session, std::move(answer)));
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
  const PieceStaging::Buffer staging = staging_.Take(to);
  std::copy_n(data.data(), staging.bytes.size(), staging.bytes.data());
  Then(service_.Copy(to, staging.bytes, WithPriority(request.priority)),
       [staging, answer = AnswerPiece(session, request.id, bytes, staging)](
           const absl::Status& status) mutable {
         staging.Wipe();
         answer(status.ok() ? absl::StatusOr<std::string>("") : status);
       });
}

void NodeServer::Handle(const SessionPtr& session, wire::Read& request) {
  if (absl::Status held = session->Hold(request.bytes); !held.ok()) {
    return Finish(*session, request.id, std::move(held));
  }
  const Session::Buffer from = session->Find(request.from, request.bytes);
  const PieceStaging::Buffer staging = staging_.Take(from);
  Then(service_.Copy(staging.bytes, from, WithPriority(request.priority)),
       [staging,
        answer = AnswerPiece(session, request.id, request.bytes, staging)](
           const absl::Status& status) mutable {
         // Copy the data on this thread, to spare the network thread.
         auto data = status.ok() ? absl::StatusOr<std::string>(
                                       absl::in_place, staging.bytes.data(),
                                       staging.bytes.size())
                                 : status;
         staging.Wipe();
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
  CollectStats(service_,
               InSession(session, [this, id = request.id](
                                      Session& owner, wire::StatsReply reply) {
                 reply.id = id;
                 reply.clients = sessions_.size();
                 reply.holders = HoldersFor(owner.identity());
                 network_.Send(owner.peer(), {std::move(reply)});
               }));
}

void NodeServer::Handle(const SessionPtr& session, wire::Drain& request) {
  const auto answer = [this, id = request.id](Session& owner,
                                              absl::Status status) {
    network_.Send(owner.peer(), {wire::DrainReply{id, std::move(status)}});
  };
  absl::StatusOr<JoinedList<void>> drain =
      drains_.Drain(*session, request.device,
                    request.timeout_nanoseconds == INT64_MAX
                        ? absl::InfiniteDuration()
                        : absl::Nanoseconds(request.timeout_nanoseconds));
  if (!drain.ok()) return answer(*session, drain.status());
  Then(*std::move(drain), InSession(session, answer));
}

void NodeServer::Handle(const SessionPtr& session, wire::Resume& request) {
  absl::Status status = drains_.Resume(*session, request.device);
  // Until a client has the new loads, it offers the devices nothing.
  if (!absl::IsPermissionDenied(status)) ReportLoads(internal::Clock::now());
  network_.Send(session->peer(),
                {wire::DrainReply{request.id, std::move(status)}});
}

std::vector<Holder> NodeServer::HoldersFor(const ClientIdentity& viewer) const {
  std::vector<HolderView> rows;
  for (const auto& [peer, session] : sessions_) {
    if (viewer.is_operator() || session->identity().name == viewer.name)
      session->AddHolders(rows);
  }
  return LargestHolders(std::move(rows));
}

// Checks the tenant, enum values and device numbers. The service checks the
// rest.
absl::Status NodeServer::Check(const Session& session,
                               const wire::Allocate& request) const {
  if (const std::string& own = session.identity().name;
      !own.empty() && !request.tenant.empty() && request.tenant != own) {
    return absl::PermissionDeniedError(absl::StrFormat(
        "the request names the tenant %s, and this client's certificate makes "
        "it %s",
        internal::QuoteName(request.tenant), internal::QuoteName(own)));
  }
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
                       absl::StatusOr<Buffers> buffers, bool was_reported) {
  session.CountBookings(request.bookings);
  // The client subtracts its booking until the next report. That is wrong if
  // the request was refused, or if a report sent during it has counted its
  // bytes as used. Correct that before the client can act on it.
  if (was_reported || (!buffers.ok() && !request.bookings.empty()))
    SendLoads(session, ReadPlacementLoads(service_));
  wire::Granted reply = {request.id, buffers.status()};
  if (buffers.ok()) {
    for (const Session::Buffer& buffer : *buffers) {
      reply.devices.push_back(buffer.device());
    }
    reply.status = session.Keep(request.id, *std::exchange(buffers, Buffers()),
                                request.tenant, request.label);
  }
  if (!request.was_counted) {
    reply.is_counted =
        absl::IsResourceExhausted(reply.status) &&
        (!request.will_retry || ReasonOf(reply.status) == Reason::kNeverFits);
    internal::TenantCounters& tenants = runtime().device(0).placement->tenants;
    if (reply.is_counted) tenants.CountRefusal(request.tenant);
    if (request.has_waited && (reply.is_counted || reply.status.ok()))
      tenants.CountWait(request.tenant);
  }
  has_changed_ = true;
  network_.Send(session.peer(), {std::move(reply)});
}

void NodeServer::Finish(Session& session, Id id, absl::Status status,
                        std::string data) {
  has_changed_ = true;
  network_.Send(session.peer(),
                {wire::Done{id, std::move(status)}, std::move(data)});
}

void NodeServer::ReportLoads(Instant now) {
  const std::vector<DeviceLoad> loads = ReadPlacementLoads(service_);
  reported_at_ = now;
  // Nothing tells this thread when a zeroing ends, so keep reporting while any
  // device is busy.
  has_changed_ = std::ranges::any_of(loads, [](const DeviceLoad& load) {
    return load.queue_depth != 0 || load.bytes_in_flight != 0;
  });
  for (const auto& [peer, session] : sessions_) SendLoads(*session, loads);
}

void NodeServer::SendLoads(const Session& session,
                           const std::vector<DeviceLoad>& loads) {
  network_.Send(session.peer(),
                {wire::LoadReport{ReportedLoadsOf(session.counts(), loads)}});
}

}  // namespace berth::cluster
