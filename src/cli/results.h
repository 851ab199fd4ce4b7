// The commands' results, before they are formatted as text or JSON.

#ifndef BERTH_CLI_RESULTS_H_
#define BERTH_CLI_RESULTS_H_

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "berth/properties.h"
#include "berth/registry.h"
#include "berth/stats.h"
#include "berth/tensor_map.h"
#include "cli/bench_transfers.h"
#include "workload/replay.h"
#include "workload/report/results.h"
#include "workload/traces/trace.h"

namespace berth::cli {

struct DevicesResult {
  struct Entry {
    DeviceProperties properties;
    DeviceLoad load;
    // The node's address. Empty for a device of this process.
    std::string node = {};
  };

  std::string policy = {};
  std::string fallback_reason = {};
  std::vector<Entry> devices = {};
  std::vector<Accelerator> backends = {};
};

struct LoadResult {
  struct Entry {
    std::string name;
    Tensor tensor;
    // In hexadecimal. Empty without --checksums.
    std::string sha256 = {};
  };
  struct DeviceTotal {
    DeviceProperties properties;
    uint64_t tensors = 0;
    uint64_t bytes = 0;
  };

  std::string path = {};
  // Of the tensors alone, without the padding between them.
  uint64_t bytes = 0;
  // To open the checkpoint and load it.
  double seconds = 0;
  std::vector<Entry> tensors = {};
  std::vector<DeviceTotal> devices = {};
};

struct ReplayResult {
  std::string name = {};
  std::string policy = {};
  workload::Trace trace = {};
  workload::ReplayReport report = {};
};

using workload::ClusterReport;
using workload::SimulateReport;

struct BenchReport {
  struct Entry {
    DeviceProperties properties;
    std::vector<TransferResult> transfers;
  };

  uint64_t repeats = 0;
  uint64_t bytes_verified = 0;
  std::vector<Entry> devices = {};
};

struct ServeResult {
  std::string address = {};
  int devices = 0;
  // The address of /metrics and /healthz. Empty if they are off.
  std::string metrics = {};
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
    {"streams", &Capabilities::streams},
    {"host_addressable", &Capabilities::host_addressable},
    {"graphs", &Capabilities::graphs},
    {"uniform_fill", &Capabilities::uniform_fill},
    {"pinning", &Capabilities::pinning},
    {"read_only_pinning", &Capabilities::read_only_pinning},
    {"peer_access", &Capabilities::peer_access},
    {"gpudirect_rdma", &Capabilities::gpudirect_rdma},
    {"gpudirect_storage", &Capabilities::gpudirect_storage},
    {"registrable_pooled", &Capabilities::registrable_pooled},
    {"registrable_shareable", &Capabilities::registrable_shareable},
    {"registrable_dedicated", &Capabilities::registrable_dedicated},
    {"coherent_host_memory", &Capabilities::coherent_host_memory},
});

// In the order of DType.
inline constexpr auto kDTypeNames = std::to_array<const char*>(
    {"bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32",
     "uint64", "float16", "bfloat16", "float32", "float64", "complex64",
     "complex128"});

constexpr const char* SupportName(Support support) {
  if (support == Support::kNone) return "none";
  return support == Support::kNative ? "native" : "emulated";
}

constexpr const char* HealthName(Health health) {
  switch (health) {
    case Health::kHealthy:
      return "healthy";
    case Health::kFailed:
      return "failed";
    case Health::kDraining:
      return "draining";
    case Health::kStalled:
      return "stalled";
  }
  return "unknown";
}

}  // namespace berth::cli

#endif  // BERTH_CLI_RESULTS_H_
