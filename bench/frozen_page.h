#ifndef BERTH_BENCH_FROZEN_PAGE_H_
#define BERTH_BENCH_FROZEN_PAGE_H_

#include <cstddef>

namespace berth::bench {

// Blocks any thread that touches one page until this object is destroyed, like
// a page of a file on a hung server. Only one may exist in a process.
class FrozenPage {
 public:
  // Freezes the page that holds `address`, which is ordinary writable memory.
  explicit FrozenPage(const std::byte* address);
  FrozenPage(const FrozenPage&) = delete;
  FrozenPage& operator=(const FrozenPage&) = delete;
  ~FrozenPage();

 private:
  void* const page_;
};

}  // namespace berth::bench

#endif  // BERTH_BENCH_FROZEN_PAGE_H_
