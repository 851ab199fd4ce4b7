#include "bench/team.h"

#include "core/status_macros.h"

namespace berth::bench {

ThreadTeam::ThreadTeam(size_t threads)
    : barrier_(static_cast<std::ptrdiff_t>(threads + 1)),
      starts_(threads),
      ends_(threads),
      statuses_(threads) {
  for (size_t i = 0; i < threads; ++i) {
    threads_.emplace_back(&ThreadTeam::Serve, this, i);
  }
}

ThreadTeam::~ThreadTeam() {
  work_ = nullptr;
  barrier_.arrive_and_wait();
  for (std::thread& thread : threads_) thread.join();
}

absl::StatusOr<double> ThreadTeam::Time(const Work& work) {
  work_ = &work;
  barrier_.arrive_and_wait();
  barrier_.arrive_and_wait();
  for (const absl::Status& status : statuses_) BERTH_RETURN_IF_ERROR(status);
  return Quantile(ends_, 1) - Quantile(starts_, 0);
}

void ThreadTeam::Serve(size_t thread) {
  while (true) {
    barrier_.arrive_and_wait();
    if (work_ == nullptr) return;
    starts_[thread] = watch_.seconds();
    statuses_[thread] = (*work_)(thread);
    ends_[thread] = watch_.seconds();
    barrier_.arrive_and_wait();
  }
}

}  // namespace berth::bench
