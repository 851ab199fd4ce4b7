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

// Whose bytes a pool's free memory holds, so that it is zeroed where it changes
// tenant and nowhere else. Memory that it has not been told of was last used by
// the requests that name no tenant. Not thread-safe.
class TenantHistory {
 public:
  using Memory = std::span<std::byte>;
  // Null for the requests that name no tenant.
  using Name = std::shared_ptr<const std::string>;

  // Each replaces what was known of `memory`.
  void SetTenant(Memory memory, Name tenant);
  // It may hold anybody's bytes.
  void SetUnknown(Memory memory) { Set(memory, State::kUnknown, nullptr); }
  void SetZero(Memory memory) { Set(memory, State::kZero, nullptr); }

  // The parts of `memory` that `tenant` must not see, in order and merged.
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

  // By first address. A run ends where the next begins, and differs from it.
  absl::btree_map<std::byte*, Run> runs_ = {{nullptr, Run()}};
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_TENANT_HISTORY_H_
