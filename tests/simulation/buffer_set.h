#ifndef BERTH_TESTS_SIMULATION_BUFFER_SET_H_
#define BERTH_TESTS_SIMULATION_BUFFER_SET_H_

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
#include "simulation/machine.h"
#include "simulation/room_model.h"

namespace berth::simulation {

// A buffer or reservation that the clients have, or have had.
struct Buffer {
  enum class Kind : uint8_t {
    kDevice,
    kPinned,
    kPageable,
    kBorrowed,
    kReservation,
  };

  bool held() const { return view.block() != nullptr; }
  bool on_host() const {
    return kind != Kind::kDevice && kind != Kind::kReservation;
  }

  Kind kind;
  // In the ByteModel.
  size_t number;
  // The clients' handle.
  internal::View view = {};
  // Empty for a reservation.
  Bytes memory = {};
  // What the RoomModel has for it, and where.
  Pools pools = {};
  uint64_t claimed_bytes = 0;
  // What it takes of kTenant's quota.
  uint64_t quota_bytes = 0;

  // The requests that may yet touch it.
  int users = 0;
  // A kernel that the service knows nothing of is writing it.
  bool under_kernel = false;
  Reservation reservation = {};

  // Those that it was allocated with, inherited ones included.
  AllocateOptions options = {};
  // When the clients got it from a migration.
  std::optional<Instant> migrated_at = std::nullopt;
};

// The clients' buffers. It checks each when it comes and when it goes.
class BufferSet {
 public:
  // The arguments must outlive it.
  BufferSet(Machine& machine, ByteModel& bytes, RoomModel& room)
      : machine_(machine),
        world_(machine.world()),
        bytes_(bytes),
        room_(room) {}

  // Fails the run if new memory shows `tenant` what is not its own.
  void RequireNoForeignBytes(Bytes memory, std::string_view tenant) const;
  // Takes what the service has granted, and gives it fresh bytes.
  Buffer& AddGranted(internal::View view, uint64_t claimed_bytes);
  // The same, keeping the bytes, for what the model has as `number` already.
  Buffer& AddMigrated(internal::View view, uint64_t claimed_bytes,
                      size_t number);
  Buffer& AddReservation(Reservation reservation, uint64_t claimed_bytes);
  Buffer& AddOrdinary(size_t bytes, bool borrowed);

  // Any that is held, free of kernels and `suitable`, or null.
  Buffer* Pick(absl::FunctionRef<bool(const Buffer&)> suitable);
  void Drop(Buffer& buffer);
  // A request has been answered, and will not touch it again.
  void EndUse(Buffer& buffer);

  // Leaves out what migrations have brought from `time` on.
  uint64_t QuotaBytesButForMigrationsSince(Instant time) const;

  // Once all work has ended: shows the model what is held, and drops that.
  void ObserveAndDropAll();
  // Once the service is gone.
  void RequireAllReturned() const;

 private:
  Buffer& Add(Buffer buffer);
  void Scribble(Bytes memory);
  void ReturnIfDone(Buffer& buffer);

  Machine& machine_;
  World& world_;
  ByteModel& bytes_;
  RoomModel& room_;
  // Of borrowed memory, and not yet destroyed.
  int owners_ = 0;
  std::deque<Buffer> buffers_;
  std::vector<Buffer*> held_;
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_BUFFER_SET_H_
