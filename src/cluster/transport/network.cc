// Written for, and tested with, CAF 0.17.

#include "cluster/transport/network.h"

#include <atomic>
#include <caf/actor_registry.hpp>
#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/io/broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "absl/strings/str_format.h"
#include "actors/runtime/caf_scheduler.h"
#include "cluster/transport/connection_manager.h"
#include "cluster/transport/node_id.h"
#include "cluster/transport/socket.h"
#include "core/descriptors.h"
#include "core/errors.h"
#include "core/fork.h"
#include "core/status_macros.h"
#include "core/thread.h"
#include "core/worker_pool.h"

namespace berth::cluster {
namespace {

using caf::io::broker;
using internal::Clock;

// Four heartbeats, so that one late heartbeat does not disconnect a peer.
constexpr absl::Duration kShortestTimeout = absl::Seconds(1);
constexpr absl::Duration kLongestTimeout = absl::Hours(24);
// Threads for connecting. A host that does not answer occupies one for the
// whole silence timeout.
constexpr size_t kDiallers = 16;
// File descriptors: three for CAF's event loop, which exits the process without
// them; one for a socket; and one to read the credential files.
constexpr int kLeastDescriptors = 5;

// An actor on the network thread whose behavior comes from a function. It
// ignores unexpected messages and errors, which would otherwise end it.
class FunctionBroker final : public broker {
 public:
  using MakeBehavior = std::function<caf::behavior(broker&)>;

  FunctionBroker(caf::actor_config& config, MakeBehavior make)
      : broker(config), make_(std::move(make)) {}

 private:
  caf::behavior make_behavior() override {
    set_default_handler(caf::drop);
    set_error_handler([](caf::error&) {});
    return make_(*this);
  }

  const MakeBehavior make_;
};

broker& BrokerOf(const caf::actor& actor) {
  return *static_cast<broker*>(caf::actor_cast<caf::abstract_actor*>(actor));
}

// Peers are keyed by the address of their actor's proxy. Actor handles compare
// by node id and actor id, which a later connection can repeat.
using ProxyKey = const caf::actor_control_block*;

template <typename Handle>
ProxyKey KeyOf(const Handle& actor) {
  return caf::actor_cast<caf::actor_control_block*>(actor);
}

caf::actor_system_config& Configure(caf::actor_system_config& config) {
  config.load<caf::io::middleman>();
  SetNodeId(config, RandomNodeId());
  // CAF must start no threads, since it cannot recover if one fails to start.
  return config.set("middleman.manual-multiplexing", true)
      .set("middleman.attach-utility-actors", true)
      .set("middleman.workers", 0)
      .set("middleman.heartbeat-interval", caf::timespan(kHeartbeat));
}

// A Network of two CAF actors. The gateway receives peers' messages. The
// supervisor, whose id peers never learn, runs posted tasks and timers, and
// restarts the gateway if an exception ends it.
class CafNetwork final : public Network {
 public:
  explicit CafNetwork(Setup setup) : setup_(std::move(setup)) {}
  ~CafNetwork() override { Stop(); }

  absl::Status Start(NetworkHandler& handler) override {
    handler_ = &handler;
    if (!internal::LoadScheduler(Configure(config_))) {
      return internal::NoThread("the network");
    }
    BERTH_RETURN_IF_ERROR(internal::CheckDescriptorsLeft(kLeastDescriptors));
    std::promise<void> started;
    const std::future<void> has_started = started.get_future();
    thread_ = internal::StartThread(
        [this, started = std::move(started)]() mutable { Run(started); });
    if (!thread_.joinable()) return internal::NoThread("the network");
    has_started.wait();
    tasks_->Open([supervisor = supervisor_] {
      caf::anon_send(supervisor, caf::get_atom::value);
    });
    RunAndWait([this] {
      connections_.emplace(*system_, *handler_, setup_);
      SpawnGateway();
    });
    return absl::OkStatus();
  }

  absl::StatusOr<HostPort> Listen(const HostPort& address) override {
    absl::StatusOr<FileDescriptor> socket = ListenOn(address);
    if (!socket.ok()) {
      return internal::Annotate(socket.status(),
                                "cannot listen on " + address.ToString());
    }
    const auto port = caf::io::network::local_port_of_fd(socket->get());
    BERTH_CHECK(port);
    RunAndWait([&] {
      connections_->Listen(*std::move(socket));
      connections_->Publish(gateway_);
    });
    WaitForLoopTurns();
    return HostPort{address.host, *port};
  }

  void Stop() override {
    if (!thread_.joinable()) return;
    RunAndWait([this] {
      stopped_ = true;
      ids_.clear();
      peers_.clear();
      connections_.reset();
      caf::anon_send_exit(std::exchange(gateway_, {}), caf::exit_reason::kill);
      caf::anon_send_exit(std::exchange(supervisor_, {}),
                          caf::exit_reason::kill);
    });
    tasks_->Close();
    diallers_.Stop();
    system_->middleman().backend().post([this] { is_looping_ = false; });
    thread_.join();
  }

  const std::shared_ptr<TaskQueue>& tasks() const override { return tasks_; }

  PeerId Dial(const HostPort& address) override {
    const PeerId id = ++last_peer_;
    peers_[id].was_dialled = true;
    // Connect on a worker thread, since blocking here would delay heartbeats.
    if (!diallers_.Prepare()) {
      Drop(id, internal::NoThread("connecting"));
      return id;
    }
    diallers_.Post([this, id, address] {
      if (stopped_) return;
      const Instant deadline =
          internal::Later(Clock::now(), setup_.silence_timeout);
      absl::StatusOr<FileDescriptor> socket = ConnectTo(
          address, [&] { return stopped_ || Clock::now() >= deadline; });
      tasks_->Post([this, id, address, socket = std::move(socket)]() mutable {
        if (!peers_.contains(id)) return;
        const absl::Status status =
            socket.ok() ? StartHandshake(id, *std::move(socket), address.host)
                        : socket.status();
        if (!status.ok()) RemovePeer(id, status);
      });
    });
    return id;
  }

  void Send(PeerId id, Message message) override {
    const auto peer = peers_.find(id);
    if (peer == peers_.end() || !peer->second.actor ||
        !peer->second.connection->is_open()) {
      return;
    }
    // No protocol version may change these three types, or peers could not tell
    // that their versions differ.
    connections_->Send(
        gateway_, peer->second.actor,
        caf::make_message(setup_.version, Encode(std::move(message.header)),
                          std::move(message.data)));
  }

  void Drop(PeerId id, absl::Status why) override {
    const auto peer = peers_.find(id);
    if (peer == peers_.end()) return;
    if (peer->second.connection) peer->second.connection->Abort(why);
    tasks_->Post([this, id, why = std::move(why)] { RemovePeer(id, why); });
  }

  std::string NameOf(PeerId id) const override {
    return peers_.at(id).connection->peer().ToString();
  }

  ClientIdentity IdentityOf(PeerId id) const override {
    return peers_.at(id).connection->identity();
  }

 private:
  struct Peer {
    bool was_dialled = false;
    // Both members are null until connecting has got far enough to set them.
    TlsConnection::Ptr connection;
    caf::actor actor;
  };

  // The network thread. It creates and destroys the actor system itself: CAF
  // leaves a thread-local reference in each thread that creates the system or
  // spawns, and the system's destructor waits for all of them to go.
  void Run(std::promise<void>& started) {
    internal::NameThisThread("berth-network");
    system_.emplace(config_);
    // Unregister CAF's built-in actors, so that no peer can look them up.
    system_->registry().erase(caf::atom("SpawnServ"));
    system_->registry().erase(caf::atom("ConfigServ"));
    supervisor_ = Spawn([this](broker& self) { return Supervise(self); });
    started.set_value();
    while (is_looping_) system_->middleman().backend().run_once();
    StopTheHeartbeat();
    system_.reset();
  }

  caf::actor Spawn(FunctionBroker::MakeBehavior make) {
    caf::actor_config config(&system_->middleman().backend());
    return system_->spawn_class<FunctionBroker, caf::hidden>(config,
                                                             std::move(make));
  }

  void RunAndWait(const std::function<void()>& task) {
    std::promise<void> done;
    const std::future<void> finished = done.get_future();
    tasks_->Post([&task, done = std::move(done)]() mutable {
      task();
      done.set_value();
    });
    finished.wait();
  }

  // CAF's broker sends itself heartbeat ticks, and leaks if one arrives as it
  // exits. Cancel twice, since a tick handled in the first round sets another.
  void StopTheHeartbeat() {
    for (int round = 0; round < 2; ++round) {
      ClearTheClock();
      while (system_->middleman().backend().try_run_once()) {
      }
    }
  }

  // cancel_all is asynchronous. Receiving a later tick proves that it has run.
  void ClearTheClock() {
    const caf::scoped_actor receiver(*system_, /*hide=*/true);
    caf::actor_clock& clock = system_->clock();
    clock.cancel_all();
    clock.schedule_message(
        clock.now(), caf::actor_cast<caf::strong_actor_ptr>(receiver),
        caf::make_mailbox_element(nullptr, caf::make_message_id(), {},
                                  caf::tick_atom::value));
    receiver->receive([](caf::tick_atom) {});
  }

  // Waits for some turns of the event loop, because CAF leaks a socket that is
  // added and removed in the same turn.
  void WaitForLoopTurns() {
    constexpr int kTurns = 16;
    std::promise<void> done;
    const std::future<void> settled = done.get_future();
    TakeTurns(kTurns, std::move(done));
    settled.wait();
  }

  void TakeTurns(int turns, std::promise<void> done) {
    if (turns == 0) return done.set_value();
    system_->middleman().backend().post(
        [this, turns, done = std::move(done)]() mutable {
          TakeTurns(turns - 1, std::move(done));
        });
  }

  caf::behavior Supervise(broker& self) {
    self.set_down_handler([this](caf::down_msg& down) { OnDown(down.source); });
    return {
        [this](caf::get_atom) {
          for (internal::Task& task : tasks_->TakeAll()) {
            if (!stopped_) task();
          }
          Advance();
        },
        [this](caf::tick_atom, int64_t set_for) {
          if (set_for == alarm_.time_since_epoch().count()) {
            alarm_ = internal::kNever;
          }
          Advance();
        },
    };
  }

  void SpawnGateway() {
    gateway_ = Spawn([this](broker& self) -> caf::behavior {
      return {[this, &self](uint32_t version, const std::string& header,
                            std::string& data) {
        if (stopped_) return;
        if (const PeerId id =
                Identify(caf::actor_cast<caf::actor>(self.current_sender()))) {
          Receive(id, version, header, std::move(data));
        }
        Advance();
      }};
    });
    BrokerOf(supervisor_).monitor(gateway_);
    connections_->Publish(gateway_);
  }

  // Starts CAF's handshake on a dialled socket, to learn the node's gateway.
  absl::Status StartHandshake(PeerId id, FileDescriptor socket,
                              const std::string& host) {
    BERTH_ASSIGN_OR_RETURN(
        const TlsConnection::Ptr connection,
        connections_->Adopt(std::move(socket), TlsConnection::Role::kDialler,
                            host));
    peers_[id].connection = connection;
    BrokerOf(supervisor_)
        .request(connections_->broker(), caf::infinite,
                 caf::connect_atom::value, caf::io::scribe_ptr(connection),
                 connection->port())
        .then(
            [this, id](const caf::node_id& /*node*/,
                       const caf::strong_actor_ptr& gateway,
                       const std::set<std::string>& /*interface*/) {
              OnHandshakeDone(id, caf::actor_cast<caf::actor>(gateway));
            },
            [this, id](const caf::error& /*error*/) {
              OnHandshakeDone(id, {});
            });
    return absl::OkStatus();
  }

  void OnHandshakeDone(PeerId id, const caf::actor& gateway) {
    if (!peers_.contains(id)) return;
    if (!gateway) {
      RemovePeer(id,
                 absl::UnavailableError("what listens there is not a node"));
    } else {
      RegisterActor(id, gateway);
      handler_->OnConnected(id);
    }
    Advance();
  }

  void RegisterActor(PeerId id, const caf::actor& actor) {
    peers_[id].actor = actor;
    ids_[KeyOf(actor)] = id;
    BrokerOf(supervisor_).monitor(actor);
  }

  // Returns the sender's PeerId, registering a new peer if need be, or 0 if the
  // sender has no open connection.
  PeerId Identify(const caf::actor& sender) {
    if (!sender) return 0;
    if (const auto known = ids_.find(KeyOf(sender)); known != ids_.end()) {
      return known->second;
    }
    TlsConnection::Ptr connection = connections_->ConnectionOf(sender);
    if (!connection) return 0;
    const PeerId id = ++last_peer_;
    peers_[id].connection = std::move(connection);
    RegisterActor(id, sender);
    return id;
  }

  void Receive(PeerId id, uint32_t version, const std::string& bytes,
               std::string data) {
    if (version != setup_.version) {
      // A node sends an empty reply, so the client sees its version and closes.
      if (!peers_[id].was_dialled) return Send(id, {});
      return RemovePeer(id,
                        absl::FailedPreconditionError(absl::StrFormat(
                            "the node speaks version %d of the protocol, and "
                            "this client version %d",
                            version, setup_.version)));
    }
    absl::StatusOr<Header> header = Decode(bytes);
    if (!header.ok()) return RemovePeer(id, header.status());
    handler_->OnMessage(id, {*std::move(header), std::move(data)});
  }

  void OnDown(const caf::actor_addr& actor) {
    if (stopped_) return;
    if (actor == gateway_) {
      // CAF has told the peers that the gateway is gone, ending their sessions.
      while (!ids_.empty()) {
        RemovePeer(ids_.begin()->second,
                   absl::UnavailableError("the gateway failed, and restarted"));
      }
      SpawnGateway();
    } else if (const auto known = ids_.find(KeyOf(actor));
               known != ids_.end()) {
      RemovePeer(known->second, absl::UnavailableError("its actor has ended"));
    }
    Advance();
  }

  // Forgets a peer, and tells the handler. If the connection had failed
  // already, its more specific error replaces an Unavailable `why`.
  void RemovePeer(PeerId id, absl::Status why) {
    const auto entry = peers_.extract(id);
    if (!entry) return;
    const Peer& peer = entry.mapped();
    if (peer.actor) {
      ids_.erase(KeyOf(peer.actor));
      BrokerOf(supervisor_).demonitor(peer.actor);
    }
    if (peer.connection) {
      peer.connection->Abort(why);
      if (absl::IsUnavailable(why)) why = peer.connection->failure();
    }
    handler_->OnLost(id, why);
  }

  void Advance() {
    if (stopped_) return;
    const Instant now = Clock::now();
    if (now >= next_sweep_) {
      connections_->Sweep(now);
      next_sweep_ = now + kHeartbeat;
    }
    // CAF cannot cancel a timer, so a new one is set only if it is earlier.
    const Instant next = std::min(handler_->Advance(now), next_sweep_);
    if (next >= alarm_) return;
    alarm_ = next;
    // The tick has no sender. delayed_anon_send would name the supervisor, and
    // a tick left unread at exit would then keep that actor alive for ever.
    caf::actor_clock& clock = system_->clock();
    clock.schedule_message(
        clock.now() + (std::max(next, now) - now),
        caf::actor_cast<caf::strong_actor_ptr>(supervisor_),
        caf::make_mailbox_element(nullptr, caf::make_message_id(), {},
                                  caf::tick_atom::value,
                                  int64_t{next.time_since_epoch().count()}));
  }

  const Setup setup_;
  const std::shared_ptr<TaskQueue> tasks_ = std::make_shared<TaskQueue>();
  NetworkHandler* handler_ = nullptr;
  caf::actor_system_config config_;
  std::optional<caf::actor_system> system_;
  std::thread thread_;
  internal::WorkerPool diallers_{"berth-dial", kDiallers};
  std::atomic<bool> stopped_ = false;

  // Only the network thread uses the members below.
  bool is_looping_ = true;
  caf::actor supervisor_;
  caf::actor gateway_;
  std::optional<ConnectionManager> connections_;
  std::map<PeerId, Peer> peers_;
  std::map<ProxyKey, PeerId> ids_;
  PeerId last_peer_ = 0;
  Instant next_sweep_ = {};
  Instant alarm_ = internal::kNever;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Network>> Network::Create(
    const Setup& setup, absl::string_view timeout_name) {
  if (setup.silence_timeout < kShortestTimeout ||
      setup.silence_timeout > kLongestTimeout) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the %s is %s, and must be from %s to %s", timeout_name,
                        absl::FormatDuration(setup.silence_timeout),
                        absl::FormatDuration(kShortestTimeout),
                        absl::FormatDuration(kLongestTimeout)));
  }
  BERTH_RETURN_IF_ERROR(CheckCredentials(setup.credentials, setup.side));
  internal::WatchForks();
  return std::make_unique<CafNetwork>(setup);
}

}  // namespace berth::cluster
