#include "service/host_registry.h"

#include <iterator>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "actors/device_blocks.h"
#include "core/profile_range.h"
#include "core/status_macros.h"

namespace berth::internal {

class HostRegistry::Registration {
 public:
  Registration(std::shared_ptr<HostRegistry> table, uintptr_t begin,
               std::vector<std::unique_ptr<Region>> regions, Owner keep_alive)
      : table_(std::move(table)),
        begin_(begin),
        regions_(std::move(regions)),
        keep_alive_(std::move(keep_alive)) {}
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;

  ~Registration() {
    regions_.clear();
    const std::lock_guard lock(table_->mutex_);
    table_->entries_.erase(begin_);
    table_->unpinned_.notify_all();
  }

 private:
  const std::shared_ptr<HostRegistry> table_;
  const uintptr_t begin_;
  std::vector<std::unique_ptr<Region>> regions_;
  const Owner keep_alive_;
};

HostRegistry::HostRegistry(std::vector<std::shared_ptr<DeviceHandle>> devices)
    : devices_(std::move(devices)) {
  std::set<std::string> backends;
  for (const std::shared_ptr<DeviceHandle>& handle : devices_) {
    if (!handle->is_host() &&
        backends.insert(handle->processor().properties().backend).second) {
      processors_.push_back(&handle->processor());
    }
  }
}

absl::StatusOr<View> HostRegistry::Pin(std::span<const std::byte> range,
                                       bool read_only, Owner keep_alive) {
  const Block::Ownership ownership = Block::OwnershipOf(keep_alive);
  const auto view = [&](Owner owner) {
    return MakeWrappedView(devices_.front(), range.data(), range.size(),
                           std::move(owner), ownership);
  };
  BERTH_RETURN_IF_ERROR(Check(range, read_only));
  if (range.empty()) return view(std::move(keep_alive));

  const Extent extent = Extent::Of(range.data(), range.size());
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<Registration> cover,
                         FindCover(extent, read_only));
  if (cover != nullptr) {
    // A pair destroys its second member first.
    return view(std::make_shared<std::pair<Owner, Owner>>(std::move(keep_alive),
                                                          std::move(cover)));
  }

  const ProfileRange profiled("pin", range.size());
  std::vector<std::unique_ptr<Region>> regions;
  for (Processor* processor : processors_) {
    BERTH_ASSIGN_OR_RETURN(regions.emplace_back(),
                           devices_.front()->CallDriver([&] {
                             return processor->Pin(range, read_only);
                           }));
  }
  auto registration =
      std::make_shared<Registration>(shared_from_this(), extent.begin,
                                     std::move(regions), std::move(keep_alive));
  const std::lock_guard lock(mutex_);
  entries_.emplace(extent.begin, Entry{extent.end, read_only, registration});
  return view(std::move(registration));
}

bool HostRegistry::Contains(const void* pointer) const {
  const std::lock_guard lock(mutex_);
  return FindOverlap(Extent::Of(pointer, 1)) != entries_.end();
}

absl::Status HostRegistry::Check(std::span<const std::byte> range,
                                 bool read_only) const {
  for (const Processor* processor : processors_) {
    const DeviceProperties& own = processor->properties();
    if (!(read_only ? own.capabilities.read_only_pinning
                    : own.capabilities.pinning)) {
      return absl::UnimplementedError(
          absl::StrCat("the ", own.backend, " back end has no ",
                       read_only ? "read-only " : "", "pinning here"));
    }
  }
  if (range.empty()) return absl::OkStatus();
  if (range.data() == nullptr || range.size() > Pool::kMaxCapacity)
    return absl::InvalidArgumentError("that is no range of memory");
  for (const std::shared_ptr<DeviceHandle>& handle : devices_) {
    if (handle->pool.Contains(&range.front()) ||
        handle->pool.Contains(&range.back())) {
      return absl::InvalidArgumentError(
          absl::StrCat("it is in the pool of ", handle->name()));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<HostRegistry::Registration>>
HostRegistry::FindCover(Extent extent, bool read_only) {
  // A pin that is on its way out is waited for.
  for (std::unique_lock lock(mutex_);; unpinned_.wait(lock)) {
    const auto found = FindOverlap(extent);
    if (found == entries_.end()) return nullptr;
    const auto& [begin, entry] = *found;
    const bool covers = Extent{begin, entry.end}.Covers(extent);
    if (covers && (read_only || !entry.read_only)) {
      if (auto registration = entry.registration.lock()) return registration;
    } else if (!entry.registration.expired()) {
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
