#include "cluster/stock_peer.h"

#include <caf/all.hpp>
#include <caf/forwarding_actor_proxy.hpp>
#include <caf/io/basp_broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/openssl/all.hpp>
#include <chrono>
#include <variant>

#include "cluster/transport/address.h"
#include "cluster/transport/node_id.h"
#include "core/status_macros.h"

namespace berth::test {

struct StockPeer::Parts {
  Parts(const Credentials& credentials, const std::string& node_id)
      : system(Configured(credentials, node_id)) {}

  caf::actor_system_config& Configured(const Credentials& credentials,
                                       const std::string& node_id) {
    if (!node_id.empty()) {
      caf::node_id id;
      BERTH_CHECK(!caf::parse(node_id, id));
      cluster::SetNodeId(config, id);
    }
    config.openssl_certificate = credentials.certificate;
    config.openssl_cafile = credentials.authority;
    config.openssl_key = credentials.key;
    return config.load<caf::io::middleman>().load<caf::openssl::manager>().set(
        "scheduler.policy", caf::atom("sharing"));
  }

  caf::actor_system_config config;
  caf::actor_system system;
  caf::scoped_actor self{system};
  caf::actor gateway;
};

StockPeer::StockPeer(const Credentials& credentials, const std::string& address,
                     const std::string& node_id)
    : parts_(std::make_unique<Parts>(credentials, node_id)) {
  if (address.empty()) return;
  const auto [host, port] = cluster::HostPort::Parse(address).value();
  const auto gateway = caf::openssl::remote_actor(parts_->system, host, port);
  BERTH_CHECK(gateway);
  parts_->gateway = *gateway;
}

StockPeer::~StockPeer() = default;

std::string StockPeer::Listen() {
  const auto port = caf::openssl::publish(
      caf::actor_cast<caf::actor>(parts_->self), 0, "127.0.0.1");
  BERTH_CHECK(port);
  return cluster::HostPort{"127.0.0.1", *port}.ToString();
}

std::string StockPeer::node_id() const {
  return caf::to_string(parts_->system.node());
}

std::string StockPeer::gateway_node_id() const {
  return caf::to_string(parts_->gateway.node());
}

void StockPeer::Send(const cluster::Message& message, uint32_t version) {
  parts_->self->send(parts_->gateway, version, cluster::Encode(message.header),
                     message.data);
}

void StockPeer::SendAs(const StockPeer& other,
                       const cluster::Message& message) {
  caf::actor_config config;
  const auto sender = caf::make_actor<caf::forwarding_actor_proxy, caf::actor>(
      other.parts_->self->id(), other.parts_->system.node(), &parts_->system,
      config, caf::actor());
  caf::send_as(sender, parts_->gateway, cluster::kProtocolVersion,
               cluster::Encode(message.header), message.data);
}

void StockPeer::SendHeader(const std::string& bytes) {
  parts_->self->send(parts_->gateway, cluster::kProtocolVersion, bytes,
                     std::string());
}

cluster::Message StockPeer::Receive(uint32_t* version) {
  cluster::Message message = {cluster::wire::LoadReport()};
  while (std::holds_alternative<cluster::wire::LoadReport>(message.header)) {
    parts_->self->receive([&](uint32_t theirs, const std::string& header,
                              const std::string& data) {
      if (version != nullptr) *version = theirs;
      message = {cluster::Decode(header).value(), data};
    });
  }
  return message;
}

void StockPeer::KillGateway() {
  parts_->self->send_exit(parts_->gateway, caf::exit_reason::kill);
}

void StockPeer::AwaitEndOfGateway() { parts_->self->wait_for(parts_->gateway); }

// As middleman::remote_lookup, which waits for minutes if there is no answer.
bool StockPeer::FindsCafServers() {
  const caf::actor broker =
      parts_->system.middleman().named_broker<caf::io::basp_broker>(
          caf::atom("BASP"));
  for (const caf::atom_value name :
       {caf::atom("SpawnServ"), caf::atom("ConfigServ")}) {
    parts_->self->send(
        broker, caf::forward_atom::value, parts_->gateway.node(), name,
        caf::make_message(caf::sys_atom::value, caf::get_atom::value, "info"));
  }
  bool found = true;
  parts_->self->receive(
      caf::others >>
          [](caf::message_view&) {
            return caf::result<caf::message>(caf::message());
          },
      caf::after(std::chrono::milliseconds(300)) >> [&] { found = false; });
  return found;
}

}  // namespace berth::test
