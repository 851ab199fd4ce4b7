#include "cluster/transport/connection_manager.h"

#include <fcntl.h>

#include <algorithm>
#include <caf/actor_registry.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/network/default_multiplexer.hpp>
#include <caf/io/network/doorman_impl.hpp>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cluster/transport/source_filter.h"
#include "core/errors.h"

namespace berth::cluster {
namespace {

namespace net = caf::io::network;
using Role = TlsConnection::Role;

// The limit on connections that have not shown a certificate. Beyond it the
// oldest is closed, so they cannot use up descriptors or keep clients out.
constexpr size_t kMostHandshakes = 256;

}  // namespace

class ConnectionManager::Doorman final : public net::doorman_impl {
 public:
  Doorman(ConnectionManager& owner, FileDescriptor socket)
      : doorman_impl(static_cast<net::default_multiplexer&>(
                         owner.system_.middleman().backend()),
                     socket.release()),
        owner_(owner) {}

  bool new_connection() override {
    FileDescriptor socket(acceptor_.accepted_socket());
    // Once this acceptor is detached, `owner_` may have been destroyed.
    if (detached()) return false;
    fcntl(socket.get(), F_SETFL, O_NONBLOCK);
    fcntl(socket.get(), F_SETFD, FD_CLOEXEC);
    owner_.ForgetFinished();
    owner_.LimitHandshakes();
    const absl::StatusOr<TlsConnection::Ptr> connection =
        owner_.Adopt(std::move(socket), Role::kListener);
    if (!connection.ok()) {
      owner_.handler_.OnRefused(connection.status());
      return true;
    }
    parent()->add_scribe(*connection);
    return doorman::new_connection(&acceptor_.backend(), (*connection)->hdl());
  }

 private:
  ConnectionManager& owner_;
};

ConnectionManager::ConnectionManager(caf::actor_system& system,
                                     NetworkHandler& handler,
                                     const Network::Setup& setup)
    : system_(system),
      handler_(handler),
      silence_timeout_(setup.silence_timeout),
      credentials_(setup.credentials),
      broker_(system.middleman().named_broker<caf::io::basp_broker>(
          caf::atom("BASP"))) {}

ConnectionManager::~ConnectionManager() {
  if (doorman_) protocol().close(doorman_->hdl());
  for (const Connection& live : connections_) {
    live.connection->Abort(internal::ShutDownError());
  }
}

void ConnectionManager::Listen(FileDescriptor socket) {
  doorman_ = caf::make_counted<Doorman>(*this, std::move(socket));
  protocol().add_doorman(doorman_);
}

void ConnectionManager::Publish(const caf::actor& actor) {
  const auto published = caf::actor_cast<caf::strong_actor_ptr>(actor);
  published_ = actor.id();
  system_.registry().put(actor.id(), published);
  if (!doorman_) return;
  protocol().instance.add_published_actor(doorman_->port(), published, {});
}

absl::StatusOr<TlsConnection::Ptr> ConnectionManager::Adopt(
    FileDescriptor socket, Role role, const std::string& host) {
  absl::StatusOr<TlsConnection::Ptr> connection = TlsConnection::Create(
      system_, std::move(socket), credentials_, revocations_, role, host);
  if (!connection.ok()) return connection;
  (*connection)
      ->set_filter(
          [this, filter = SourceFilter(protocol().instance, role, published_),
           name = (*connection)->peer().ToString()](
              std::span<char> bytes) mutable {
            absl::Status verdict = filter(bytes);
            if (!verdict.ok())
              handler_.OnRefused(internal::Annotate(verdict, name));
            return verdict;
          });
  connections_.push_back({*connection, role});
  return connection;
}

TlsConnection::Ptr ConnectionManager::ConnectionOf(
    const caf::actor& remote) const {
  // Reject a proxy left from an earlier connection with the same node id.
  if (protocol().proxies().get(remote.node(), remote.id()).get() !=
      caf::actor_cast<caf::actor_control_block*>(remote)) {
    return nullptr;
  }
  const auto handle = protocol().instance.tbl().lookup_direct(remote.node());
  for (const Connection& live : connections_) {
    // Handles are file descriptors, so a closed connection's may be reused.
    if (handle && live.connection->hdl() == *handle &&
        live.connection->is_open()) {
      return live.connection;
    }
  }
  return nullptr;
}

void ConnectionManager::Send(const caf::actor& from, const caf::actor& to,
                             const caf::message& message) {
  protocol().instance.dispatch(&system_.middleman().backend(),
                               caf::actor_cast<caf::strong_actor_ptr>(from),
                               /*forwarding_stack=*/{}, to.node(), to.id(),
                               /*flags=*/0, caf::make_message_id(), message);
}

void ConnectionManager::Sweep(Instant now) {
  ForgetFinished();
  CloseRevoked();
  const Instant long_ago = now - absl::ToChronoNanoseconds(silence_timeout_);
  for (const Connection& live : connections_) {
    if (!live.connection->IsSilentSince(long_ago)) continue;
    live.connection->Abort(absl::UnavailableError(absl::StrCat(
        "nothing was heard for ", absl::FormatDuration(silence_timeout_))));
  }
}

// Also checks each new connection once, as its handshake may have begun before
// the list changed.
void ConnectionManager::CloseRevoked() {
  const uint64_t before = revocations_.version();
  if (const absl::Status read = revocations_.Refresh(); !read.ok())
    handler_.OnRefused(internal::Annotate(read, "all new connections"));
  const uint64_t version = revocations_.version();
  if (version != before)
    handler_.OnRevocationListRead(revocations_.lacks_earlier_entries());
  for (Connection& live : connections_) {
    TlsConnection& connection = *live.connection;
    if (connection.is_authenticated() && connection.is_open() &&
        std::exchange(live.checked_version, version) != version &&
        revocations_.Revokes(SSL_get0_verified_chain(connection.tls()))) {
      connection.Abort(
          absl::UnauthenticatedError("its certificate has been revoked"));
    }
  }
}

caf::io::basp_broker& ConnectionManager::protocol() const {
  return *static_cast<caf::io::basp_broker*>(
      caf::actor_cast<caf::abstract_actor*>(broker_));
}

void ConnectionManager::ForgetFinished() {
  std::erase_if(connections_, [this](const Connection& live) {
    const TlsConnection& connection = *live.connection;
    if (!connection.is_finished()) return false;
    if (live.role == Role::kListener && !connection.is_authenticated()) {
      handler_.OnRefused(internal::Annotate(connection.failure(),
                                            connection.peer().ToString()));
    }
    return true;
  });
}

void ConnectionManager::LimitHandshakes() {
  auto pending = std::count_if(connections_.begin(), connections_.end(),
                               [](const Connection& live) {
                                 return !live.connection->is_authenticated();
                               });
  for (const Connection& live : connections_) {
    if (live.connection->is_authenticated()) continue;
    if (std::cmp_less(pending--, kMostHandshakes)) return;
    live.connection->Abort(absl::UnavailableError(
        absl::StrCat(kMostHandshakes, " later handshakes are under way")));
  }
}

}  // namespace berth::cluster
