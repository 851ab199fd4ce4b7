#ifndef BERTH_BENCH_HEAP_ALLOCATIONS_H_
#define BERTH_BENCH_HEAP_ALLOCATIONS_H_

#include <string>

#include "absl/status/statusor.h"
#include "bench/berth_copies.h"
#include "bench/row.h"
#include "bench/settings.h"

namespace berth::bench {

// Counts the calls to malloc and its relatives, on all threads, for each of
// `copies` once they are warm and pipelined. That includes `new`.
absl::StatusOr<Row> HeapAllocationsRow(const std::string& name,
                                       const Settings& settings,
                                       const BerthCopies& copies);

}  // namespace berth::bench

#endif  // BERTH_BENCH_HEAP_ALLOCATIONS_H_
