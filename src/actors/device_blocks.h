// The reference-counted Blocks that own the memory of DeviceRef and PinnedBuf.
// A block allocated from a pool returns its memory when the last use ends.

#ifndef BERTH_ACTORS_DEVICE_BLOCKS_H_
#define BERTH_ACTORS_DEVICE_BLOCKS_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "actors/device_handle.h"
#include "berth/internal/view.h"
#include "berth/options.h"
#include "core/inherited_options.h"
#include "memory/pool.h"

namespace berth::internal {

// The properties of the allocation request that are stored with its buffer.
struct BufferTags {
  Charge charge = {};
  std::string label = {};
  std::unique_ptr<Recording::Ticket> ticket = nullptr;
  InheritedOptions inherited = {};
  std::shared_ptr<MigrationAllowance> allowance = nullptr;
  // Whether the memory still has another tenant's data. NoteZeroed clears this.
  bool has_foreign_bytes = false;
};

View MakeLeasedView(std::shared_ptr<DeviceHandle> device, Lease lease,
                    BufferTags&& tags);
// Clears `has_foreign_bytes`. The caller must hold a reference to the block.
void NoteZeroed(Block& leased);

// Wraps device or pinned memory that `owner`, which may be null, keeps alive.
View MakeWrappedView(std::shared_ptr<DeviceHandle> device, const void* data,
                     size_t bytes, std::shared_ptr<const void> owner,
                     Block::Ownership ownership = Block::Ownership::kBlock);

// Returns `options`, with each default replaced by the value that `buffer` was
// allocated with, if it came from a pool. Valid only while `buffer` lives.
AllocateOptions InheritOptions(const View& buffer, AllocateOptions options);

// The allowance by which `tenant` may exceed its quota while it migrates
// `buffer`. Null unless the buffer is charged to that tenant.
std::shared_ptr<MigrationAllowance> AllowanceFor(
    const View& buffer, const std::shared_ptr<Tenant>& tenant);

// `block` must be spillable.
SpillableBuffer& SpillableOf(const Block& block);
DeviceHandle& DeviceOf(const Block& block);

// Destroys an unreferenced `block`, and returns its memory to its pool.
void ReclaimBlock(Block* block);

}  // namespace berth::internal

#endif  // BERTH_ACTORS_DEVICE_BLOCKS_H_
