#include "cli/metrics_server.h"

#include <httplib.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <functional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "berth/metrics.h"
#include "cli/results.h"
#include "cluster/identity/tls.h"
#include "core/errors.h"

namespace berth::cli {
namespace {

// httplib's own pool ends the process when it cannot start a thread.
class WorkerPoolQueue final : public httplib::TaskQueue {
 public:
  explicit WorkerPoolQueue(internal::WorkerPool& workers) : workers_(workers) {}

  void enqueue(std::function<void()> task) override {
    workers_.Post(std::move(task));
  }
  void shutdown() override {}

 private:
  internal::WorkerPool& workers_;
};

// The node is healthy while clients can connect, and some device takes
// allocations.
void AnswerHealth(const Service& service, const Credentials& credentials,
                  httplib::Response& response) {
  response.status = 503;
  std::string lines;
  const std::vector<DeviceState> states = service.Health();
  for (size_t i = 0; i < states.size(); ++i) {
    const Health health = states[i].load.health;
    if (health == Health::kHealthy) response.status = 200;
    absl::StrAppendFormat(&lines, "device %d: %s\n", i, HealthName(health));
  }
  if (const absl::Status usable =
          cluster::CheckCredentials(credentials, cluster::TlsSide::kNode);
      !usable.ok()) {
    response.status = 503;
    absl::StrAppendFormat(&lines, "%s\n", usable.message());
  }
  response.set_content(lines, "text/plain");
}

}  // namespace

MetricsServer::MetricsServer(const Service& service,
                             const Credentials& credentials)
    : http_(std::make_unique<httplib::Server>()) {
  http_->new_task_queue = [this] { return new WorkerPoolQueue(workers_); };
  // The default adds SO_REUSEPORT, with which two nodes would share a port.
  http_->set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });
  // An idle connection holds a thread, and delays the node's exit.
  http_->set_keep_alive_max_count(1);
  http_->set_keep_alive_timeout(1);
  http_->set_read_timeout(1);
  http_->set_payload_max_length(0);
  http_->Get("/metrics", [&service](const httplib::Request&,
                                    httplib::Response& response) {
    response.set_content(PrometheusMetrics(service), kPrometheusContentType);
  });
  http_->Get("/healthz", [&service, credentials](const httplib::Request&,
                                                 httplib::Response& response) {
    AnswerHealth(service, credentials, response);
  });
}

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(
    const Service& service, const Credentials& credentials,
    cluster::HostPort address) {
  auto server = std::make_unique<MetricsServer>(service, credentials);
  if (!server->workers_.Prepare()) return internal::NoThread("/metrics");
  httplib::Server& http = *server->http_;
  errno = EADDRNOTAVAIL;  // Stays if the host has no address.
  int port = address.port;
  if (port == 0) {
    port = http.bind_to_any_port(address.host);
  } else if (!http.bind_to_port(address.host, port)) {
    port = -1;
  }
  if (port < 0) {
    const char* const cause = std::strerror(errno);
    return absl::UnavailableError(absl::StrFormat(
        "cannot serve metrics on %s: %s", address.ToString(), cause));
  }
  server->address_ = {std::move(address.host), static_cast<uint16_t>(port)};
  server->is_listening_ = true;
  server->workers_.Post([&self = *server] {
    self.http_->listen_after_bind();
    self.is_listening_ = false;
  });
  return server;
}

MetricsServer::~MetricsServer() {
  // stop() does nothing to a server whose thread has not begun.
  while (is_listening_ && !http_->is_running()) std::this_thread::yield();
  http_->stop();
  workers_.Stop();
}

}  // namespace berth::cli
