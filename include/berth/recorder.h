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
// that `berth simulate` and `berth replay` read. A background thread writes one
// row for each allocation or reservation, when it is freed or refused.
// Allocations made before Start are not recorded. Until Stop succeeds the file
// lacks the live buffers, and is reported as incomplete when read. Only one
// thread may use a recorder at a time. A recorder may outlive the service.
class Recorder {
 public:
  // Starts recording to a new file. AlreadyExists if the file exists or the
  // service already has a recorder; InvalidArgument if the file cannot be
  // created; FailedPrecondition after Shutdown; ResourceExhausted at the
  // process's limit on threads or descriptors.
  static absl::StatusOr<Recorder> Start(const Service& service,
                                        const std::string& path);

  Recorder(Recorder&&) noexcept = default;
  Recorder& operator=(Recorder other) noexcept {
    writer_.swap(other.writer_);
    return *this;
  }
  // Calls Stop(), and logs its error.
  ~Recorder();

  // Writes the live buffers as if they were freed now, closes the file, and
  // returns the number of rows. Blocks. DataLoss if rows are missing, because a
  // write failed or the writer fell a million rows behind. FailedPrecondition
  // if called again.
  absl::StatusOr<uint64_t> Stop();

 private:
  class Writer;

  explicit Recorder(std::shared_ptr<Writer> writer)
      : writer_(std::move(writer)) {}

  std::shared_ptr<Writer> writer_;
};

}  // namespace berth

#endif  // BERTH_RECORDER_H_
