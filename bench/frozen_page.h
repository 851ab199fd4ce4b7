#ifndef BERTH_BENCH_FROZEN_PAGE_H_
#define BERTH_BENCH_FROZEN_PAGE_H_

#include <cstddef>

namespace berth::bench {

// While it lasts, a thread that touches one page sleeps, as it would on a page
// of a file whose server has gone quiet. One at a time in a process.
class FrozenPage {
 public:
  // The page that holds `address`, which is ordinary writable memory.
  explicit FrozenPage(const std::byte* address);
  FrozenPage(const FrozenPage&) = delete;
  FrozenPage& operator=(const FrozenPage&) = delete;
  ~FrozenPage();

 private:
  void* const page_;
};

}  // namespace berth::bench

#endif  // BERTH_BENCH_FROZEN_PAGE_H_
