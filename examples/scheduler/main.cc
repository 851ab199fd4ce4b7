// Runs jobs on all the GPUs, an actor for each job. A job asks for memory, and
// so gets its GPU; where all are full, it waits its turn without a thread.
//
// Usage: scheduler [DEVICES]

#include <berth/caf.h>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scoped_actor.hpp>
#include <cstdint>
#include <iostream>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "collatz.h"

// What a job tells the scheduler when it ends.
struct JobResult {
  uint32_t first = 0;
  berth::HostBuf<uint32_t> steps;
  absl::StatusOr<int> device;
};
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(JobResult)

namespace {

namespace gateway = berth::gateway;

constexpr uint32_t kJobs = 24;
constexpr uint32_t kJobNumbers = 1 << 14;
// Each job allocates more than it needs, so that small devices fill up.
constexpr size_t kJobBytes = 1 << 20;

// What the jobs share.
struct JobContext {
  std::shared_ptr<const berth::Service> service;
  berth::Gateway gateway;
  caf::actor scheduler;
};

// Allocates, uploads, computes and downloads.
class CollatzJob final : public caf::event_based_actor {
 public:
  CollatzJob(caf::actor_config& config, JobContext shared, uint32_t first)
      : event_based_actor(config), shared_(std::move(shared)), first_(first) {}

  caf::behavior make_behavior() override {
    std::iota(numbers_.begin(), numbers_.end(), first_);
    Ask(gateway::Allocate(kJobBytes, {.wait = absl::Minutes(1)}),
        &CollatzJob::Upload);
    return {};
  }

 private:
  template <typename Request, typename Reply>
  void Ask(Request message, void (CollatzJob::*next)(const Reply&)) {
    request(shared_.gateway, caf::infinite, std::move(message))
        .then([this, next](const Reply& reply) { (this->*next)(reply); });
  }

  void Upload(const gateway::Allocated& memory) {
    if (!memory.result.ok()) return Finish(memory.result.status());
    buffer_ = memory.result->As<uint32_t>().Slice(0, numbers_.size());
    Ask(gateway::Copy(buffer_, numbers_), &CollatzJob::Compute);
  }

  void Compute(const gateway::Copied& upload) {
    if (!upload.result.ok()) return Finish(upload.result);
    const berth::Device device = shared_.service->device(buffer_.device());
    const std::span data(buffer_.data(), buffer_.size());
    berth::CopyOptions options;
    if (device.properties().capabilities.host_addressable) {
      for (uint32_t& number : data) number = CollatzSteps(number);
    } else {
      const auto stream =
          device.properties().backend == "opencl"
              ? LaunchCollatzOnOpenCl(device, data)
              : LaunchCollatz(device.properties().ordinal, data);
      if (!stream.ok()) return Finish(stream.status());
      options.after = *stream;
    }
    Ask(gateway::Copy(numbers_, buffer_, options), &CollatzJob::Downloaded);
  }

  void Downloaded(const gateway::Copied& download) { Finish(download.result); }

  void Finish(const absl::Status& status) {
    JobResult result{first_, numbers_, buffer_.device()};
    if (!status.ok()) result.device = status;
    buffer_ = {};  // The next job may have it.
    send(shared_.scheduler, std::move(result));
  }

  const JobContext shared_;
  const uint32_t first_;
  berth::HostBuf<uint32_t> numbers_{kJobNumbers};
  berth::DeviceRef<uint32_t> buffer_;
};

absl::Status Check(const JobResult& result) {
  if (!result.device.ok()) return result.device.status();
  uint32_t number = result.first;
  for (const uint32_t steps : result.steps) {
    if (steps == CollatzSteps(number++)) continue;
    return absl::DataLossError("a job's result is wrong");
  }
  return absl::OkStatus();
}

absl::Status Schedule(caf::actor_system& system,
                      const std::shared_ptr<const berth::Service>& service) {
  const auto handle = berth::SpawnGateway(system, service);
  if (!handle.ok()) return handle.status();
  const caf::scoped_actor self(system);
  const JobContext shared{service, *handle, caf::actor_cast<caf::actor>(self)};
  for (uint32_t job = 0; job < kJobs; ++job) {
    system.spawn<CollatzJob>(shared, 1 + job * kJobNumbers);
  }

  absl::Status status;
  std::vector<int> jobs_done(service->device_count());
  for (uint32_t job = 0; job < kJobs; ++job) {
    self->receive([&](const JobResult& result) {
      status.Update(Check(result));
      if (result.device.ok()) ++jobs_done[*result.device];
    });
  }
  for (size_t i = 0; i < jobs_done.size(); ++i) {
    std::cout << "device " << i << " ran " << jobs_done[i] << " jobs\n";
  }
  return status;
}

absl::Status Run(const char* devices) {
  caf::actor_system_config config;
  caf::actor_system system(config);
  auto started = berth::StartService(system, {.devices = devices});
  if (!started.ok()) return started.status();
  const auto service = std::make_shared<berth::Service>(*std::move(started));
  absl::Status status = Schedule(system, service);
  service->Shutdown();
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = Run(argc > 1 ? argv[1] : "auto");
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
