#include "workload/replay.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/status_macros.h"
#include "workload/schedule.h"

namespace berth::workload {
namespace {

class Replayer {
 public:
  Replayer(const Service& service, const Trace& trace, Verifier verifier)
      : service_(service), trace_(trace), verifier_(std::move(verifier)) {
    report_.devices.resize(service.device_count());
  }

  absl::Status Apply(const Event& event) {
    return event.kind == Event::Kind::kArrival ? Arrive(event.request)
                                               : Depart(event.request);
  }

  absl::StatusOr<ReplayReport> Finish() && {
    BERTH_ASSIGN_OR_RETURN(report_.verification, verifier_.Finish());
    for (int i = 0; i < service_.device_count(); ++i) {
      const Device device = service_.device(i);
      DeviceReport& report = report_.devices[i];
      report.properties = device.properties();
      BERTH_ASSIGN_OR_RETURN(report.memory, device.MemoryStats().Get());
    }
    return std::move(report_);
  }

 private:
  absl::Status Arrive(size_t request) {
    // One allocation at a time, so that each meets the state the trace gives
    // it.
    absl::StatusOr<DeviceRef<std::byte>> buffer =
        service_.Allocate<std::byte>(trace_.requests[request].bytes).Get();
    if (absl::IsResourceExhausted(buffer.status())) {
      ++report_.rejected;
      return absl::OkStatus();
    }
    BERTH_RETURN_IF_ERROR(buffer.status());

    ++report_.placed;
    ++report_.devices.at(buffer->device()).placed;
    live_bytes_ += buffer->size();
    report_.peak_live_bytes = std::max(report_.peak_live_bytes, live_bytes_);
    live_.emplace(request, *buffer);
    return verifier_.Write(request, *buffer);
  }

  // The download may outlast the handle. An allocation that needs the memory
  // waits for it, and is not rejected.
  absl::Status Depart(size_t request) {
    const auto entry = live_.extract(request);
    if (entry.empty()) return absl::OkStatus();  // It was rejected.
    live_bytes_ -= entry.mapped().size();
    return verifier_.Check(request, entry.mapped());
  }

  const Service& service_;
  const Trace& trace_;
  Verifier verifier_;
  absl::flat_hash_map<size_t, DeviceRef<std::byte>> live_;
  uint64_t live_bytes_ = 0;
  ReplayReport report_;
};

}  // namespace

absl::StatusOr<ReplayReport> Replay(const Service& service, const Trace& trace,
                                    const ReplayOptions& options) {
  const std::vector<Event> events = Schedule(trace);
  BERTH_ASSIGN_OR_RETURN(Verifier verifier,
                         Verifier::Create(service, options.payload_bytes));
  Replayer replayer(service, trace, std::move(verifier));

  const auto start = std::chrono::steady_clock::now();
  for (size_t i = 0; i < events.size(); ++i) {
    BERTH_RETURN_IF_ERROR(replayer.Apply(events[i]));
    if (options.on_progress) options.on_progress(i + 1, events.size());
  }
  BERTH_ASSIGN_OR_RETURN(ReplayReport report, std::move(replayer).Finish());
  report.elapsed = absl::FromChrono(std::chrono::steady_clock::now() - start);
  return report;
}

}  // namespace berth::workload
