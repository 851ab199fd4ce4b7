#ifndef BERTH_BENCH_ISOLATE_H_
#define BERTH_BENCH_ISOLATE_H_

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace berth::bench {

// Takes one line of text, without its newline.
using LineSink = std::function<void(const std::string&)>;

// Runs `work` in a child process, so that a crash, a hang or a broken context
// affects no other experiment. Its lines reach `receive` as they are written.
// Returns its status, or how it died. The caller must be single-threaded, and
// must not have loaded the driver.
absl::Status Isolate(absl::Duration budget,
                     const std::function<absl::Status(const LineSink&)>& work,
                     const LineSink& receive);

}  // namespace berth::bench

#endif  // BERTH_BENCH_ISOLATE_H_
