#include "cluster/transport/source_filter.h"

#include <algorithm>
#include <caf/binary_deserializer.hpp>
#include <caf/binary_serializer.hpp>
#include <caf/make_message.hpp>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cluster/transport/node_id.h"
#include "core/status_macros.h"

namespace berth::cluster {

namespace basp = caf::io::basp;

SourceFilter::SourceFilter(basp::instance& basp, TlsConnection::Role role,
                           const caf::actor_id& gateway)
    : basp_(basp), role_(role), gateway_(gateway) {
  // A payload has a forwarding stack, the names of its types, and their values.
  std::vector<caf::strong_actor_ptr> no_stack;
  uint32_t version = 0;
  std::string text;
  caf::message sample = caf::make_message(version, text, text);
  std::vector<char> values;
  caf::binary_serializer whole_sink(basp.system(), gateway_prefix_);
  caf::binary_serializer value_sink(basp.system(), values);
  BERTH_CHECK(!whole_sink(no_stack, sample) &&
              !value_sink(version, text, text));
  gateway_prefix_.resize(gateway_prefix_.size() - values.size());
}

absl::Status SourceFilter::operator()(std::span<char> bytes) {
  if (!header_) return CheckHeader(bytes);
  const basp::header header = *std::exchange(header_, std::nullopt);
  if (basp::is_handshake(header)) {
    if (!peer_) BERTH_RETURN_IF_ERROR(ChoosePeerId(bytes));
    return Overwrite(bytes, {peer_});
  }
  if (header.operation == basp::message_type::monitor_message ||
      header.operation == basp::message_type::down_message) {
    // These payloads start with a source and a destination node id.
    return Overwrite(bytes, {peer_, basp_.this_node()});
  }
  if (header.operation == basp::message_type::direct_message &&
      header.dest_actor == gateway_ &&
      !std::string_view(bytes.data(), bytes.size())
           .starts_with({gateway_prefix_.data(), gateway_prefix_.size()})) {
    return absl::PermissionDeniedError(
        "it sent the gateway a CAF message that is not one of Berth's");
  }
  // Other messages name no node: BASP takes their source from the connection.
  return absl::OkStatus();
}

absl::Status SourceFilter::CheckHeader(std::span<const char> bytes) {
  basp::header header = {};
  caf::binary_deserializer source(basp_.system(), bytes.data(), bytes.size());
  if (source(header)) {
    return absl::InvalidArgumentError("it sent a malformed CAF header");
  }
  if (header.operation == basp::message_type::routed_message) {
    return absl::PermissionDeniedError(
        "it sent a message from or for another process, and a connection may "
        "carry only its own");
  }
  if (!peer_ && !basp::is_handshake(header) && !basp::is_heartbeat(header)) {
    return absl::InvalidArgumentError("it sent a message before its handshake");
  }
  if (header.payload_len > 0) header_ = header;
  return absl::OkStatus();
}

absl::Status SourceFilter::ChoosePeerId(std::span<const char> handshake) {
  caf::node_id claimed;
  caf::binary_deserializer source(basp_.system(), handshake.data(),
                                  handshake.size());
  // Overwrite needs node ids of a fixed length, which URI ids do not have.
  if (source(claimed) || !claimed || caf::wraps_uri(claimed)) {
    return absl::InvalidArgumentError("its handshake has no usable node id");
  }
  if (claimed != basp_.this_node() && !basp_.tbl().lookup_direct(claimed)) {
    peer_ = std::move(claimed);
  } else if (role_ == TlsConnection::Role::kListener) {
    peer_ = RandomNodeId();
  } else {
    return absl::AlreadyExistsError(absl::StrCat(
        "a node with the id ", caf::to_string(claimed),
        " is connected already: either this one under another address, or one "
        "with the same process id and MAC addresses, in which case upgrade "
        "Berth on the nodes"));
  }
  return absl::OkStatus();
}

absl::Status SourceFilter::Overwrite(
    std::span<char> payload, std::initializer_list<caf::node_id> ids) const {
  std::vector<char> encoded;
  caf::binary_serializer sink(basp_.system(), encoded);
  for (const caf::node_id& id : ids) BERTH_CHECK(!sink(id));
  if (payload.size() < encoded.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("it sent a message of ", payload.size(),
                     " bytes, whose node ids alone need ", encoded.size()));
  }
  std::ranges::copy(encoded, payload.begin());
  return absl::OkStatus();
}

}  // namespace berth::cluster
