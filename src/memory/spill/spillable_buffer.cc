#include "memory/spill/spillable_buffer.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

class UnownedBlock final : public Block {
 public:
  static View Make(Kind kind, int device) {
    return {new UnownedBlock({.kind = kind, .device = device}), nullptr, 0};
  }

 private:
  explicit UnownedBlock(Origin origin) : Block(origin) {}
};

}  // namespace

uint64_t SpillableBuffer::PageBytesFor(uint64_t bytes, uint64_t smallest,
                                       uint64_t largest) {
  constexpr uint64_t kFewestPages = 16;
  return std::clamp(std::bit_floor(bytes / kFewestPages), smallest, largest);
}

SpillableBuffer::SpillableBuffer(std::unique_ptr<PageRange> range,
                                 uint64_t its_page_bytes)
    : Region(range->data(), range->bytes()),
      host_copy(its_page_bytes, bytes() / its_page_bytes),
      range_(std::move(range)),
      is_mapped_(bytes() / its_page_bytes) {
  pages = Extent::Of(data(), bytes());
  page_bytes = its_page_bytes;
}

SpillableBuffer::~SpillableBuffer() { Unmap(pages); }

absl::Status SpillableBuffer::Map(Extent range) {
  const size_t first = (range.begin - pages.begin) / page_bytes;
  const size_t count = range.bytes() / page_bytes;
  BERTH_RETURN_IF_ERROR(range_->Map(first, count));
  for (size_t page = first; page < first + count; ++page)
    is_mapped_[page] = true;
  return absl::OkStatus();
}

void SpillableBuffer::Unmap(Extent range) {
  const size_t end = (range.end - pages.begin) / page_bytes;
  for (size_t page = (range.begin - pages.begin) / page_bytes; page < end;
       ++page) {
    const size_t first = page;
    while (page < end && is_mapped_[page]) is_mapped_[page++] = false;
    if (page != first) range_->Unmap(first, page - first);
  }
}

void SpillableBuffer::Attach(Block& its_block) {
  block = &its_block;
  device = its_block.origin().device;
  device_block_ = UnownedBlock::Make(Block::Kind::kDevice, device);
  pageable_block_ = UnownedBlock::Make(Block::Kind::kPageable, -1);
  pinned_block_ = UnownedBlock::Make(Block::Kind::kPinned, -1);
}

Extent SpillableBuffer::PagesAround(Extent range) const {
  return {pages.begin + RoundDown(range.begin - pages.begin, page_bytes),
          pages.begin + RoundUp(range.end - pages.begin, page_bytes)};
}

Extent SpillableBuffer::PagesWithin(Extent range) const {
  const uintptr_t begin =
      pages.begin + RoundUp(range.begin - pages.begin, page_bytes);
  const uintptr_t end =
      range.end == used().end
          ? pages.end
          : pages.begin + RoundDown(range.end - pages.begin, page_bytes);
  return {begin, std::max(begin, end)};
}

Location SpillableBuffer::OnDevice(uintptr_t address) const {
  return {device_block_.block(), data() + (address - pages.begin)};
}

Location SpillableBuffer::InHostCopy(uintptr_t address,
                                     SpillTable::HostMemory memory) const {
  const uint64_t offset = address - pages.begin;
  if (memory == SpillTable::HostMemory::kPinned)
    return {pinned_block_.block(), host_copy.pinned() + offset};
  return {pageable_block_.block(), host_copy.pageable() + offset};
}

Location SpillableBuffer::InBacking(uintptr_t address,
                                    SpillTable::Backing backing,
                                    SpillTable::HostMemory memory) const {
  if (backing == SpillTable::Backing::kHost) return InHostCopy(address, memory);
  if (backing == SpillTable::Backing::kFile)
    return files->Locate(address - pages.begin);
  return {};
}

}  // namespace berth::internal
