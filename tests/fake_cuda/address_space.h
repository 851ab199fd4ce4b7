// The memory behind the fake GPUs, and the address ranges that map to it.

#ifndef BERTH_TESTS_FAKE_CUDA_ADDRESS_SPACE_H_
#define BERTH_TESTS_FAKE_CUDA_ADDRESS_SPACE_H_

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

namespace fake_cuda::internal {

struct State;

// Stands for the host where a GPU's number is expected.
inline constexpr int kHost = -1;
inline constexpr uint64_t kPageBytes = 4096;

inline uint64_t AddressOf(const void* pointer) {
  return reinterpret_cast<uint64_t>(pointer);
}
inline std::byte* PointerTo(uint64_t address) {
  return reinterpret_cast<std::byte*>(address);
}

// Owns mapped memory, which is committed only when touched. The factories
// return null if the system refuses.
class Mmap {
 public:
  // Reserves PROT_NONE addresses, so that CPU access faults.
  static std::unique_ptr<Mmap> Reserve(uint64_t bytes, uint64_t alignment);
  // Allocates read-write memory. Only `shared` memory can be mapped twice.
  static std::unique_ptr<Mmap> Allocate(uint64_t bytes, bool shared);

  Mmap(uint64_t address, uint64_t bytes) : address_(address), bytes_(bytes) {}
  Mmap(const Mmap&) = delete;
  Mmap& operator=(const Mmap&) = delete;
  ~Mmap();

  uint64_t address() const { return address_; }
  uint64_t bytes() const { return bytes_; }

 private:
  uint64_t address_;
  uint64_t bytes_;
};

// Physical memory, charged to a GPU or the host for as long as it lives.
class Pages {
 public:
  // Returns null if the GPU is out of memory. `gpu` may be kHost.
  static std::shared_ptr<Pages> Create(State& state, int gpu, uint64_t bytes,
                                       int numa_node = -1);
  // Wraps existing memory, such as an import, without checking for free space.
  static std::shared_ptr<Pages> Adopt(State& state, int gpu,
                                      std::unique_ptr<Mmap> memory,
                                      int numa_node);

  Pages(std::unique_ptr<Mmap> memory, uint64_t& account, int gpu,
        int numa_node);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  // The host address where the fake keeps the bytes (the "shadow" address).
  uint64_t shadow() const { return memory_->address(); }
  uint64_t bytes() const { return memory_->bytes(); }
  int gpu() const { return gpu_; }
  int numa_node() const { return numa_node_; }
  // The memfd behind exported pages, or -1. The destructor closes it.
  int file() const { return file_; }
  void set_file(int file) { file_ = file; }

 private:
  std::unique_ptr<Mmap> memory_;
  uint64_t& account_;
  int gpu_;
  int numa_node_;
  int file_ = -1;
};

// What a handle from cuMemCreate or an import stands for.
struct Allocation {
  CUmemGenericAllocationHandle handle;
  std::shared_ptr<Pages> pages;
  bool exportable;
  // The number of cuMemRelease calls due. At 0, only mappings keep this alive.
  int references = 1;
  bool rdma_capable = false;
  bool imported = false;
};

// One allocation, registration or mapping. Regions never overlap.
struct MemoryRegion {
  enum class Kind {
    kDeviceAllocation,
    kHostAllocation,
    kRegistration,
    kMapping
  };

  uint64_t end() const { return address + bytes; }
  // The GPU that the bytes are on, or kHost.
  int location() const { return pages == nullptr ? kHost : pages->gpu(); }
  // The access that cuMemSetAccess gave a GPU, or kHost, to this mapping.
  CUmemAccess_flags GrantTo(int gpu) const;

  Kind kind;
  uint64_t address;
  uint64_t bytes;
  // The GPU whose context's destruction frees this region. Unset for mappings.
  std::optional<int> context = std::nullopt;
  // Null for a registration.
  std::shared_ptr<Pages> pages = nullptr;
  // For a mapping, the allocation passed to cuMemMap.
  std::shared_ptr<Allocation> allocation = nullptr;
  // Reserves a device allocation's addresses, so that mmap cannot reuse them.
  std::unique_ptr<Mmap> addresses = nullptr;
  unsigned int register_flags = 0;
  std::map<int, CUmemAccess_flags> grants = {};
  bool free_is_queued = false;
  // The number of running operations that use the bytes.
  int users = 0;
  bool removed = false;
};

uint64_t FreeBytes(const State& state, int gpu);

CUmemGenericAllocationHandle AddAllocation(State& state,
                                           std::shared_ptr<Pages> pages,
                                           bool exportable);

void AddRegion(State& state, MemoryRegion region);

// These two return null if no range contains `address`.
std::shared_ptr<MemoryRegion> FindRegion(const State& state, uint64_t address);
const Mmap* FindReservation(const State& state, uint64_t address);

// The lowest region that shares a byte with the range, or null.
const MemoryRegion* FindOverlap(const State& state, uint64_t address,
                                uint64_t bytes);

// Removes the regions, and waits for the operations using them, which fault.
void RemoveRegions(State& state,
                   const std::vector<std::shared_ptr<MemoryRegion>>& regions);

}  // namespace fake_cuda::internal

#endif  // BERTH_TESTS_FAKE_CUDA_ADDRESS_SPACE_H_
