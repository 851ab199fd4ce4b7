#ifndef BERTH_TESTS_SIMULATION_ADDRESS_SPACE_H_
#define BERTH_TESTS_SIMULATION_ADDRESS_SPACE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <span>
#include <vector>

#include "simulation/world.h"

namespace berth::simulation {

using Bytes = std::span<std::byte>;

// Fill values for newly mapped memory, and for borrowed memory after its reply.
// Client data never has the top bit set, so cannot be mistaken for them.
inline constexpr std::byte kFreshPoison{0xfd};
inline constexpr std::byte kReturnedPoison{0xfe};

inline bool Overlap(std::span<const std::byte> a,
                    std::span<const std::byte> b) {
  return a.data() < b.data() + b.size() && b.data() < a.data() + a.size();
}

// Whether every byte equals `value`. `bytes` must not be empty.
inline bool IsAll(std::span<const std::byte> bytes, std::byte value) {
  return bytes.front() == value &&
         std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

// All the memory of a simulated machine, and who owns each page. The layout
// depends only on the seed. Only one AddressSpace may exist at a time.
class AddressSpace {
 public:
  // An `owner` is a processor's ordinal, or one of these two for host memory.
  static constexpr int kPinned = -1;
  static constexpr int kPageable = -2;

  explicit AddressSpace(World& world) : world_(world) {}

  // Reserves an area of `pages` pages, none of them mapped yet.
  Bytes Reserve(int owner, uint64_t page_bytes, size_t pages,
                uint64_t alignment);
  void Release(Bytes area);
  // Reserves and maps an area that is a single page of `bytes`.
  Bytes Allocate(int owner, uint64_t bytes);

  // `pages` must be whole pages of one area.
  void Map(Bytes pages);
  void Unmap(Bytes pages);

  // Fails the run unless the range is mapped, and in one area.
  int OwnerOf(std::span<const std::byte> range) const;

  uint64_t mapped_bytes(int owner) const;
  // Counts the device and pinned areas, which the service has to free.
  size_t driver_areas() const;

 private:
  struct Area {
    int owner;
    uint64_t page_bytes;
    std::vector<bool> mapped;
  };

  void SetMapped(Bytes pages, bool mapped);

  World& world_;
  std::map<const std::byte*, Area> areas_;
  std::map<int, uint64_t> mapped_bytes_;
  // The bytes handed out from each address zone.
  std::array<uint64_t, 3> used_bytes_ = {};
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_ADDRESS_SPACE_H_
