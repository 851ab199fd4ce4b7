#ifndef BERTH_CLUSTER_TRANSPORT_TLS_CONNECTION_H_
#define BERTH_CLUSTER_TRANSPORT_TLS_CONNECTION_H_

#include <caf/io/network/stream_impl.hpp>
#include <caf/io/scribe.hpp>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/cluster/credentials.h"
#include "berth/sharing.h"
#include "cluster/identity/identity.h"
#include "cluster/identity/openssl.h"
#include "cluster/identity/revocation_watcher.h"
#include "cluster/transport/address.h"
#include "core/clock.h"

namespace berth::cluster {

// Runs CAF's stream over TLS, in place of caf::openssl 0.17. Unlike that, it
//   - checks the peer's host, purpose and revocation, and says who the peer is;
//   - keeps one connection's OpenSSL error from failing the thread's others;
//   - survives a certificate file that has gone, and leaks no refused socket;
//   - sleeps while a handshake is pending;
//   - bounds the buffer that a peer's length field asks for;
//   - lets a filter see what arrives before CAF does;
//   - can be ended whatever the peer does, and says why it ended.
// For the network thread only.
class TlsConnection final : public caf::io::scribe {
 public:
  enum class Role : uint8_t { kDialler, kListener };
  using Ptr = caf::intrusive_ptr<TlsConnection>;
  // Sees received bytes before CAF, and may rewrite them. An error discards the
  // bytes and ends the connection. Not called once the connection has failed.
  using Filter = std::function<absl::Status(std::span<char>)>;

  // `host` is the name that a dialler expects in the peer's certificate.
  static absl::StatusOr<Ptr> Create(caf::actor_system& system,
                                    FileDescriptor socket,
                                    const Credentials& credentials,
                                    const RevocationWatcher& revocations,
                                    Role role, const std::string& host);

  // Must be called before CAF is given the connection.
  void set_filter(Filter filter) { filter_ = std::move(filter); }

  // Makes CAF see the connection as closed. Only the first `why` is kept.
  void Abort(const absl::Status& why);

  // Why the connection ended, or OK.
  const absl::Status& failure() const { return failure_; }
  bool is_authenticated() const { return is_authenticated_; }
  bool is_open() const { return failure_.ok() && !detached(); }
  bool is_finished() const { return !failure_.ok() && detached(); }
  const HostPort& peer() const { return peer_; }
  const SSL* tls() const { return tls_.get(); }
  // Who the peer of a listener is, once it is authenticated.
  ClientIdentity identity() const;
  // Whether nothing has arrived since `then`. Handshake bytes do not count.
  bool IsSilentSince(internal::Instant then) const;

  // The caf::io::scribe interface.
  void configure_read(caf::io::receive_policy::config config) override;
  bool consume(caf::execution_unit* unit, const void* data,
               size_t size) override;
  void flush() override;
  void graceful_shutdown() override;
  void ack_writes(bool enable) override { stream_.ack_writes(enable); }
  std::vector<char>& wr_buf() override { return stream_.wr_buf(); }
  std::vector<char>& rd_buf() override { return stream_.rd_buf(); }
  std::string addr() const override { return peer_.host; }
  uint16_t port() const override { return peer_.port; }
  void add_to_loop() override { stream_.activate(this); }
  void remove_from_loop() override { stream_.passivate(); }

 private:
  using State = caf::io::network::rw_state;

  // The read and write functions that `stream_` calls, which go through TLS.
  struct Transport {
    State read_some(size_t& done, int /*socket*/, void* out,
                    size_t size) const {
      return self->Read(done, out, size);
    }
    State write_some(size_t& done, int /*socket*/, const void* in,
                     size_t size) const {
      return self->Write(done, in, size);
    }
    bool must_read_more(int /*socket*/, size_t threshold) const {
      return std::cmp_greater_equal(SSL_pending(self->tls()), threshold);
    }

    TlsConnection* self;
  };

  TlsConnection(caf::actor_system& system, FileDescriptor socket, HostPort peer,
                OwnedSsl tls);

  State Read(size_t& done, void* out, size_t size);
  State Write(size_t& done, const void* in, size_t size);
  void ContinueHandshake();
  // The state after a TLS call that returned `result`.
  State Checked(int result);

  const HostPort peer_;
  const OwnedSsl tls_;
  caf::io::network::stream_impl<Transport> stream_;
  Filter filter_;
  bool is_started_ = false;
  bool is_authenticated_ = false;
  internal::Instant last_heard_ = internal::Clock::now();
  absl::Status failure_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_TLS_CONNECTION_H_
