#include "simulation/buffer_set.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "berth/owner.h"
#include "core/block.h"
#include "simulation/spillable_bytes.h"

namespace berth::simulation {

using internal::View;

void BufferSet::RequireNoForeignBytes(Bytes memory,
                                      std::string_view tenant) const {
  // Fresh driver pages may hold any tenant's old data, so must be zeroed.
  world_.Require(tenant.empty() ||
                     std::memchr(memory.data(), static_cast<int>(kFreshPoison),
                                 memory.size()) == nullptr,
                 "a tenant was given new pages as they came");
  std::vector<std::byte> unexplained(memory.begin(), memory.end());
  for (size_t newest = buffers_.size(); newest-- != 0;) {
    const Buffer& earlier = buffers_[newest];
    if (!Overlap(memory, earlier.memory)) continue;
    const auto offset = [&](const std::byte* address) {
      return std::clamp<ptrdiff_t>(address - memory.data(), 0,
                                   std::ssize(memory));
    };
    const auto begin = unexplained.begin() + offset(earlier.memory.data());
    const auto end = unexplained.begin() +
                     offset(earlier.memory.data() + earlier.memory.size());
    if (earlier.options.tenant != tenant) {
      world_.Count("checked: a change of tenant");
      world_.Require(std::all_of(begin, end,
                                 [](std::byte byte) {
                                   return byte == std::byte{0} ||
                                          byte == kFreshPoison;
                                 }),
                     "a tenant was given another's bytes");
    }
    std::fill(begin, end, std::byte{0});
  }
}

Buffer& BufferSet::AddGranted(View view, uint64_t claimed_bytes) {
  const Bytes memory(view.data(), view.bytes());
  Buffer& buffer = AddMigrated(std::move(view), claimed_bytes, 0);
  std::vector<std::byte> zeros(buffer.spillable ? memory.size() : 0);
  if (!buffer.spillable) FillRandomly(memory);
  buffer.number = bytes_.AddBuffer(buffer.spillable ? zeros : memory);
  world_.Note("  as buffer", buffer.number);
  return buffer;
}

Buffer& BufferSet::AddMigrated(View view, uint64_t claimed_bytes,
                               size_t number) {
  const int device = view.device();
  const bool pinned = device < 0;
  const Bytes memory(view.data(), view.bytes());
  // A spillable buffer may have been spilled already, or be moving.
  const bool spillable = view.block()->is_spillable();
  world_.Require(spillable || machine_.memory().OwnerOf(memory) ==
                                  (pinned ? AddressSpace::kPinned
                                          : machine_.layout().ordinals[device]),
                 "a new buffer is in the wrong memory");
  world_.Require(spillable || !machine_.IsInUse(memory),
                 "memory was granted again under unfinished work");
  for (const Buffer* other : held_) {
    world_.Require(!Overlap(memory, other->memory),
                   "a new buffer overlaps a live one");
  }
  return Add({.kind = pinned ? Buffer::Kind::kPinned : Buffer::Kind::kDevice,
              .number = number,
              .view = std::move(view),
              .memory = memory,
              .pools = Only(pinned ? kPinnedPool : device),
              .claimed_bytes = claimed_bytes,
              .spillable = spillable});
}

Buffer& BufferSet::AddReservation(Reservation reservation,
                                  uint64_t claimed_bytes) {
  const Pools home = Only(reservation.device());
  return Add({.kind = Buffer::Kind::kReservation,
              .number = bytes_.AddBuffer({}),
              .pools = home,
              .claimed_bytes = claimed_bytes,
              .reservation = std::move(reservation)});
}

Buffer& BufferSet::AddOrdinary(size_t bytes, bool borrowed) {
  const Bytes memory =
      machine_.memory().Allocate(AddressSpace::kPageable, bytes);
  FillRandomly(memory);
  Owner owner;
  if (!borrowed || world_.OneIn(2)) {
    ++owners_;
    owner = Owner(memory.data(), [this](const void* /*data*/) {
      world_.Require(world_.role() != Role::kActor, "an actor freed an owner");
      --owners_;
    });
  }
  return Add({borrowed ? Buffer::Kind::kBorrowed : Buffer::Kind::kPageable,
              bytes_.AddBuffer(memory),
              borrowed ? View::Borrow(memory.data(), bytes, std::move(owner))
                       : View::Adopt(memory.data(), bytes, std::move(owner)),
              memory});
}

Buffer& BufferSet::AddFile(size_t bytes) {
  const MappedFile& file = files_.emplace_back(bytes);
  FillRandomly(file.memory());
  return Add({.kind = Buffer::Kind::kFile,
              .number = bytes_.AddBuffer(file.memory()),
              .view = ViewOf(file.Open()),
              .memory = file.memory(),
              .file = &file});
}

Buffer* BufferSet::Pick(absl::FunctionRef<bool(const Buffer&)> suitable) {
  if (repeats_picks_ && !world_.OneIn(4)) {
    for (Buffer* buffer : recent_) {
      if (buffer != nullptr && buffer->held() && !buffer->under_kernel &&
          suitable(*buffer) && !world_.OneIn(4)) {
        return buffer;
      }
    }
  }
  Buffer* picked = nullptr;
  int seen = 0;
  for (Buffer* buffer : held_) {
    if (!buffer->under_kernel && suitable(*buffer) && world_.OneIn(++seen))
      picked = buffer;
  }
  if (picked != nullptr) recent_[picked->on_host() ? 1 : 0] = picked;
  return picked;
}

void BufferSet::Drop(Buffer& buffer) {
  world_.Count(buffer.users == 0 ? "client: drop" : "client: drop in use",
               buffer.number);
  std::erase(held_, &buffer);
  buffer.view = {};
  buffer.reservation = {};
  room_.Release(buffer.pools, buffer.claimed_bytes);
  PoisonIfReturned(buffer);
}

std::vector<std::byte> BufferSet::Read(const View& view) const {
  if (view.block()->is_spillable()) return PeekAtSpillable(machine_, view);
  return {view.data(), view.data() + view.bytes()};
}

void BufferSet::Observe(size_t write, const Buffer& buffer) {
  if (!buffer.held()) return;
  if (!buffer.spillable)
    return bytes_.Observe(write, buffer.number, buffer.memory);
  std::vector<std::byte> bytes = Read(buffer.view);
  bytes_.Observe(write, buffer.number, bytes);
}

void BufferSet::ObserveLast(const Buffer& buffer) {
  if (buffer.memory.empty()) return;
  if (buffer.spillable) {
    std::vector<std::byte> bytes = Read(buffer.view);
    return bytes_.ObserveLast(buffer.number, bytes);
  }
  if (buffer.file == nullptr) machine_.memory().OwnerOf(buffer.memory);
  bytes_.ObserveLast(buffer.number, buffer.memory);
}

void BufferSet::EndUse(Buffer& buffer) {
  --buffer.users;
  PoisonIfReturned(buffer);
}

uint64_t BufferSet::QuotaBytesExceptMigratedSince(Instant time) const {
  uint64_t bytes = 0;
  for (const Buffer* buffer : held_) {
    if (!buffer->migrated_at || *buffer->migrated_at < time)
      bytes += buffer->quota_bytes;
  }
  return bytes;
}

void BufferSet::ObserveAndDropAll() {
  while (!held_.empty()) {
    Buffer& buffer = *held_.back();
    ObserveLast(buffer);
    Drop(buffer);
  }
}

void BufferSet::RequireAllReturned() const {
  world_.Require(owners_ == 0, "an owner was never let go");
  for (const Buffer& buffer : buffers_) {
    if (buffer.kind != Buffer::Kind::kBorrowed) continue;
    world_.Require(IsAll(buffer.memory, kReturnedPoison),
                   "borrowed memory was written after the reply");
  }
}

Buffer& BufferSet::Add(Buffer buffer) {
  return *held_.emplace_back(&buffers_.emplace_back(std::move(buffer)));
}

void BufferSet::FillRandomly(Bytes memory) {
  constexpr uint64_t kLowBits = 0x7f7f7f7f7f7f7f7f;
  const uint64_t stride = world_.Bits() | 1;
  uint64_t count = world_.Bits();
  for (; memory.size() >= sizeof(count);
       memory = memory.subspan(sizeof(count))) {
    const uint64_t word = (count += stride) & kLowBits;
    std::memcpy(memory.data(), &word, sizeof(word));
  }
  for (std::byte& byte : memory) byte = static_cast<std::byte>(++count & 0x7f);
}

// Poisons borrowed memory that no handle or request uses any more, as if the
// application had reused it.
void BufferSet::PoisonIfReturned(Buffer& buffer) {
  if (buffer.kind != Buffer::Kind::kBorrowed || buffer.held() ||
      buffer.users != 0)
    return;
  std::memset(buffer.memory.data(), static_cast<int>(kReturnedPoison),
              buffer.memory.size());
}

}  // namespace berth::simulation
