#include "host/host_registry.h"

#include <iterator>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/profile_range.h"
#include "core/status_macros.h"

namespace berth::internal {

class HostRegistry::PinnedRange {
 public:
  PinnedRange(std::shared_ptr<HostRegistry> registry, uintptr_t begin,
              std::vector<std::unique_ptr<Region>> regions, Owner keep_alive)
      : registry_(std::move(registry)),
        begin_(begin),
        regions_(std::move(regions)),
        keep_alive_(std::move(keep_alive)) {}
  PinnedRange(const PinnedRange&) = delete;
  PinnedRange& operator=(const PinnedRange&) = delete;

  ~PinnedRange() {
    regions_.clear();
    const std::lock_guard lock(registry_->mutex_);
    registry_->entries_.erase(begin_);
    registry_->unpinned_.notify_all();
  }

 private:
  const std::shared_ptr<HostRegistry> registry_;
  const uintptr_t begin_;
  std::vector<std::unique_ptr<Region>> regions_;
  const Owner keep_alive_;
};

HostRegistry::HostRegistry(
    std::span<const std::shared_ptr<Processor>> processors) {
  std::set<std::string> backends;
  for (const std::shared_ptr<Processor>& processor : processors) {
    if (backends.insert(processor->properties().backend).second)
      processors_.push_back(processor);
  }
}

absl::StatusOr<Owner> HostRegistry::Pin(std::span<const std::byte> range,
                                        bool read_only, Owner keep_alive) {
  if (range.empty()) return keep_alive;
  const Extent extent = Extent::Of(range.data(), range.size());
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<PinnedRange> cover,
                         FindCoveringPin(extent, read_only));
  if (cover != nullptr) {
    // A pair destroys `second` first, so the pin ends before `keep_alive` does.
    return Owner(std::make_shared<std::pair<Owner, Owner>>(
        std::move(keep_alive), std::move(cover)));
  }

  const ProfileRange profiled("pin", range.size());
  std::vector<std::unique_ptr<Region>> regions;
  for (const std::shared_ptr<Processor>& processor : processors_) {
    BERTH_ASSIGN_OR_RETURN(regions.emplace_back(),
                           processor->Pin(range, read_only));
  }
  auto pinned =
      std::make_shared<PinnedRange>(shared_from_this(), extent.begin,
                                    std::move(regions), std::move(keep_alive));
  const std::lock_guard lock(mutex_);
  entries_.emplace(extent.begin, Entry{extent.end, read_only, pinned});
  return Owner(std::move(pinned));
}

bool HostRegistry::Contains(const void* pointer) const {
  const std::lock_guard lock(mutex_);
  return FindOverlap(Extent::Of(pointer, 1)) != entries_.end();
}

absl::Status HostRegistry::CheckSupported(bool read_only) const {
  for (const std::shared_ptr<Processor>& processor : processors_) {
    const DeviceProperties& own = processor->properties();
    if (!(read_only ? own.capabilities.read_only_pinning
                    : own.capabilities.pinning)) {
      return absl::UnimplementedError(
          absl::StrCat("the ", own.backend, " back end has no ",
                       read_only ? "read-only " : "", "pinning here"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<HostRegistry::PinnedRange>>
HostRegistry::FindCoveringPin(Extent extent, bool read_only) {
  // If an overlapping range is being unpinned, wait for that and look again.
  for (std::unique_lock lock(mutex_);; unpinned_.wait(lock)) {
    const auto found = FindOverlap(extent);
    if (found == entries_.end()) return nullptr;
    const auto& [begin, entry] = *found;
    const bool covers = Extent{begin, entry.end}.Covers(extent);
    if (covers && (read_only || !entry.read_only)) {
      if (auto pinned = entry.pinned.lock()) return pinned;
    } else if (!entry.pinned.expired()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "it overlaps the %d bytes at %#x, which are pinned %s",
          entry.end - begin, begin, covers ? "as read-only" : "already"));
    }
  }
}

HostRegistry::Entries::const_iterator HostRegistry::FindOverlap(
    Extent extent) const {
  const auto above = entries_.lower_bound(extent.end);
  if (above == entries_.begin() || std::prev(above)->second.end <= extent.begin)
    return entries_.end();
  return std::prev(above);
}

}  // namespace berth::internal
