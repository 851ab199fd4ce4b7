#include "cluster/transport/tls_connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <caf/io/middleman.hpp>
#include <caf/io/network/default_multiplexer.hpp>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cluster/identity/openssl.h"
#include "cluster/identity/tls.h"
#include "cluster/transport/protocol.h"
#include "core/errors.h"

namespace berth::cluster {
namespace {

namespace net = caf::io::network;

// Caps the receive buffer. No valid message comes near this size.
constexpr size_t kLargestFrame = 4 * kPieceBytes;

// Converts and clears the OpenSSL error of a TLS call that has just failed.
absl::Status TakeFailure(const SSL* tls) {
  const int reason = ERR_GET_REASON(ERR_peek_error());
  const std::string text = TakeOpenSslError();
  if (reason == 0 || reason == SSL_R_UNEXPECTED_EOF_WHILE_READING) {
    return absl::UnavailableError("the connection was closed");
  }
  if (reason == SSL_R_CERTIFICATE_VERIFY_FAILED) {
    // A revoked node counts as down, so that its clients can use the others.
    if (SSL_is_server(tls) == 0 &&
        SSL_get_verify_result(tls) == X509_V_ERR_CERT_REVOKED)
      return absl::UnavailableError("its certificate has been revoked");
    if (SSL_get_verify_result(tls) == X509_V_ERR_UNABLE_TO_GET_CRL)
      return absl::UnauthenticatedError(
          "this side's crl.pem has no list from the peer's authority");
    return absl::UnauthenticatedError(absl::StrCat(
        text, ": ", X509_verify_cert_error_string(SSL_get_verify_result(tls))));
  }
  if (reason == SSL_R_SSLV3_ALERT_CERTIFICATE_REVOKED)
    return absl::UnauthenticatedError(
        "this side's certificate has been revoked");
  if (reason == SSL_R_TLSV1_ALERT_UNKNOWN_CA ||
      absl::StrContains(text, "certificate")) {
    return absl::UnauthenticatedError(absl::StrCat(
        "each side needs a valid certificate from the other's authority, and "
        "the node's must name the host that was dialled (",
        text, ")"));
  }
  return absl::UnavailableError(absl::StrCat("TLS failed: ", text));
}

HostPort PeerOf(const FileDescriptor& socket) {
  const caf::expected<std::string> host = net::remote_addr_of_fd(socket.get());
  const caf::expected<uint16_t> port = net::remote_port_of_fd(socket.get());
  return host && port ? HostPort{*host, *port} : HostPort{"unknown", 0};
}

}  // namespace

absl::StatusOr<TlsConnection::Ptr> TlsConnection::Create(
    caf::actor_system& system, FileDescriptor socket,
    const Credentials& credentials, const RevocationWatcher& revocations,
    Role role, const std::string& host) {
  HostPort peer = PeerOf(socket);
  absl::StatusOr<OwnedSsl> tls =
      PrepareTls(credentials, revocations,
                 role == Role::kListener ? TlsSide::kNode : TlsSide::kClient,
                 socket.get(), host);
  if (tls.ok()) {
    return Ptr(new TlsConnection(system, std::move(socket), std::move(peer),
                                 *std::move(tls)),
               /*add_ref=*/false);
  }
  const absl::Status why = absl::IsResourceExhausted(tls.status())
                               ? tls.status()
                               : absl::UnavailableError(absl::StrCat(
                                     "this side's credentials have changed: ",
                                     tls.status().message()));
  return role == Role::kListener ? internal::Annotate(why, peer.ToString())
                                 : why;
}

TlsConnection::TlsConnection(caf::actor_system& system, FileDescriptor socket,
                             HostPort peer, OwnedSsl tls)
    : scribe(caf::io::connection_handle::from_int(socket.get())),
      peer_(std::move(peer)),
      tls_(std::move(tls)),
      stream_(
          static_cast<net::default_multiplexer&>(system.middleman().backend()),
          socket.release(), Transport{this}) {}

ClientIdentity TlsConnection::identity() const {
  return ClientIdentityOf(SSL_get0_peer_certificate(tls())).value();
}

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
  if (size == 0) return State::indeterminate;
  const State state = Checked(SSL_read_ex(tls_.get(), out, size, &done));
  if (done > 0) last_heard_ = internal::Clock::now();
  return state;
}

TlsConnection::State TlsConnection::Write(size_t& done, const void* in,
                                          size_t size) {
  done = 0;
  if (!failure_.ok()) return State::failure;
  if (size == 0) return State::indeterminate;
  return Checked(SSL_write_ex(tls_.get(), in, size, &done));
}

void TlsConnection::ContinueHandshake() {
  if (!failure_.ok()) return;
  const int result = SSL_do_handshake(tls_.get());
  Checked(result);
  is_authenticated_ = result == 1;
  flush();
}

// On failure, aborts and clears OpenSSL's error queue. The queue is per thread,
// so a stale error would make other connections' "try again" look like failure.
TlsConnection::State TlsConnection::Checked(int result) {
  const int error = SSL_get_error(tls(), result);
  if (error == SSL_ERROR_NONE || error == SSL_ERROR_WANT_READ ||
      error == SSL_ERROR_WANT_WRITE)
    return State::success;
  Abort(TakeFailure(tls()));
  return State::failure;
}

}  // namespace berth::cluster
