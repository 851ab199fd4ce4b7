#ifndef BERTH_CLI_METRICS_SERVER_H_
#define BERTH_CLI_METRICS_SERVER_H_

#include <atomic>
#include <memory>

#include "absl/status/statusor.h"
#include "berth/cluster/credentials.h"
#include "berth/service.h"
#include "cluster/transport/address.h"
#include "core/worker_pool.h"

namespace httplib {
class Server;
}  // namespace httplib

namespace berth::cli {

// Serves /metrics and /healthz over HTTP, until it is destroyed.
class MetricsServer {
 public:
  // `service` must outlive the server. Port 0 takes a free port. Unavailable if
  // it cannot listen on `address`.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(
      const Service& service, const Credentials& credentials,
      cluster::HostPort address);

  MetricsServer(const Service& service, const Credentials& credentials);
  MetricsServer(const MetricsServer&) = delete;
  MetricsServer& operator=(const MetricsServer&) = delete;
  ~MetricsServer();

  const cluster::HostPort& address() const { return address_; }

 private:
  const std::unique_ptr<httplib::Server> http_;
  cluster::HostPort address_;
  std::atomic<bool> is_listening_ = false;
  // One thread accepts connections, and the others answer them.
  internal::WorkerPool workers_{"berth-metrics", 9};
};

}  // namespace berth::cli

#endif  // BERTH_CLI_METRICS_SERVER_H_
