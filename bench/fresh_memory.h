#ifndef BERTH_BENCH_FRESH_MEMORY_H_
#define BERTH_BENCH_FRESH_MEMORY_H_

#include <sys/mman.h>

#include <cstddef>

#include "absl/status/statusor.h"
#include "backend/host_mapping.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::bench {

// Host memory whose pages have not been touched yet.
inline absl::StatusOr<internal::HostMapping> FreshMemory(size_t bytes,
                                                         bool huge_pages) {
  BERTH_ASSIGN_OR_RETURN(
      internal::HostMapping memory,
      internal::MapAnonymous(internal::RoundUp(bytes, 2 * internal::kMiB),
                             2 * internal::kMiB, PROT_READ | PROT_WRITE));
  madvise(memory.get(), bytes, huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  return memory;
}

}  // namespace berth::bench

#endif  // BERTH_BENCH_FRESH_MEMORY_H_
