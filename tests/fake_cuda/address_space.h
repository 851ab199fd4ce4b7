// The memory behind the fake GPUs, and the address ranges that lead to it.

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
  // Addresses on which the CPU faults.
  static std::unique_ptr<Mmap> Reserve(uint64_t bytes, uint64_t alignment);
  // Only `shared` memory can be given a second address.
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
  // Null if there is no room. `gpu` may be kHost.
  static std::shared_ptr<Pages> Create(State& state, int gpu, uint64_t bytes,
                                       int numa_node = -1);
  // Charges for memory that exists already, so it needs no room.
  static std::shared_ptr<Pages> Adopt(State& state, int gpu,
                                      std::unique_ptr<Mmap> memory,
                                      int numa_node);

  Pages(std::unique_ptr<Mmap> memory, uint64_t& account, int gpu,
        int numa_node);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  // Where the fake itself reads and writes them.
  uint64_t shadow() const { return memory_->address(); }
  uint64_t bytes() const { return memory_->bytes(); }
  int gpu() const { return gpu_; }
  int numa_node() const { return numa_node_; }
  // The file behind pages that are ready for export, or -1. They close it.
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
  // Releases that are owed. At 0 only a mapping can lead back to it.
  int references = 1;
  bool rdma_capable = false;
  bool imported = false;
};

// One allocation, registration or mapping. Regions never overlap.
struct Region {
  enum class Kind {
    kDeviceAllocation,
    kHostAllocation,
    kRegistration,
    kMapping
  };

  uint64_t end() const { return address + bytes; }
  // The GPU that the bytes are on, or kHost.
  int location() const { return pages == nullptr ? kHost : pages->gpu(); }
  // A mapping's grant to a GPU or to kHost.
  CUmemAccess_flags GrantTo(int gpu) const;

  Kind kind;
  uint64_t address;
  uint64_t bytes;
  // The GPU whose context it dies with. Mappings have none.
  std::optional<int> context = std::nullopt;
  // Null for a registration.
  std::shared_ptr<Pages> pages = nullptr;
  // What a mapping was made from.
  std::shared_ptr<Allocation> allocation = nullptr;
  // Keeps a device allocation's addresses from other use.
  std::unique_ptr<Mmap> addresses = nullptr;
  unsigned int register_flags = 0;
  std::map<int, CUmemAccess_flags> grants = {};
  bool free_is_queued = false;
  // Operations that are touching the bytes at this moment.
  int users = 0;
  bool removed = false;
};

uint64_t FreeBytes(const State& state, int gpu);

CUmemGenericAllocationHandle AddAllocation(State& state,
                                           std::shared_ptr<Pages> pages,
                                           bool exportable);

void AddRegion(State& state, Region region);

// Null if nothing holds `address`.
std::shared_ptr<Region> FindRegion(const State& state, uint64_t address);
const Mmap* FindReservation(const State& state, uint64_t address);

// The lowest region that shares a byte with the range, or null.
const Region* FindOverlap(const State& state, uint64_t address, uint64_t bytes);

// Work that is touching the regions will fault. Returns once it has let go.
void RemoveRegions(State& state,
                   const std::vector<std::shared_ptr<Region>>& regions);

}  // namespace fake_cuda::internal

#endif  // BERTH_TESTS_FAKE_CUDA_ADDRESS_SPACE_H_
