#ifndef BERTH_TESTS_SIMULATION_BUFFER_SET_H_
#define BERTH_TESTS_SIMULATION_BUFFER_SET_H_

#include <array>
#include <cstddef>
#include <deque>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "berth/internal/view.h"
#include "berth/options.h"
#include "berth/placement.h"
#include "simulation/byte_model.h"
#include "simulation/free_memory_model.h"
#include "simulation/machine.h"
#include "simulation/mapped_file.h"

namespace berth::simulation {

// A buffer or reservation that the clients have, or have had.
struct Buffer {
  enum class Kind : uint8_t {
    kDevice,
    kPinned,
    kPageable,
    kBorrowed,
    kFile,
    kReservation,
  };

  bool held() const { return view.block() != nullptr; }
  // True for a file too.
  bool on_host() const {
    return kind != Kind::kDevice && kind != Kind::kReservation;
  }

  Kind kind;
  // The buffer's number in the ByteModel.
  size_t number;
  // The clients' handle.
  internal::View view = {};
  // Empty for a reservation. For a file, a mapping that Berth never sees.
  Bytes memory = {};
  // The pool and the bytes that the buffer holds in the FreeMemoryModel.
  Pools pools = {};
  uint64_t claimed_bytes = 0;
  // The bytes that count against kTenant's quota.
  uint64_t quota_bytes = 0;

  // How many requests may still access the buffer.
  int users = 0;
  // Set while a kernel that the service does not know of writes the buffer.
  bool under_kernel = false;
  // Set while only the client's own Residency keeps that kernel's pages mapped.
  bool needs_residency = false;
  // If set, `memory` is only an address range, and may not be mapped.
  bool spillable = false;
  Reservation reservation = {};
  const MappedFile* file = nullptr;

  // The options of the allocation, including those inherited by a migration.
  AllocateOptions options = {};
  // When a migration returned this buffer. Unset for other buffers.
  std::optional<Instant> migrated_at = std::nullopt;
};

// The clients' buffers. Checks each buffer when it is added and when dropped.
class BufferSet {
 public:
  // The arguments must outlive this object.
  BufferSet(Machine& machine, ByteModel& bytes, FreeMemoryModel& room)
      : machine_(machine),
        world_(machine.world()),
        bytes_(bytes),
        room_(room) {}

  // Fails the run if `memory`, just granted to `tenant`, holds another's bytes.
  void RequireNoForeignBytes(Bytes memory, std::string_view tenant) const;
  // Adds a buffer that the service has granted, and fills it with random bytes.
  // A spillable buffer must have been zeroed, and stays so.
  Buffer& AddGranted(internal::View view, uint64_t claimed_bytes);
  // Adds the result of a migration or a load, which is already buffer `number`
  // in the ByteModel.
  Buffer& AddMigrated(internal::View view, uint64_t claimed_bytes,
                      size_t number);
  Buffer& AddReservation(Reservation reservation, uint64_t claimed_bytes);
  Buffer& AddOrdinary(size_t bytes, bool borrowed);
  Buffer& AddFile(size_t bytes);
  // Writes bytes that cannot be mistaken for poison.
  void FillRandomly(Bytes memory);

  // Returns a random live buffer that is `suitable` and that no kernel is
  // writing, or null.
  Buffer* Pick(absl::FunctionRef<bool(const Buffer&)> suitable);
  void Drop(Buffer& buffer);
  // The bytes that a live buffer has now.
  std::vector<std::byte> Read(const internal::View& view) const;
  // Calls the ByteModel's functions of the same names, if the buffer is live.
  void Observe(size_t write, const Buffer& buffer);
  void ObserveLast(const Buffer& buffer);

  // Notes that an answered request no longer accesses `buffer`.
  void EndUse(Buffer& buffer);

  // Sums the live buffers' quota bytes, except for migrations from `time` on.
  uint64_t QuotaBytesExceptMigratedSince(Instant time) const;

  // Records each live buffer's bytes in the ByteModel, and drops the buffer.
  // Call it once all work has ended.
  void ObserveAndDropAll();
  // Fails the run if an Owner leaked, or borrowed memory was written after its
  // reply. Call it once the service is destroyed.
  void RequireAllReturned() const;

 private:
  Buffer& Add(Buffer buffer);
  void PoisonIfReturned(Buffer& buffer);

  Machine& machine_;
  World& world_;
  ByteModel& bytes_;
  FreeMemoryModel& room_;
  // How many Owners of pageable memory have not been destroyed yet.
  int owners_ = 0;
  std::deque<MappedFile> files_;
  std::deque<Buffer> buffers_;
  std::vector<Buffer*> held_;
  // Races need several requests on one buffer, so some seeds prefer the device
  // buffer and the host buffer that were picked last.
  const bool repeats_picks_ = world_.OneIn(2);
  std::array<Buffer*, 2> recent_ = {};
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_BUFFER_SET_H_
