#ifndef BERTH_RECORDER_H_
#define BERTH_RECORDER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "berth/service.h"

namespace berth {

// Writes a service's device allocations and reservations to a file, as a trace
// that `berth simulate` and `berth replay` read. Each is a row, written when it
// is freed or refused, by a thread of the recorder's own. One thread uses a
// recorder at a time. It may outlive the service. What was allocated before
// Start is not recorded. Until Stop succeeds the file lacks the live buffers,
// and its readers say that it is incomplete.
class Recorder {
 public:
  // AlreadyExists if the file does, or the service has a recorder;
  // InvalidArgument if the file cannot be made; FailedPrecondition after
  // Shutdown; ResourceExhausted at the process's limit on threads or
  // descriptors.
  static absl::StatusOr<Recorder> Start(const Service& service,
                                        const std::string& path);

  Recorder(Recorder&&) noexcept = default;
  Recorder& operator=(Recorder other) noexcept {
    writer_.swap(other.writer_);
    return *this;
  }
  // Calls Stop(), and logs its error.
  ~Recorder();

  // Writes what is live as if it ended now, closes the file, and returns the
  // number of rows. DataLoss if any are missing, because the disk failed or
  // fell a million rows behind. FailedPrecondition the second time. It blocks.
  absl::StatusOr<uint64_t> Stop();

 private:
  class Writer;

  explicit Recorder(std::shared_ptr<Writer> writer)
      : writer_(std::move(writer)) {}

  std::shared_ptr<Writer> writer_;
};

}  // namespace berth

#endif  // BERTH_RECORDER_H_
