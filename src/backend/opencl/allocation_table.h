#ifndef BERTH_BACKEND_OPENCL_ALLOCATION_TABLE_H_
#define BERTH_BACKEND_OPENCL_ALLOCATION_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "core/extent.h"

namespace berth::internal::opencl {

// The USM or SVM allocations that Berth holds in one context. OpenCL cannot say
// which SVM allocation an address is in. Thread-safe.
class AllocationTable {
 public:
  struct Allocation {
    Extent extent;
    // The device that it was made for, or -1 for host memory.
    int ordinal = -1;
  };

  void Add(Allocation allocation);
  void Remove(const void* start);
  std::optional<Allocation> Find(const void* pointer) const;

  // The start of each allocation that `pieces` read or write. Returns nullopt
  // if a piece is in memory that the table lacks.
  std::optional<std::vector<void*>> AllocationsOf(
      std::span<const Piece> pieces) const;

 private:
  const Allocation* FindLocked(uintptr_t address) const;

  mutable std::mutex mutex_;
  std::map<uintptr_t, Allocation> by_start_;
};

}  // namespace berth::internal::opencl

#endif  // BERTH_BACKEND_OPENCL_ALLOCATION_TABLE_H_
