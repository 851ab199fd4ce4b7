#include "cluster/node/node_server.h"

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <utility>
#include <variant>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/any_invocable.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "berth/host_buf.h"
#include "berth/when_all.h"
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

// The most rows in NodeStats::holders, which keeps the reply under 1 MiB.
constexpr size_t kMostHolders = 1024;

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
                       std::vector<DeviceLoad> loads, Log log)
    : service_(service),
      network_(network),
      log_(std::move(log)),
      loads_(std::move(loads)) {}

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

// The heartbeat calls Advance often enough for `trim_at_`.
Instant NodeServer::Advance(Instant now) {
  TrimHeapIfDue(now);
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
  if (absl::Status status = Check(*session, request); !status.ok()) {
    return Grant(*session, request, std::move(status));
  }
  if (request.tenant.empty()) request.tenant = session->identity().name;
  Allocate(session, std::move(request), SettlingDevices());
}

void NodeServer::Allocate(const SessionPtr& session, wire::Allocate request,
                          std::vector<int> settling) {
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
    return [this, request = std::move(request), settling = std::move(settling)](
               Session& owner, absl::StatusOr<Buffers> buffers) {
      if (settling.empty() || !absl::IsResourceExhausted(buffers.status()))
        return Grant(owner, request, std::move(buffers));
      AfterSettling(settling, sessions_.at(owner.peer()),
                    [this, request](const SessionPtr& live) {
                      Allocate(live, request, {});
                    });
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

std::vector<uint64_t> NodeServer::SettlingBytes() {
  std::vector<uint64_t> bytes(service_.device_count());
  for (auto& [device, sizes] : freed_while_zeroing_) {
    const int zeroings = runtime().device(device).background_zeroings;
    while (std::ssize(sizes) > zeroings) sizes.pop_front();
    bytes[device] = std::reduce(sizes.begin(), sizes.end());
  }
  return bytes;
}

std::vector<int> NodeServer::SettlingDevices() {
  std::vector<int> devices;
  for (const auto& [device, sizes] : freed_while_zeroing_) {
    if (!sizes.empty() && runtime().device(device).background_zeroings != 0 &&
        service_.device(device).Health().load.health != Health::kStalled)
      devices.push_back(device);
  }
  return devices;
}

void NodeServer::AfterSettling(
    const std::vector<int>& devices, const SessionPtr& session,
    absl::AnyInvocable<void(const SessionPtr&)> next) {
  if (devices.empty()) return next(session);
  std::vector<Future<void>> barriers;
  barriers.reserve(devices.size());
  for (const int device : devices)
    barriers.push_back(service_.device(device).Synchronize());
  Then(WhenAll(std::move(barriers)),
       InSession(session,
                 [this, next = std::move(next)](
                     Session& owner, const absl::Status& /*status*/) mutable {
                   next(sessions_.at(owner.peer()));
                 }));
}

void NodeServer::Handle(const SessionPtr& session, wire::Free& request) {
  const auto [device, bytes] = session->Free(request.buffer);
  if (bytes != 0 && runtime().device(device).background_zeroings != 0)
    freed_while_zeroing_[device].push_back(bytes);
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
  AfterSettling(
      SettlingDevices(), session,
      [this, id = request.id](const SessionPtr& live) { SendStats(live, id); });
}

void NodeServer::SendStats(const SessionPtr& session, Id id) {
  using Loads = absl::StatusOr<std::vector<DeviceLoad>>;
  using Memory = absl::StatusOr<std::vector<MemoryStats>>;
  auto answer =
      InSession(session, [this](Session& owner, wire::StatsReply reply) {
        reply.clients = sessions_.size();
        reply.holders = HoldersFor(owner.identity());
        network_.Send(owner.peer(), {std::move(reply)});
      });
  // Capturing `service_` by reference is safe, as it outlives its callbacks.
  auto ask_loads = [&service = service_, id, answer](Memory memory) {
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

void NodeServer::Handle(const SessionPtr& session, wire::Drain& request) {
  const auto devices = DevicesToOperate(*session, request.device, "drain");
  if (!devices.ok()) {
    return network_.Send(session->peer(),
                         {wire::DrainReply{request.id, devices.status()}});
  }
  const absl::Duration timeout =
      request.timeout_nanoseconds == INT64_MAX
          ? absl::InfiniteDuration()
          : absl::Nanoseconds(request.timeout_nanoseconds);
  std::vector<Future<void>> drains;
  for (const int device : *devices)
    drains.push_back(service_.Drain(device, timeout));
  Then(WhenAll(std::move(drains)),
       InSession(session, [this, id = request.id](Session& owner,
                                                  absl::Status status) {
         network_.Send(owner.peer(), {wire::DrainReply{id, std::move(status)}});
       }));
}

void NodeServer::Handle(const SessionPtr& session, wire::Resume& request) {
  auto devices = DevicesToOperate(*session, request.device, "resume");
  const std::lock_guard lock(stopping_mutex_);
  if (devices.ok() && is_stopping_)
    devices = absl::FailedPreconditionError(
        "the node is stopping, and cannot be resumed");
  absl::Status status = devices.status();
  for (const int device : devices.value_or(std::vector<int>()))
    status.Update(service_.Resume(device));
  // Until a client has the new loads, it offers the devices nothing.
  after_report_.emplace_back([this, weak = std::weak_ptr(session),
                              reply = wire::DrainReply{request.id, status}] {
    if (const SessionPtr live = weak.lock())
      network_.Send(live->peer(), {reply});
  });
  has_changed_ = true;
}

std::vector<Holder> NodeServer::HoldersFor(const ClientIdentity& viewer) const {
  std::vector<Holder> holders;
  for (const auto& [peer, session] : sessions_) {
    if (!viewer.is_operator() && session->identity().name != viewer.name)
      continue;
    session->AddHolders(kMostHolders, holders);
    if (holders.size() > 2 * kMostHolders)
      KeepLargest(holders, kMostHolders, &Holder::bytes);
  }
  KeepLargest(holders, kMostHolders, &Holder::bytes);
  return holders;
}

absl::StatusOr<std::vector<int>> NodeServer::DevicesToOperate(
    const Session& session, int device, const char* verb) {
  const bool is_all = device == wire::kAllDevices;
  const bool allowed = session.identity().is_operator();
  log_(absl::StrFormat("client %s %s %s %s", session.name(),
                       allowed ? "asked to" : "is no operator, and may not",
                       verb,
                       is_all ? "the node" : absl::StrCat("device ", device)));
  if (!allowed) {
    return absl::PermissionDeniedError(absl::StrFormat(
        "only an operator may %s, and \"%s\" has a client's certificate", verb,
        absl::Utf8SafeCHexEscape(session.identity().name)));
  }
  if (!is_all) return std::vector{device};
  std::vector<int> devices(service_.device_count());
  std::iota(devices.begin(), devices.end(), 0);
  return devices;
}

// Checks the tenant, enum values and device numbers. The service checks the
// rest.
absl::Status NodeServer::Check(const Session& session,
                               const wire::Allocate& request) const {
  if (const std::string& own = session.identity().name;
      !own.empty() && !request.tenant.empty() && request.tenant != own) {
    return absl::PermissionDeniedError(absl::StrFormat(
        "the request names the tenant \"%s\", and this client's certificate "
        "makes it \"%s\"",
        absl::Utf8SafeCHexEscape(request.tenant.substr(0, 256)),
        absl::Utf8SafeCHexEscape(own)));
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
                       absl::StatusOr<Buffers> buffers) {
  wire::Granted reply = {request.id, buffers.status()};
  if (buffers.ok()) {
    for (const Session::Buffer& buffer : *buffers) {
      reply.devices.push_back(buffer.device());
    }
    reply.status = session.Keep(request.id, *std::exchange(buffers, Buffers()),
                                request.tenant, request.label);
  }
  const bool gives_up =
      absl::IsResourceExhausted(reply.status) &&
      (!request.will_retry || ReasonOf(reply.status) == Reason::kNeverFits);
  internal::TenantCounters& tenants = runtime().device(0).placement->tenants;
  if (gives_up) tenants.CountRefusal(request.tenant);
  if (request.has_waited && (gives_up || reply.status.ok()))
    tenants.CountWait(request.tenant);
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
      OnNetworkThread(
          [this, counts = std::move(counts), settling = SettlingBytes(),
           tasks = std::exchange(after_report_, {})](
              absl::StatusOr<std::vector<DeviceLoad>> loads) mutable {
            is_sampling_ = false;
            const absl::Cleanup run_tasks = [&tasks] {
              for (internal::Task& task : tasks) task();
            };
            if (!loads.ok()) {
              has_changed_ = true;
              return;
            }
            loads_ = *std::move(loads);
            // Memory that only its zeroing holds is free, as Allocate waits for
            // it.
            const std::vector<uint64_t> settling_now = SettlingBytes();
            for (size_t i = 0; i < loads_.size(); ++i) {
              const uint64_t bytes = std::max(settling[i], settling_now[i]);
              loads_[i].free_bytes =
                  std::min(loads_[i].total_bytes, loads_[i].free_bytes + bytes);
              has_changed_ |= bytes != 0;
            }
            for (const auto& [weak, count] : counts) {
              if (const SessionPtr session = weak.lock()) {
                network_.Send(
                    session->peer(),
                    {wire::LoadReport{ReportedLoadsOf(count, loads_)}});
              }
            }
          }));
}

}  // namespace berth::cluster
