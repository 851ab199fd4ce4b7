// Turns the addresses in one operation into memory that the CPU can touch, at
// the moment when the operation runs.

#ifndef BERTH_TESTS_FAKE_CUDA_MEMORY_ACCESSOR_H_
#define BERTH_TESTS_FAKE_CUDA_MEMORY_ACCESSOR_H_

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "fake_cuda/address_space.h"

namespace fake_cuda::internal {

// What accesses the memory. Each engine can reach different kinds of memory.
enum class Engine { kCopy, kBatch, kKernel };
enum class AccessMode { kRead, kWrite };

struct GpuAddress {
  uint64_t address;
  // The GPU whose access rights are checked.
  int gpu;
  // Whether this is pageable host memory, which needs no translation.
  bool pageable = false;
};

// The part of a range in one region. `region` is null for pageable memory.
struct Span {
  uint64_t shadow;
  uint64_t bytes;
  std::shared_ptr<MemoryRegion> region;
};

// Translates a range to the host addresses that hold its bytes, or nullopt if a
// byte is inaccessible. Translation preserves the offset within kPageBytes.
std::optional<std::vector<Span>> Translate(const State& state, Engine engine,
                                           const GpuAddress& start,
                                           uint64_t bytes, AccessMode access);

// Keeps the regions that an operation touches alive while it runs without the
// lock. Every member needs the lock, the destructor too.
class MemoryAccessor {
 public:
  // One memmove, between translated (shadow) addresses.
  struct Move {
    uint64_t to;
    uint64_t from;
    uint64_t bytes;
  };

  MemoryAccessor(State& state, int gpu, Engine engine)
      : state_(state), gpu_(gpu), engine_(engine) {}
  MemoryAccessor(const MemoryAccessor&) = delete;
  MemoryAccessor& operator=(const MemoryAccessor&) = delete;
  ~MemoryAccessor();

  // As Translate, and keeps the regions alive until this object is destroyed.
  std::optional<std::vector<Span>> Use(const GpuAddress& start, uint64_t bytes,
                                       AccessMode access);
  // Appends the moves that make up a copy, or gives ILLEGAL_ADDRESS.
  CUresult Plan(const GpuAddress& to, const GpuAddress& from, uint64_t bytes,
                std::vector<Move>& moves);
  // ILLEGAL_ADDRESS if a region in use has since been freed or unmapped.
  CUresult Outcome() const;

 private:
  bool IsOverPeerLink(const Span& span) const;
  bool IsDropped(const Span& to, const Span& from) const;

  State& state_;
  int gpu_;
  Engine engine_;
  std::set<std::shared_ptr<MemoryRegion>> regions_;
};

}  // namespace fake_cuda::internal

#endif  // BERTH_TESTS_FAKE_CUDA_MEMORY_ACCESSOR_H_
