#ifndef BERTH_MEMORY_TENANT_HISTORY_H_
#define BERTH_MEMORY_TENANT_HISTORY_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"

namespace berth::internal {

// Records which tenant last used each range of a pool's free memory, so that a
// range is zeroed only when it changes tenant. Unrecorded memory counts as last
// used by requests with no tenant. Not thread-safe.
class TenantHistory {
 public:
  using Memory = std::span<std::byte>;
  // A tenant's name, or null for the requests that name no tenant.
  using Name = std::shared_ptr<const std::string>;

  // Each setter replaces the earlier record for `memory`.
  void SetTenant(Memory memory, Name tenant);
  // For memory that may hold any tenant's data, and so must always be zeroed.
  void SetUnknown(Memory memory) { Set(memory, State::kUnknown, nullptr); }
  void SetZero(Memory memory) { Set(memory, State::kZero, nullptr); }

  // The parts of `memory` that may hold other tenants' data, sorted and merged.
  std::vector<Memory> ForeignParts(Memory memory,
                                   std::string_view tenant) const;

 private:
  enum class State : uint8_t { kUsed, kUnknown, kZero };

  struct Run {
    bool HasSameBytesAs(const Run& other) const;
    bool IsForeignTo(std::string_view name) const;

    State state = State::kUsed;
    Name tenant;
  };

  void Set(Memory memory, State state, Name tenant);
  const Run& RunAt(std::byte* address) const;

  // Keyed by start address. A run ends where the next, different one begins.
  absl::btree_map<std::byte*, Run> runs_ = {{nullptr, Run()}};
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_TENANT_HISTORY_H_
