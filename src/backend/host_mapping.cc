#include "backend/host_mapping.h"

#include <hwloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "absl/strings/str_format.h"
#include "core/host_limits.h"
#include "core/size.h"

namespace berth::internal {
namespace {

// The hwloc topology, or null. Never freed, as it may be used during exit.
hwloc_topology_t Topology() {
  static hwloc_topology* const topology = []() -> hwloc_topology_t {
    hwloc_topology_t loaded = nullptr;
    if (hwloc_topology_init(&loaded) != 0) return nullptr;
    hwloc_topology_set_all_types_filter(loaded, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_flags(loaded, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    if (hwloc_topology_load(loaded) == 0) return loaded;
    hwloc_topology_destroy(loaded);
    return nullptr;
  }();
  return topology;
}

}  // namespace

void Unmapper::operator()(std::byte* data) const { munmap(data, bytes); }

absl::StatusOr<HostMapping> MapAnonymous(uint64_t bytes, uint64_t alignment,
                                         int protection) {
  // Mappings with no gap between them count as one against vm.max_map_count.
  const uint64_t slack = alignment > HostPageBytes() ? alignment : 0;
  void* mapped = mmap(nullptr, bytes + slack, protection,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) {
    const int error = errno;
    if (const auto limit = ReadAddressLimit();
        limit && limit->left_bytes < bytes + slack) {
      return absl::ResourceExhaustedError(
          absl::StrFormat("cannot map %d bytes: %s", bytes, limit->ToString()));
    }
    return absl::ResourceExhaustedError(
        absl::StrFormat("cannot map %d bytes of host memory: %s", bytes,
                        std::generic_category().message(error)));
  }
  const auto start = reinterpret_cast<uintptr_t>(mapped);
  const uint64_t head = RoundUp(start, alignment) - start;
  std::byte* data = static_cast<std::byte*>(mapped) + head;
  if (head != 0) munmap(mapped, head);
  if (slack != 0) munmap(data + bytes, slack - head);
  return HostMapping(data, Unmapper{bytes});
}

void DropPages(std::byte* data, uint64_t bytes) {
  // madvise fails on pages that are locked by mlock.
  if (madvise(data, bytes, MADV_DONTNEED) != 0)
    std::fill_n(data, bytes, std::byte{0});
}

bool PreferNumaNode(std::byte* data, uint64_t bytes, int node) {
  if (node < 0 || Topology() == nullptr) return false;
  const hwloc_obj* object = hwloc_get_numanode_obj_by_os_index(
      Topology(), static_cast<unsigned>(node));
  return object != nullptr &&
         hwloc_set_area_membind(Topology(), data, bytes, object->nodeset,
                                HWLOC_MEMBIND_BIND,
                                HWLOC_MEMBIND_BYNODESET) == 0;
}

}  // namespace berth::internal
