#include "bench/heap_allocations.h"

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <new>

#include "absl/strings/str_format.h"
#include "bench/measure.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

// Off while anything is timed, so that threads do not contend for the counter.
std::atomic<bool> counting_mallocs = false;
std::atomic<uint64_t> malloc_calls = 0;

[[maybe_unused]] void CountAllocation() {
  if (counting_mallocs.load(std::memory_order_relaxed)) ++malloc_calls;
}

bool CounterWorks() {
  counting_mallocs = true;
  const uint64_t before = malloc_calls;
  void* volatile known = ::operator new(1);
  ::operator delete(known);
  counting_mallocs = false;
  return malloc_calls > before;
}

}  // namespace

absl::StatusOr<Row> HeapAllocationsRow(const std::string& name,
                                       const Settings& settings,
                                       const BerthCopies& copies) {
  if (!CounterWorks()) {
    return Row{.name = name, .note = "malloc cannot be counted in this build"};
  }
  constexpr size_t kInFlight = 256;
  // As many copies warm up as are then counted.
  const size_t count = settings.Scale<size_t>(65'536, 1024);
  malloc_calls = 0;
  const absl::Status status = Pipeline(2 * count, kInFlight, [&](size_t i) {
    if (i == count) counting_mallocs = true;
    return copies.Copy(i % copies.shape().blocks);
  });
  counting_mallocs = false;
  BERTH_RETURN_IF_ERROR(status);
  // The target is zero to two decimal places, as timers allocate now and then.
  return Row{
      .name = name,
      .unit = "a copy",
      .berth = Divide(malloc_calls.load(), count),
      .target = AtMost(0.005),
      .note = absl::StrFormat("%d in %d copies", malloc_calls.load(), count)};
}

}  // namespace berth::bench

// These replace glibc's functions for the whole process, and pass each call on.
// A sanitizer has to replace them itself.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-*)
extern "C" {

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* old, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept {
  berth::bench::CountAllocation();
  return __libc_malloc(bytes);
}

void* calloc(size_t count, size_t bytes) noexcept {
  berth::bench::CountAllocation();
  return __libc_calloc(count, bytes);
}

void* realloc(void* old, size_t bytes) noexcept {
  berth::bench::CountAllocation();
  return __libc_realloc(old, bytes);
}

void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  berth::bench::CountAllocation();
  return __libc_memalign(alignment, bytes);
}

int posix_memalign(void** result, size_t alignment, size_t bytes) noexcept {
  *result = aligned_alloc(alignment, bytes);
  return *result == nullptr ? ENOMEM : 0;
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-*)
#endif
