// The blocks behind DeviceRef and PinnedBuf, which find their way back to their
// station when dropped.

#ifndef BERTH_ACTORS_DEVICE_BLOCKS_H_
#define BERTH_ACTORS_DEVICE_BLOCKS_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "actors/device_handle.h"
#include "berth/internal/view.h"
#include "berth/options.h"
#include "memory/pool.h"

namespace berth::internal {

// The options that a migration passes on, besides the tenant and the label.
struct InheritedOptions {
  uint64_t alignment = 0;
  std::optional<uint64_t> affinity_key = std::nullopt;
  ComputeCapability min_compute_capability = {};
  int priority = 0;
  AllocationKind kind = AllocationKind::kPooled;
};

// What a buffer keeps of its request.
struct BufferTags {
  Charge charge = {};
  std::string label = {};
  std::unique_ptr<Recording::Ticket> ticket = nullptr;
  InheritedOptions inherited = {};
  std::shared_ptr<Overdraft> overdraft = nullptr;
  // Whether it holds another tenant's bytes, until NoteZeroed.
  bool has_foreign_bytes = false;
};

View MakeLeasedView(std::shared_ptr<DeviceHandle> device, Lease lease,
                    BufferTags&& tags);
// Before the buffer is handed out.
void NoteZeroed(const View& leased);

// For device or pinned memory that `owner`, which may be null, keeps alive.
View MakeWrappedView(std::shared_ptr<DeviceHandle> device, const void* data,
                     size_t bytes, std::shared_ptr<const void> owner,
                     Block::Ownership ownership = Block::Ownership::kBlock);

// `options`, with the buffer's own where they are at their defaults. The result
// is good while `buffer` lives. A wrapped buffer has none of its own.
AllocateOptions InheritOptions(const View& buffer, AllocateOptions options);

// For a migration of `buffer` on behalf of `tenant`, which has a quota. Null
// unless the buffer counts against that.
std::shared_ptr<Overdraft> OverdraftFor(const View& buffer,
                                        const std::shared_ptr<Tenant>& tenant);

// Frees the block of a message::Free.
void ReclaimBlock(Block* block);

}  // namespace berth::internal

#endif  // BERTH_ACTORS_DEVICE_BLOCKS_H_
