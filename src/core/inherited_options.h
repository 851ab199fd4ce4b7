#ifndef BERTH_CORE_INHERITED_OPTIONS_H_
#define BERTH_CORE_INHERITED_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "berth/options.h"

namespace berth::internal {

// The options that Migrate copies from its source, besides tenant and label.
struct InheritedOptions {
  bool operator==(const InheritedOptions&) const = default;

  // Replaces each default in `options` with the source's value. The result
  // refers to `tenant` and `label`.
  void ApplyTo(AllocateOptions& options, std::string_view tenant,
               std::string_view label) const {
    const auto inherit = [&options](auto option, const auto& own) {
      if (options.*option == AllocateOptions().*option) options.*option = own;
    };
    inherit(&AllocateOptions::alignment, alignment);
    inherit(&AllocateOptions::affinity_key, affinity_key);
    inherit(&AllocateOptions::min_compute_capability, min_compute_capability);
    inherit(&AllocateOptions::priority, priority);
    inherit(&AllocateOptions::kind, kind);
    inherit(&AllocateOptions::tenant, tenant);
    inherit(&AllocateOptions::label, label);
  }

  uint64_t alignment = AllocateOptions().alignment;
  std::optional<uint64_t> affinity_key = std::nullopt;
  ComputeCapability min_compute_capability = {};
  int priority = 0;
  AllocationKind kind = AllocationKind::kPooled;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_INHERITED_OPTIONS_H_
