#include "reliability/client_pool.h"

#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reliability/actions.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

bool IsEmpty(const absl::StatusOr<MemoryStats>& stats) {
  return stats.ok() && stats->buffers.current == 0 &&
         stats->allocated_bytes.current == 0 && stats->booked_bytes == 0;
}

}  // namespace

Options TightLimitOptions(std::string devices) {
  return {.devices = std::move(devices),
          .max_pinned_bytes = 16 * kMiB,
          .max_queued_requests = 32,
          .max_waiting_requests = 8,
          .staging_threads = 2,
          .tenant_quotas = {{"groups", 256 * kKiB}},
          .on_pressure = [](const Pressure& /*pressure*/) {}};
}

ClientPool::ClientPool(const Service& service, int clients, uint64_t seed) {
  for (const Code code : {Code::kOk, Code::kCancelled, Code::kDeadlineExceeded,
                          Code::kResourceExhausted, Code::kUnavailable}) {
    Allow(code);
  }
  for (int i = 0; i < clients; ++i) {
    threads_.emplace_back([this, &service, own_seed = seed * clients + i](
                              const std::stop_token& stop) {
      RunClient(stop, service, own_seed);
    });
  }
}

void ClientPool::Allow(Code code) {
  counters_.at(static_cast<size_t>(code))
      .allowed.store(true, std::memory_order_relaxed);
}

// A client aborts if a reply is overdue, so a lost reply cannot hang this loop.
void ClientPool::AwaitActions(uint64_t count) const {
  for (const uint64_t goal = actions() + count; actions() < goal;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void ClientPool::Stop() {
  for (std::jthread& thread : threads_) thread.request_stop();
  threads_.clear();
}

uint64_t ClientPool::replies(Code code) const {
  return counters_.at(static_cast<size_t>(code))
      .replies.load(std::memory_order_relaxed);
}

std::string ClientPool::DescribeReplies() const {
  std::string text;
  for (size_t i = 0; i < kCodes; ++i) {
    const auto code = static_cast<Code>(i);
    if (replies(code) == 0) continue;
    absl::StrAppend(&text, text.empty() ? "" : ", ",
                    absl::StatusCodeToString(code), " ", replies(code));
  }
  return text;
}

void ClientPool::RunClient(const std::stop_token& stop, const Service& service,
                           uint64_t seed) {
  // Each client reports only its first failure, which later ones would bury.
  bool reported_failure = false;
  const auto observer = [&](std::string_view action,
                            const absl::Status& status) {
    CodeCounter& counter = counters_.at(static_cast<size_t>(status.code()));
    counter.replies.fetch_add(1, std::memory_order_relaxed);
    const bool explained = counter.allowed.load(std::memory_order_relaxed) &&
                           (status.code() != Code::kUnavailable ||
                            ReasonOf(status) != Reason::kNone);
    if (!explained && !std::exchange(reported_failure, true))
      ADD_FAILURE() << "seed " << seed << ", " << action << ": " << status;
  };
  CheckingClient client(service, seed, observer);
  while (!stop.stop_requested()) {
    const std::span<const Action> actions =
        client.Below(2) == 0 ? WorkActions() : ControlActions();
    client.Run(actions[client.Below(actions.size())]);
    actions_.fetch_add(1, std::memory_order_relaxed);
  }
}

void ExpectSettles(const Service& service) {
  for (int i = 0; i < service.device_count(); ++i) {
    const Device device = service.device(i);
    EXPECT_TRUE(Eventually([&] {
      const DeviceLoad load = device.Health().load;
      return load.queue_depth == 0 && load.bytes_in_flight == 0 &&
             IsEmpty(device.MemoryStats().Get());
    })) << "device "
        << i;
  }
  EXPECT_TRUE(
      Eventually([&] { return IsEmpty(service.HostMemoryStats().Get()); }));
}

}  // namespace berth::test
