#include "cluster/transport/protocol.h"

#include <caf/binary_deserializer.hpp>
#include <caf/binary_serializer.hpp>
#include <map>
#include <tuple>
#include <type_traits>
#include <utility>

#include "absl/strings/str_format.h"
#include "berth/reason.h"
#include "core/errors.h"

namespace berth::cluster {
namespace {

// The serialized members of each struct, in wire order. A member that is not
// listed arrives with its default value.
auto Fields(ComputeCapability& x) { return std::tie(x.major, x.minor); }
auto Fields(Capabilities& x) {
  return std::tie(x.virtual_memory, x.pinned_virtual_memory, x.batch_copy,
                  x.copy_kernel, x.shareable_memory, x.streams,
                  x.host_addressable, x.graphs, x.uniform_fill, x.pinning,
                  x.read_only_pinning, x.peer_access, x.gpudirect_rdma,
                  x.gpudirect_storage, x.registrable_pooled,
                  x.registrable_shareable, x.registrable_dedicated, x.dtypes);
}
auto Fields(std::pair<DType, Support>& x) {
  return std::tie(x.first, x.second);
}
auto Fields(DeviceProperties& x) {
  return std::tie(x.backend, x.ordinal, x.name, x.uuid, x.pci_address,
                  x.numa_node, x.multiprocessors, x.compute_capability,
                  x.physical_bytes, x.capabilities);
}
auto Fields(DeviceLoad& x) {
  return std::tie(x.free_bytes, x.total_bytes, x.active_streams, x.queue_depth,
                  x.compute_capability, x.bytes_in_flight, x.health, x.taken_at,
                  x.spillable_bytes, x.spilled_bytes, x.launches);
}
auto Fields(SpillStats& x) {
  return std::tie(x.spillable_bytes, x.spilled_bytes, x.host_bytes, x.moves_out,
                  x.moves_in, x.copied_out_bytes, x.copied_in_bytes, x.waits,
                  x.wait_nanoseconds);
}
auto Fields(Gauge& x) {
  return std::tie(x.current, x.peak, x.accumulated, x.freed);
}
auto Fields(MemoryStats& x) {
  return std::tie(x.requested_bytes, x.allocated_bytes, x.reserved_bytes,
                  x.buffers, x.capacity_bytes, x.refusals, x.booked_bytes,
                  x.segments, x.largest_free_range_bytes, x.free_bytes,
                  x.spill);
}
auto Fields(ReportedLoad& x) {
  return std::tie(x.load, x.booked_bytes, x.freed_bytes, x.buffers);
}
auto Fields(Holder& x) {
  return std::tie(x.device, x.client, x.tenant, x.label, x.bytes, x.buffers);
}
auto Fields(Booking& x) { return std::tie(x.device, x.bytes); }
auto Fields(BufferPosition& x) { return std::tie(x.buffer, x.offset); }
auto Fields(wire::Hello& /*x*/) { return std::tie(); }
auto Fields(wire::Allocate& x) {
  return std::tie(x.id, x.sizes, x.spread, x.devices, x.bookings, x.alignment,
                  x.kind, x.min_free_bytes, x.priority, x.tenant, x.label,
                  x.replaces, x.has_waited, x.will_retry, x.was_counted,
                  x.is_refused);
}
auto Fields(wire::Free& x) { return std::tie(x.buffer); }
auto Fields(wire::Write& x) { return std::tie(x.id, x.to, x.priority); }
auto Fields(wire::Read& x) {
  return std::tie(x.id, x.from, x.bytes, x.priority);
}
auto Fields(wire::Move& x) {
  return std::tie(x.id, x.to, x.from, x.bytes, x.priority);
}
auto Fields(wire::GetStats& x) { return std::tie(x.id); }
auto Fields(wire::Welcome& x) { return std::tie(x.devices, x.readings); }
auto Fields(wire::LoadReport& x) { return std::tie(x.readings); }
auto Fields(wire::Granted& x) {
  return std::tie(x.id, x.status, x.devices, x.is_counted);
}
auto Fields(wire::Done& x) { return std::tie(x.id, x.status); }
auto Fields(wire::StatsReply& x) {
  return std::tie(x.id, x.status, x.clients, x.loads, x.memory, x.holders);
}
auto Fields(wire::Drain& x) {
  return std::tie(x.id, x.device, x.timeout_nanoseconds);
}
auto Fields(wire::Resume& x) { return std::tie(x.id, x.device); }
auto Fields(wire::DrainReply& x) { return std::tie(x.id, x.status); }

template <size_t... kIndices>
Header BlankHeader(size_t index, std::index_sequence<kIndices...> /*all*/) {
  Header header;
  ((index == kIndices ? void(header.emplace<kIndices>()) : void()), ...);
  return header;
}

// Serializes or deserializes a value, depending on `Archive`. The same code
// does both, so the two cannot disagree. Each Apply returns false on failure.
template <typename Archive>
class Serializer {
 public:
  explicit Serializer(Archive& archive) : archive_(archive) {}

  bool Apply(Header& header) {
    constexpr size_t kKinds = std::variant_size_v<Header>;
    auto kind = static_cast<uint8_t>(header.index());
    if (!Apply(kind) || kind >= kKinds) return false;
    if (kReads) header = BlankHeader(kind, std::make_index_sequence<kKinds>());
    return std::visit([this](auto& one) { return this->Apply(one); }, header);
  }

 private:
  static constexpr bool kReads = Archive::writes_state;

  template <typename T>
  bool Apply(T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      return !archive_.apply(value);
    } else {
      return std::apply([&](auto&... field) { return (Apply(field) && ...); },
                        Fields(value));
    }
  }

  bool Apply(std::string& text) { return !archive_.apply(text); }

  // Grows `list` element by element, so a bogus length cannot exhaust memory.
  template <typename T>
  bool Apply(std::vector<T>& list) {
    auto size = static_cast<uint32_t>(list.size());
    if (!Apply(size)) return false;
    for (uint32_t i = 0; i < size; ++i) {
      if (!Apply(kReads ? list.emplace_back() : list[i])) return false;
    }
    return true;
  }

  template <typename Key, typename Value>
  bool Apply(std::map<Key, Value>& map) {
    std::vector<std::pair<Key, Value>> entries(map.begin(), map.end());
    if (!Apply(entries)) return false;
    if (kReads) map.insert(entries.begin(), entries.end());
    return true;
  }

  bool Apply(absl::Time& time) {
    int64_t nanoseconds = absl::ToUnixNanos(time);
    if (!Apply(nanoseconds)) return false;
    if (kReads) time = absl::FromUnixNanos(nanoseconds);
    return true;
  }

  bool Apply(absl::Status& status) {
    auto code = static_cast<uint8_t>(status.code());
    std::string text(status.message());
    Reason reason = ReasonOf(status);
    if (!Apply(code) || !Apply(text) || !Apply(reason)) return false;
    if (kReads) {
      status = internal::WithReason({static_cast<absl::StatusCode>(code), text},
                                    reason);
    }
    return true;
  }

  Archive& archive_;
};

}  // namespace

std::string Encode(Header header) {
  std::vector<char> bytes;
  caf::binary_serializer archive(nullptr, bytes);
  Serializer<caf::serializer>(archive).Apply(header);
  return {bytes.begin(), bytes.end()};
}

absl::StatusOr<Header> Decode(const std::string& bytes) {
  caf::binary_deserializer archive(nullptr, bytes.data(), bytes.size());
  Header header;
  if (Serializer<caf::deserializer>(archive).Apply(header) &&
      archive.remaining() == 0) {
    return header;
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "a header of %d bytes is no message of the protocol", bytes.size()));
}

}  // namespace berth::cluster
