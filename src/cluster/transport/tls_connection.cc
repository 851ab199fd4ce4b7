#include "cluster/transport/tls_connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <caf/actor_system_config.hpp>
#include <caf/io/middleman.hpp>
#include <exception>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cluster/transport/credentials_check.h"
#include "cluster/transport/openssl.h"
#include "cluster/transport/protocol.h"
#include "core/errors.h"

namespace berth::cluster {
namespace {

namespace net = caf::io::network;

// Caps the receive buffer. No valid message comes near this size.
constexpr size_t kLargestFrame = 4 * kPieceBytes;

// Converts and clears the OpenSSL error of a TLS call that has just failed.
absl::Status TakeFailure() {
  const int reason = ERR_GET_REASON(ERR_peek_error());
  const std::string text = TakeOpenSslError();
  if (reason == 0 || reason == SSL_R_UNEXPECTED_EOF_WHILE_READING) {
    return absl::UnavailableError("the connection was closed");
  }
  if (reason == SSL_R_TLSV1_ALERT_UNKNOWN_CA ||
      absl::StrContains(text, "certificate")) {
    return absl::UnauthenticatedError(absl::StrCat(
        "each side needs a valid certificate from the other's authority (",
        text, ")"));
  }
  return absl::UnavailableError(absl::StrCat("TLS failed: ", text));
}

absl::StatusOr<caf::openssl::session_ptr> StartSession(
    caf::actor_system& system, const FileDescriptor& socket,
    TlsConnection::Role role) {
  const auto changed = [](absl::string_view how) {
    ERR_clear_error();
    return absl::UnavailableError(
        absl::StrCat("this side's credentials have changed: ", how));
  };
  // CAF would detect bad credentials too, but leaks an SSL context each time.
  const caf::actor_system_config& config = system.config();
  absl::Status usable = CheckCredentials(
      {config.openssl_cafile, config.openssl_certificate, config.openssl_key});
  if (absl::IsResourceExhausted(usable)) return usable;
  if (!usable.ok()) return changed(usable.message());
  try {
    ERR_clear_error();
    caf::openssl::session_ptr session = caf::openssl::make_session(
        system, socket.get(), role == TlsConnection::Role::kListener);
    if (session) return session;
    return TakeFailure();
  } catch (const std::exception& error) {
    return changed(error.what());
  }
}

HostPort PeerOf(const FileDescriptor& socket) {
  const caf::expected<std::string> host = net::remote_addr_of_fd(socket.get());
  const caf::expected<uint16_t> port = net::remote_port_of_fd(socket.get());
  return host && port ? HostPort{*host, *port} : HostPort{"unknown", 0};
}

}  // namespace

absl::StatusOr<TlsConnection::Ptr> TlsConnection::Create(
    caf::actor_system& system, FileDescriptor socket, Role role) {
  HostPort peer = PeerOf(socket);
  absl::StatusOr<caf::openssl::session_ptr> session =
      StartSession(system, socket, role);
  if (session.ok()) {
    return Ptr(new TlsConnection(system, std::move(socket), std::move(peer),
                                 *std::move(session)),
               /*add_ref=*/false);
  }
  return role == Role::kListener
             ? internal::Annotate(session.status(), peer.ToString())
             : session.status();
}

TlsConnection::TlsConnection(caf::actor_system& system, FileDescriptor socket,
                             HostPort peer, caf::openssl::session_ptr session)
    : scribe(caf::io::connection_handle::from_int(socket.get())),
      peer_(std::move(peer)),
      session_(std::move(session)),
      stream_(
          static_cast<net::default_multiplexer&>(system.middleman().backend()),
          socket.release(), Transport{this}) {}

// shutdown() wakes the event loop, whose next read or write then fails.
void TlsConnection::Abort(const absl::Status& why) {
  failure_.Update(why);
  shutdown(stream_.fd(), SHUT_RDWR);
}

// Polls the socket too: if this process was stalled, unread bytes may be there.
bool TlsConnection::IsSilentSince(internal::Instant then) const {
  pollfd wanted = {stream_.fd(), POLLIN, 0};
  return last_heard_ < then && poll(&wanted, 1, 0) <= 0;
}

void TlsConnection::configure_read(caf::io::receive_policy::config config) {
  if (config.second > kLargestFrame) {
    return Abort(absl::InvalidArgumentError(
        absl::StrCat("a message of ", config.second,
                     " bytes is over the limit of ", kLargestFrame)));
  }
  stream_.configure_read(config);
  if (std::exchange(is_started_, true)) return;
  stream_.start(this);
  // If the peer already finished the handshake, no read event will come.
  ContinueHandshake();
}

bool TlsConnection::consume(caf::execution_unit* unit, const void* data,
                            size_t size) {
  if (failure_.ok()) {
    const absl::Status verdict = filter_({rd_buf().data(), size});
    if (verdict.ok()) return scribe::consume(unit, data, size);
    Abort(verdict);
  }
  // Keep reading: CAF notices a closed connection only when a read fails.
  return true;
}

void TlsConnection::flush() {
  if (is_authenticated_) stream_.flush(this);
}

// Closes at once. CAF's version waits for a frozen peer to read unsent data.
void TlsConnection::graceful_shutdown() {
  Abort(absl::UnavailableError("the connection was closed"));
  detach(&stream_.backend(), /*invoke_disconnect_message=*/false);
}

TlsConnection::State TlsConnection::Read(size_t& done, void* out, size_t size) {
  done = 0;
  if (!is_authenticated_) ContinueHandshake();
  if (!failure_.ok()) return State::failure;
  if (!is_authenticated_) return State::success;
  const State state =
      Checked(session_->read_some(done, stream_.fd(), out, size));
  if (done > 0) last_heard_ = internal::Clock::now();
  return state;
}

TlsConnection::State TlsConnection::Write(size_t& done, const void* in,
                                          size_t size) {
  done = 0;
  if (!failure_.ok()) return State::failure;
  return Checked(session_->write_some(done, stream_.fd(), in, size));
}

// A zero-length read gives `success` while the handshake waits for the peer,
// and `indeterminate` once the handshake is complete.
void TlsConnection::ContinueHandshake() {
  size_t done = 0;
  is_authenticated_ =
      failure_.ok() && Checked(session_->read_some(done, stream_.fd(), nullptr,
                                                   0)) == State::indeterminate;
  flush();
}

// On failure, aborts and clears OpenSSL's error queue. The queue is per thread,
// so a stale error would make other connections' "try again" look like failure.
TlsConnection::State TlsConnection::Checked(State state) {
  if (state == State::failure) Abort(TakeFailure());
  return state;
}

}  // namespace berth::cluster
