// The messages between a client and a node. Device numbers are the node's own.

#ifndef BERTH_CLUSTER_TRANSPORT_PROTOCOL_H_
#define BERTH_CLUSTER_TRANSPORT_PROTOCOL_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/cluster/holder.h"
#include "berth/options.h"
#include "berth/placement.h"
#include "berth/properties.h"
#include "berth/stats.h"

namespace berth::cluster {

// Raise the version with any change to this file or to the encoding.
inline constexpr uint32_t kProtocolVersion = 5;

// The most data in one message, which bounds how long it delays later messages.
inline constexpr uint64_t kPieceBytes = uint64_t{1} << 20;
inline constexpr size_t kLargestGroup = 4096;
// The shortest interval between a node's periodic load reports.
inline constexpr std::chrono::milliseconds kReportPeriod(20);

// Identifies a request or a buffer. Each client picks its own ids, and never
// reuses one. Ids are per session, so no client can name another's buffer.
using Id = uint64_t;

// One device's load, as reported to one client.
struct ReportedLoad {
  DeviceLoad load = {};
  // Running totals of the bytes that this client has requested (see Booking)
  // and freed on the device, as far as `load` already includes them.
  uint64_t booked_bytes = 0;
  uint64_t freed_bytes = 0;
  // How many buffers this client has on the device.
  uint64_t buffers = 0;
};

// Bytes that a client subtracts from its estimate of a device's free memory,
// from sending a request until a load report includes the request.
struct Booking {
  int32_t device = 0;
  uint64_t bytes = 0;
};

struct BufferPosition {
  Id buffer = 0;
  uint64_t offset = 0;
};

namespace wire {

// Messages from a client to a node.

// Opens a session, in place of any that this client had. Answered by Welcome.
struct Hello {};

// Answered by Granted. The buffers are numbered from `id` on.
struct Allocate {
  Id id = 0;
  std::vector<uint64_t> sizes = {};
  Spread spread = Spread::kOneDevice;
  // The devices that the buffers may be placed on.
  std::vector<int32_t> devices = {};
  std::vector<Booking> bookings = {};
  // As in AllocateOptions.
  uint64_t alignment = 256;
  AllocationKind kind = AllocationKind::kPooled;
  uint64_t min_free_bytes = 0;
  int32_t priority = 0;
  std::string tenant = {};
  std::string label = {};
  // For a migration from another device of this node, the old buffer, or 0.
  Id replaces = 0;
  // For the tenant's metrics: whether the request has waited for memory in the
  // client, whether it will if it is refused, and whether this node has counted
  // it already, when it was asked for another device.
  bool has_waited = false;
  bool will_retry = false;
  bool was_counted = false;
  // The client has refused the request, to keep room for an earlier one. The
  // node only counts it, and answers with the holders of the first of
  // `devices`.
  bool is_refused = false;
};

struct Free {
  Id buffer = 0;
};

// Write, Read and Move are answered by Done. A Write carries Message::data.
struct Write {
  Id id = 0;
  BufferPosition to = {};
  Priority priority = Priority::kNormal;
};
struct Read {
  Id id = 0;
  BufferPosition from = {};
  uint64_t bytes = 0;
  Priority priority = Priority::kNormal;
};
struct Move {
  Id id = 0;
  BufferPosition to = {};
  BufferPosition from = {};
  uint64_t bytes = 0;
  Priority priority = Priority::kNormal;
};

// Answered by StatsReply.
struct GetStats {
  Id id = 0;
};

// For operators only. A `device` of kAllDevices means the whole node. Both are
// answered by DrainReply, and Drain only once the devices are empty.
inline constexpr int32_t kAllDevices = -1;
struct Drain {
  Id id = 0;
  int32_t device = kAllDevices;
  // The largest value means no limit.
  int64_t timeout_nanoseconds = 0;
};
struct Resume {
  Id id = 0;
  int32_t device = kAllDevices;
};

// Messages from a node. Lists of readings and statistics are indexed by device.

struct Welcome {
  std::vector<DeviceProperties> devices = {};
  std::vector<ReportedLoad> readings = {};
};

// Sent periodically, and soon after the loads change.
struct LoadReport {
  std::vector<ReportedLoad> readings = {};
};

struct Granted {
  Id id = 0;
  absl::Status status = {};
  // The device of each buffer.
  std::vector<int32_t> devices = {};
  // Whether the node has now counted the request as one of the tenant's
  // refusals.
  bool is_counted = false;
};

// The reply to a Write, Read or Move. A Read's bytes are in Message::data.
struct Done {
  Id id = 0;
  absl::Status status = {};
};

struct StatsReply {
  Id id = 0;
  absl::Status status = {};
  uint64_t clients = 0;
  std::vector<DeviceLoad> loads = {};
  std::vector<MemoryStats> memory = {};
  std::vector<Holder> holders = {};
};

struct DrainReply {
  Id id = 0;
  absl::Status status = {};
};

}  // namespace wire

using Header =
    std::variant<wire::Hello, wire::Allocate, wire::Free, wire::Write,
                 wire::Read, wire::Move, wire::GetStats, wire::Welcome,
                 wire::LoadReport, wire::Granted, wire::Done, wire::StatsReply,
                 wire::Drain, wire::Resume, wire::DrainReply>;

struct Message {
  Header header = {};
  // The payload. It is outside the header, so that encoding does not copy it.
  std::string data = {};
};

std::string Encode(Header header);
// InvalidArgument unless `bytes` is exactly one header. The values in it are
// not checked.
absl::StatusOr<Header> Decode(const std::string& bytes);

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_PROTOCOL_H_
