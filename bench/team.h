#ifndef BERTH_BENCH_TEAM_H_
#define BERTH_BENCH_TEAM_H_

#include <barrier>
#include <cstddef>
#include <functional>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "bench/measure.h"

namespace berth::bench {

// Threads that persist between repeats, so that thread-local caches stay warm.
class ThreadTeam {
 public:
  // The argument is the thread's index.
  using Work = std::function<absl::Status(size_t)>;

  explicit ThreadTeam(size_t threads);
  ~ThreadTeam();

  // Runs `work` on every thread. Gives the seconds from when the first starts
  // until the last has finished.
  absl::StatusOr<double> Time(const Work& work);

 private:
  void Serve(size_t thread);

  const Stopwatch watch_;
  // The threads and the caller meet here before and after each run.
  std::barrier<> barrier_;
  // Null tells the threads to exit.
  const Work* work_ = nullptr;
  std::vector<double> starts_;
  std::vector<double> ends_;
  std::vector<absl::Status> statuses_;
  std::vector<std::thread> threads_;
};

}  // namespace berth::bench

#endif  // BERTH_BENCH_TEAM_H_
