#include "bench/cluster/bare_caf.h"

#include <algorithm>
#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/io/middleman.hpp>
#include <caf/openssl/manager.hpp>
#include <caf/openssl/publish.hpp>
#include <caf/openssl/remote_actor.hpp>
#include <caf/scoped_actor.hpp>
#include <string>

#include "cluster/client/copy_scheduler.h"
#include "core/status_macros.h"

namespace berth::bench {

struct TlsSystemConfig : caf::actor_system_config {
  explicit TlsSystemConfig(const Credentials& credentials) {
    openssl_key = credentials.key;
    openssl_certificate = credentials.certificate;
    openssl_cafile = credentials.authority;
    load<caf::io::middleman>();
    load<caf::openssl::manager>();
    set("middleman.workers", 0);
    set("scheduler.max-threads", 1);
    set("scheduler.policy", caf::atom("sharing"));
  }
};

void ServeBareCaf(const Credentials& credentials,
                  absl::FunctionRef<void(uint16_t)> serve) {
  TlsSystemConfig config(credentials);
  caf::actor_system system(config);
  const caf::actor sink = system.spawn([]() -> caf::behavior {
    return {[](uint64_t number) { return number; },
            [](const std::string& data) { return uint64_t{data.size()}; }};
  });
  const auto port = caf::openssl::publish(sink, 0, "127.0.0.1");
  BERTH_CHECK(port);
  serve(*port);
  caf::anon_send_exit(sink, caf::exit_reason::kill);
}

struct BareCafClient::Parts {
  explicit Parts(const Credentials& credentials) : config(credentials) {}

  void AwaitAnswer() {
    self->receive([](uint64_t /*number*/) {});
  }

  TlsSystemConfig config;
  caf::actor_system system{config};
  caf::scoped_actor self{system};
  caf::actor sink;
};

BareCafClient::BareCafClient(const Credentials& credentials, uint16_t port)
    : parts_(std::make_unique<Parts>(credentials)) {
  const auto sink =
      caf::openssl::remote_actor(parts_->system, "127.0.0.1", port);
  BERTH_CHECK(sink);
  parts_->sink = *sink;
}

BareCafClient::~BareCafClient() = default;

void BareCafClient::RoundTrip() {
  parts_->self->send(parts_->sink, uint64_t{1});
  parts_->AwaitAnswer();
}

void BareCafClient::Send(std::span<const char> data) {
  constexpr uint64_t kWindow =
      cluster::CopyScheduler::kWindowBytes / cluster::kPieceBytes;
  for (uint64_t pieces_out = 0; !data.empty() || pieces_out > 0;) {
    if (data.empty() || pieces_out == kWindow) {
      parts_->AwaitAnswer();
      --pieces_out;
      continue;
    }
    const size_t bytes = std::min(data.size(), cluster::kPieceBytes);
    parts_->self->send(parts_->sink, std::string(data.data(), bytes));
    data = data.subspan(bytes);
    ++pieces_out;
  }
}

}  // namespace berth::bench
