// The baseline: plain caf::openssl over the same mutual TLS, with the settings
// that a cluster uses, which are also its fastest.

#ifndef BERTH_BENCH_CLUSTER_BARE_CAF_H_
#define BERTH_BENCH_CLUSTER_BARE_CAF_H_

#include <cstdint>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "berth/cluster/credentials.h"

namespace berth::bench {

// Publishes an actor on loopback for as long as `serve(port)` runs. It answers
// each message with a number, and does nothing with the data.
void ServeBareCaf(const Credentials& credentials,
                  absl::FunctionRef<void(uint16_t)> serve);

// A client of ServeBareCaf. Not thread-safe. Any failure aborts.
class BareCafClient {
 public:
  BareCafClient(const Credentials& credentials, uint16_t port);
  ~BareCafClient();

  void RoundTrip();
  // Sends `data` with the same piece size and flow-control window as a cluster.
  void Send(std::span<const char> data);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace berth::bench

#endif  // BERTH_BENCH_CLUSTER_BARE_CAF_H_
