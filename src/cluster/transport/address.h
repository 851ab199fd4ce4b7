#ifndef BERTH_CLUSTER_TRANSPORT_ADDRESS_H_
#define BERTH_CLUSTER_TRANSPORT_ADDRESS_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace berth::cluster {

// Where a node listens.
struct HostPort {
  static constexpr uint16_t kNodePort = 7411;

  // Parses the formats of NodeOptions::address, or gives InvalidArgument.
  static absl::StatusOr<HostPort> Parse(absl::string_view text,
                                        uint16_t default_port = kNodePort);

  std::string ToString() const;

  friend bool operator==(const HostPort&, const HostPort&) = default;

  // Printable, and never empty.
  std::string host = "127.0.0.1";
  uint16_t port = kNodePort;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_ADDRESS_H_
