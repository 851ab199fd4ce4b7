// Measures a cluster against bare CAF, between processes on loopback.

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "bench/cluster/bare_caf.h"
#include "berth/cluster.h"
#include "cluster/transport/address.h"
#include "core/clock.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

using internal::Clock;
using internal::kGiB;
using internal::kKiB;
using internal::kMiB;

// The contenders alternate in rounds, so that machine noise affects all alike.
constexpr int kRounds = 9;
constexpr int kCallsInARound = 2000;
constexpr int kLargeCallsInARound = 20;
constexpr size_t kBulkBytes = 128 * kMiB;
constexpr size_t kHugeBytes = 4 * kGiB;

// A server in a forked process, which ends with this object. Construct it
// before starting any thread.
class Server {
 public:
  // `run` starts the server and passes the port to its argument, which blocks
  // until the server should stop.
  explicit Server(
      absl::FunctionRef<void(absl::FunctionRef<void(uint16_t)>)> run) {
    int ends[2];
    BERTH_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    process_ = fork();
    BERTH_CHECK(process_ >= 0);
    socket_ = ends[process_ == 0];
    close(ends[process_ != 0]);
    if (process_ == 0) {
      run([this](uint16_t port) {
        BERTH_CHECK(write(socket_, &port, sizeof(port)) == sizeof(port));
        BERTH_CHECK(read(socket_, &port, 1) <= 0);
      });
      _exit(0);
    }
    BERTH_CHECK(read(socket_, &port_, sizeof(port_)) == sizeof(port_));
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() {
    shutdown(socket_, SHUT_RDWR);
    waitpid(process_, nullptr, 0);
  }

  pid_t process() const { return process_; }
  uint16_t port() const { return port_; }
  std::string address() const { return absl::StrFormat(":%d", port_); }

 private:
  pid_t process_ = 0;
  int socket_ = -1;
  uint16_t port_ = 0;
};

template <typename T>
T Value(absl::StatusOr<T> result) {
  if (!result.ok()) absl::FPrintF(stderr, "%s\n", result.status().ToString());
  BERTH_CHECK(result.ok());
  return *std::move(result);
}

Server StartNode(const Credentials& credentials) {
  return Server([&](auto serve) {
    const ClusterNode node =
        Value(ClusterNode::Start({.service = {.devices = "cpu=4x5GiB"},
                                  .address = ":0",
                                  .credentials = credentials}));
    serve(Value(cluster::HostPort::Parse(node.address())).port);
  });
}

double Seconds(absl::FunctionRef<void()> work) {
  const auto start = Clock::now();
  work();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double Median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

struct Contender {
  const char* name;
  // Runs one round, and returns its figure.
  std::function<double()> measure;
};

// Prints each contender's median, and its ratio to the first contender's.
void Compare(const char* unit, const std::vector<Contender>& contenders) {
  std::vector<std::vector<double>> figures(contenders.size());
  std::vector<std::vector<double>> ratios(contenders.size());
  // The first round warms up.
  for (const Contender& contender : contenders) contender.measure();
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      figures[i].push_back(contenders[i].measure());
      ratios[i].push_back(figures[i].back() / figures[0].back());
    }
  }
  for (size_t i = 0; i < contenders.size(); ++i) {
    const auto [least, most] = std::ranges::minmax(ratios[i]);
    absl::PrintF("%-32s %8.2f %-4s  %.2f of bare (%.2f to %.2f)\n",
                 contenders[i].name, Median(figures[i]), unit,
                 Median(ratios[i]), least, most);
  }
}

void CompareLatency(BareCafClient& bare, const Cluster& cluster) {
  const auto median_microseconds = [](int calls,
                                      absl::FunctionRef<void()> call) {
    std::vector<double> times(calls);
    for (double& time : times) time = Seconds(call) * 1e6;
    return Median(std::move(times));
  };
  const auto allocate = [&](size_t bytes, bool keep) {
    std::vector<RemoteRef<char>> kept;
    const int calls = bytes > kMiB ? kLargeCallsInARound : kCallsInARound;
    const double time = median_microseconds(calls, [&] {
      RemoteRef<char> buffer = Value(cluster.Allocate<char>(bytes).Get());
      if (keep) kept.push_back(std::move(buffer));
    });
    // The frees must not run on into the next contender's round.
    kept.clear();
    Value(cluster.Stats().Get());
    return time;
  };
  Compare(
      "us",
      {{"bare CAF round trip",
        [&] {
          return median_microseconds(kCallsInARound, [&] { bare.RoundTrip(); });
        }},
       {"allocate 4 KiB", [&] { return allocate(4 * kKiB, true); }},
       {"allocate and free 4 KiB", [&] { return allocate(4 * kKiB, false); }},
       {"allocate and free 1 MiB", [&] { return allocate(kMiB, false); }},
       {"allocate and free 64 MiB",
        [&] { return allocate(64 * kMiB, false); }}});
}

void CompareRate(BareCafClient& bare, const Cluster& cluster) {
  const HostBuf<char> host(kBulkBytes);
  std::ranges::fill(host, 'b');
  const auto here =
      Value(cluster.Allocate<char>(kBulkBytes, {.devices = {0}}).Get());
  const auto there =
      Value(cluster.Allocate<char>(kBulkBytes, {.devices = {4}}).Get());
  const auto rate = [](absl::FunctionRef<void()> work) {
    return kBulkBytes / Seconds(work) / 1e9;
  };
  const auto copy = [&](const auto& to, const auto& from) {
    return rate([&] { BERTH_CHECK(cluster.Copy(to, from).Get().ok()); });
  };
  Compare("GB/s", {{"bare CAF transfer",
                    [&] { return rate([&] { bare.Send(host); }); }},
                   {"upload", [&] { return copy(here, host); }},
                   {"copy between nodes", [&] { return copy(there, here); }},
                   {"download", [&] { return copy(host, there); }}});
  // Cleared first, or the check would pass even if no copy had moved a byte.
  std::ranges::fill(host, '\0');
  BERTH_CHECK(cluster.Copy(host, there).Get().ok());
  BERTH_CHECK(std::ranges::count(host, 'b') == kBulkBytes);
}

// A field of /proc/PID/status that is a size, such as "VmRSS:".
double StatusMebibytes(pid_t process, std::string_view field) {
  std::ifstream status(absl::StrFormat("/proc/%d/status", process));
  for (std::string word; status >> word && word != field;) {
  }
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes / 1024;
}

// How far a process's resident memory rises above what it is now.
class Growth {
 public:
  explicit Growth(pid_t process) : process_(process) {
    // Resets the peak.
    std::ofstream(absl::StrFormat("/proc/%d/clear_refs", process)) << 5;
    start_ = StatusMebibytes(process, "VmHWM:");
  }

  double mebibytes() const {
    return StatusMebibytes(process_, "VmHWM:") - start_;
  }
  double kept_mebibytes() const {
    return StatusMebibytes(process_, "VmRSS:") - start_;
  }

 private:
  const pid_t process_;
  double start_ = 0;
};

// Each client uploads and downloads a buffer, all at once, and then they leave.
// `node` must not have been used, and is the second node of `observer`.
void MeasureDepartures(const Cluster& observer, const Server& node,
                       const Credentials& credentials) {
  constexpr int kClients = 100;
  const HostBuf<char> source(8 * kMiB);
  const Growth growth(node.process());
  {
    std::vector<Cluster> clients;
    std::vector<Future<void>> copies;
    clients.reserve(kClients);
    for (int i = 0; i < kClients; ++i)
      clients.push_back(
          Value(Cluster::Connect({{node.address()}, credentials})));
    for (const Cluster& client : clients) {
      const auto buffer = Value(client.Allocate<char>(source.size()).Get());
      copies.push_back(client.Copy(buffer, source));
      copies.push_back(client.Copy(HostBuf<char>(source.size()), buffer));
    }
    for (Future<void>& copy : copies) BERTH_CHECK(copy.Get().ok());
  }
  absl::SleepFor(absl::Seconds(3));
  double cached = 0;
  const std::vector<NodeStats> nodes = Value(observer.Stats().Get());
  for (const RemoteDevice& device : nodes[1].devices)
    cached += static_cast<double>(device.memory.reserved_bytes.current) / kMiB;
  absl::PrintF(
      "%d clients grew a node by %.0f MiB; 3 s after they left, it kept %.0f "
      "MiB, of which its devices' cache is %.0f MiB\n",
      kClients, growth.mebibytes(), growth.kept_mebibytes(), cached);
}

// Must run first, while malloc has no memory cached from other copies.
void MeasureHugeUpload(const Cluster& cluster, const Server& node) {
  // Pages that were never written take no memory.
  const HostBuf<char> zeros(kHugeBytes);
  const auto buffer =
      Value(cluster.Allocate<char>(kHugeBytes, {.devices = {0}}).Get());
  // Waits for the zeroing, which commits the cpu device's memory.
  BERTH_CHECK(cluster.Copy(buffer.Slice(0, 1), zeros.Slice(0, 1)).Get().ok());
  const Growth client_growth(getpid());
  const Growth node_growth(node.process());
  Future<void> upload = cluster.Copy(buffer, zeros);
  std::vector<double> times;
  do {
    times.push_back(1e3 * Seconds([&] { Value(cluster.Stats().Get()); }));
  } while (!upload.WaitFor(absl::Milliseconds(10)));
  BERTH_CHECK(upload.Get().ok());
  absl::PrintF(
      "during a 4 GiB upload, the client grew by %.0f MiB and the node by "
      "%.0f MiB;\nStats took %.1f ms at the median and %.1f ms at most\n",
      client_growth.mebibytes(), node_growth.mebibytes(), Median(times),
      std::ranges::max(times));
}

void Main(std::string_view part) {
  const auto wants = [part](std::string_view name) {
    return part.empty() || part == name;
  };
  std::string folder = std::filesystem::temp_directory_path() / "berth-XXXXXX";
  BERTH_CHECK(mkdtemp(folder.data()) != nullptr);
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(folder); };
  const Credentials credentials = Value(MakeCredentials(folder));
  const Server sink([&](auto serve) { ServeBareCaf(credentials, serve); });
  const Server first = StartNode(credentials);
  const Server second = StartNode(credentials);

  double load = 0;
  if (getloadavg(&load, 1) == 1) absl::PrintF("load average %.2f\n", load);
  BareCafClient bare(credentials, sink.port());
  const Cluster cluster = Value(
      Cluster::Connect({{first.address(), second.address()}, credentials}));
  if (wants("memory")) {
    MeasureHugeUpload(cluster, first);
    MeasureDepartures(cluster, second, credentials);
  }
  if (wants("latency")) CompareLatency(bare, cluster);
  if (wants("rate")) CompareRate(bare, cluster);
}

}  // namespace
}  // namespace berth::bench

int main(int argc, char** argv) {
  const std::string_view part = argc == 2 ? argv[1] : "";
  if (argc != 1 && part != "memory" && part != "latency" && part != "rate") {
    std::fputs("usage: berth_cluster_bench [memory|latency|rate]\n", stderr);
    return 2;
  }
  berth::bench::Main(part);
}
