// What the commands find out, ready to be shown in any form.

#ifndef BERTH_CLI_RESULTS_H_
#define BERTH_CLI_RESULTS_H_

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "berth/properties.h"
#include "berth/simulate.h"
#include "berth/stats.h"
#include "workload/replay.h"
#include "workload/simulator.h"
#include "workload/trace.h"

namespace berth::cli {

struct DevicesResult {
  struct Entry {
    DeviceProperties properties;
    DeviceLoad load;
  };

  std::string policy = {};
  std::string fallback_reason = {};
  std::vector<Entry> devices = {};
};

struct ReplayResult {
  std::string name = {};
  std::string policy = {};
  workload::Trace trace = {};
  workload::ReplayReport report = {};
};

struct SimulateReport {
  struct Run {
    std::string policy;
    workload::Simulation simulation;
  };

  std::string name = {};
  SimulateOptions options = {};
  uint64_t seed = 0;
  workload::Trace trace = {};
  // At least one.
  std::vector<Run> runs = {};
};

struct NamedCapability {
  const char* name;
  bool Capabilities::*member;
};

inline constexpr auto kCapabilities = std::to_array<NamedCapability>({
    {"virtual_memory", &Capabilities::virtual_memory},
    {"pinned_virtual_memory", &Capabilities::pinned_virtual_memory},
    {"batch_copy", &Capabilities::batch_copy},
    {"copy_kernel", &Capabilities::copy_kernel},
    {"shareable_memory", &Capabilities::shareable_memory},
    {"cuda_streams", &Capabilities::cuda_streams},
    {"host_addressable", &Capabilities::host_addressable},
});

constexpr const char* HealthName(Health health) {
  switch (health) {
    case Health::kHealthy:
      return "healthy";
    case Health::kFailed:
      return "failed";
    case Health::kDraining:
      return "draining";
  }
  return "unknown";
}

}  // namespace berth::cli

#endif  // BERTH_CLI_RESULTS_H_
