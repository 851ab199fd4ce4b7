// Keeps tensors on the least-loaded GPU, and serves them over HTTP on loopback.
//
//   PUT /tensors/NAME      Stores an application/octet-stream; 503 when full.
//   GET /tensors/NAME
//   DELETE /tensors/NAME
//   GET /healthz           200 while any device is healthy.
//
// Usage: tensor_server [DEVICES [PORT]]

#include <absl/strings/numbers.h>
#include <berth/berth.h>
#include <berth/metrics.h>
#include <httplib.h>

#include <csignal>
#include <cstddef>
#include <iostream>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

namespace {

using httplib::Request;
using httplib::Response;

constexpr const char* kLoopback = "127.0.0.1";
constexpr size_t kMaxTensorBytes = size_t{256} << 20;

void Fail(const absl::Status& status, Response& response) {
  if (berth::ReasonOf(status) == berth::Reason::kNeverFits) {
    response.status = 413;
  } else if (absl::IsResourceExhausted(status) || absl::IsUnavailable(status)) {
    response.status = 503;
    response.set_header("Retry-After", "1");
  } else {
    response.status = absl::IsNotFound(status) ? 404 : 500;
  }
  response.set_content(status.ToString() + "\n", "text/plain");
}

// Thread-safe. A request takes its own handle to a tensor, so the tensor can be
// replaced or deleted while it is being read.
class TensorStore {
 public:
  explicit TensorStore(berth::Service service) : service_(std::move(service)) {}

  absl::Status Put(const Request& request, Response& response) {
    const auto tensor = service_.Allocate<char>(request.body.size()).Get();
    if (!tensor.ok()) return tensor.status();
    const auto body = berth::HostBuf<const char>::Borrow(request.body);
    absl::Status status = service_.Copy(*tensor, body).Get();
    if (!status.ok()) return status;

    const std::lock_guard lock(mutex_);
    tensors_[request.matches[1]] = *tensor;
    response.status = 201;
    response.set_header("X-Device", std::to_string(tensor->device()));
    return absl::OkStatus();
  }

  absl::Status Get(const Request& request, Response& response) {
    const auto tensor = Find(request.matches[1]);
    if (!tensor.ok()) return tensor.status();
    response.body.resize(tensor->size());
    response.set_header("Content-Type", "application/octet-stream");
    return service_.Copy(berth::HostBuf<char>::Borrow(response.body), *tensor)
        .Get();
  }

  absl::Status Delete(const Request& request, Response& response) {
    const std::lock_guard lock(mutex_);
    if (tensors_.erase(request.matches[1]) == 0) return NoSuchTensor();
    response.status = 204;
    return absl::OkStatus();
  }

  absl::Status Health(const Request& /*request*/, Response& response) {
    for (const berth::DeviceState& device : service_.Health()) {
      if (device.cause.ok()) {
        response.set_content("ok\n", "text/plain");
        return absl::OkStatus();
      }
    }
    return absl::UnavailableError("no device is healthy");
  }

  absl::Status Metrics(const Request& /*request*/, Response& response) {
    response.set_content(berth::PrometheusMetrics(service_),
                         berth::kPrometheusContentType);
    return absl::OkStatus();
  }

 private:
  static absl::Status NoSuchTensor() {
    return absl::NotFoundError("there is no such tensor");
  }

  absl::StatusOr<berth::DeviceRef<char>> Find(const std::string& name) {
    const std::lock_guard lock(mutex_);
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) return NoSuchTensor();
    return found->second;
  }

  const berth::Service service_;
  std::mutex mutex_;
  std::map<std::string, berth::DeviceRef<char>> tensors_;
};

void AddRoutes(httplib::Server& server, TensorStore& store) {
  const auto route = [&store](auto handler) {
    return [&store, handler](const Request& request, Response& response) {
      const absl::Status status = (store.*handler)(request, response);
      if (!status.ok()) Fail(status, response);
    };
  };
  const std::string tensor = R"(/tensors/([\w.-]{1,128}))";
  server.Put(tensor, route(&TensorStore::Put));
  server.Get(tensor, route(&TensorStore::Get));
  server.Delete(tensor, route(&TensorStore::Delete));
  server.Get("/healthz", route(&TensorStore::Health));
  server.Get("/metrics", route(&TensorStore::Metrics));
}

// Port 0 is any that is free.
absl::Status Serve(const char* devices, int port) {
  // Threads inherit the mask, so only sigwait sees these.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);

  auto service = berth::Service::Start({.devices = devices});
  if (!service.ok()) return service.status();
  TensorStore store(*std::move(service));

  httplib::Server server;
  server.set_payload_max_length(kMaxTensorBytes).set_tcp_nodelay(true);
  AddRoutes(server, store);
  const int bound = port == 0 ? server.bind_to_any_port(kLoopback)
                    : server.bind_to_port(kLoopback, port) ? port
                                                           : -1;
  if (bound < 0) {
    return absl::UnavailableError("cannot listen on port " +
                                  std::to_string(port));
  }
  const std::jthread listener([&] { server.listen_after_bind(); });
  // stop() does nothing until the server is running.
  while (!server.is_running()) std::this_thread::yield();
  std::cout << "http://" << kLoopback << ':' << bound << std::endl;

  int signal = 0;
  sigwait(&stop_signals, &signal);
  server.stop();
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  int port = 0;
  if (argc > 3 || (argc == 3 && (!absl::SimpleAtoi(argv[2], &port) ||
                                 port < 0 || port > 65535))) {
    std::cerr << "usage: tensor_server [DEVICES [PORT]]\n";
    return 2;
  }
  const absl::Status status = Serve(argc > 1 ? argv[1] : "auto", port);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
