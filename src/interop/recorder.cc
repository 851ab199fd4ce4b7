#include "berth/recorder.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/descriptors.h"
#include "core/errors.h"
#include "core/fork.h"
#include "core/log.h"
#include "core/status_macros.h"
#include "service/access.h"

namespace berth {
namespace {

using internal::Clock;
using internal::Recording;

// Users keep recordings, so columns may be added but never changed.
constexpr char kHeader[] =
    "arrival_us,bytes,duration_us,tenant,affinity_key,priority,outcome,"
    "recording_complete\n";

std::string Microseconds(Clock::duration time) {
  const int64_t nanoseconds =
      std::max<int64_t>(std::chrono::nanoseconds(time).count(), 0);
  return absl::StrFormat("%d.%03d", nanoseconds / 1000, nanoseconds % 1000);
}

// Percent-encodes what a CSV reader or a spreadsheet could take for syntax or a
// formula. A long name is cut and given a hash, so that names stay distinct.
std::string TenantCell(const std::string& name) {
  std::string cell;
  for (size_t i = 0; i < name.size(); ++i) {
    const char c = name[i];
    const bool at_an_end = i == 0 || i + 1 == name.size();
    if (absl::ascii_iscntrl(c) || absl::StrContains("%,;\"", c) ||
        (at_an_end && c == ' ') || (i == 0 && absl::StrContains("=+-@", c))) {
      absl::StrAppendFormat(&cell, "%%%02X", static_cast<unsigned char>(c));
    } else {
      cell += c;
    }
  }
  if (cell.size() <= internal::kLongestTenantName) return cell;
  const std::string digest =
      absl::StrFormat("~%016x", std::hash<std::string>()(name));
  return cell.substr(0, internal::kLongestTenantName - digest.size()) + digest;
}

}  // namespace

class Recorder::Writer {
 public:
  Writer(std::shared_ptr<internal::DeviceHandle> handle, std::string path)
      : device_(std::move(handle)), path_(std::move(path)) {}

  absl::Status Open() {
    if (!thread_.Prepare()) return internal::NoThread("the recorder");
    const std::lock_guard lock(mutex_);
    if (!slot().Set(recording_))
      return absl::AlreadyExistsError("the service has a recorder already");
    file_ = std::fopen(path_.c_str(), "wxe");
    if (file_ != nullptr) {
      Write(kHeader);
      return absl::OkStatus();
    }
    const int error = errno;
    slot().Set(nullptr);
    recording_->Close();
    BERTH_RETURN_IF_ERROR(internal::CheckDescriptorError(error));
    return {error == EEXIST ? absl::StatusCode::kAlreadyExists
                            : absl::StatusCode::kInvalidArgument,
            absl::StrFormat("cannot create %s: %s", path_,
                            std::generic_category().message(error))};
  }

  absl::StatusOr<uint64_t> Close() {
    if (device_->info.forked()) return internal::ForkedError();
    slot().Set(nullptr);
    const uint64_t lost = recording_->Close();
    thread_.Stop();
    WriteRows(/*at_end=*/true);
    if (lost == 0 && rows_ != 0) MarkComplete();
    if (std::fclose(file_) != 0 && error_ == 0) error_ = errno;
    if (error_ != 0)
      return absl::DataLossError(
          absl::StrFormat("cannot write %s: %s", path_,
                          std::generic_category().message(error_)));
    if (lost != 0)
      return absl::DataLossError(
          absl::StrFormat("%s has %d rows, and lacks %d that came too fast",
                          path_, rows_, lost));
    return rows_;
  }

 private:
  internal::RecordingSlot& slot() const {
    return device_->placement->recording;
  }

  void WriteRows(bool at_end) {
    const std::lock_guard lock(mutex_);
    if (file_ == nullptr) return;
    std::string text;
    for (Recording::Row& row : recording_->TakeRows()) {
      if (row.outcome == Recording::Outcome::kRefused) {
        refused_.push_back(std::move(row));
        continue;
      }
      ++granted_;
      mean_duration_ +=
          (row.duration - mean_duration_) / static_cast<double>(granted_);
      Append(row, text);
    }
    // A refused request has no duration, so use the mean of granted requests.
    if (at_end || granted_ != 0 || refused_.size() >= Recording::kMaxRows) {
      for (Recording::Row& row : std::exchange(refused_, {})) {
        row.duration =
            std::chrono::duration_cast<Clock::duration>(mean_duration_);
        Append(row, text);
      }
    }
    Write(text);
  }

  void Append(const Recording::Row& row, std::string& text) {
    ++rows_;
    absl::StrAppendFormat(
        &text, "%s,%d,%s,%s,%s,%d,%s,\n", Microseconds(row.arrival - start_),
        row.bytes, Microseconds(row.duration),
        row.tenant == nullptr ? "" : TenantCell(row.tenant->name),
        row.affinity_key ? absl::StrCat(*row.affinity_key) : "", row.priority,
        std::array{"freed", "live",
                   "refused"}[static_cast<size_t>(row.outcome)]);
  }

  // Writes "yes" in the last row's recording_complete cell. Readers treat a
  // file without that mark as incomplete.
  void MarkComplete() {
    if (error_ == 0 && std::fseek(file_, -1, SEEK_CUR) != 0) error_ = errno;
    Write("yes\n");
  }

  // Flushes, so that a crash loses little, and a forked child that exits does
  // not write the buffered rows a second time.
  void Write(const std::string& text) {
    if (error_ == 0 &&
        (std::fputs(text.c_str(), file_) < 0 || std::fflush(file_) != 0))
      error_ = errno;
  }

  const std::shared_ptr<internal::DeviceHandle> device_;
  const std::string path_;
  const internal::Instant start_ = Clock::now();
  const std::shared_ptr<Recording> recording_ = std::make_shared<Recording>(
      [this] { thread_.TryPost([this] { WriteRows(/*at_end=*/false); }); });

  // Makes WriteRows wait for Open, since rows can arrive before the file opens.
  std::mutex mutex_;
  std::FILE* file_ = nullptr;
  int error_ = 0;
  uint64_t rows_ = 0;
  uint64_t granted_ = 0;
  std::chrono::duration<double, std::nano> mean_duration_ = {};
  std::vector<Recording::Row> refused_;
  internal::WorkerPool thread_{"berth-record", 1};
};

absl::StatusOr<Recorder> Recorder::Start(const Service& service,
                                         const std::string& path) {
  const Device first = service.device(0);
  BERTH_ASSIGN_OR_RETURN(auto handle, internal::Access::HandleOf(first));
  BERTH_RETURN_IF_ERROR(
      internal::Access::RuntimeOf(first).admission().CheckOpen());
  auto writer =
      internal::LeakInChild(std::make_shared<Writer>(std::move(handle), path));
  BERTH_RETURN_IF_ERROR(writer->Open());
  return Recorder(std::move(writer));
}

Recorder::~Recorder() {
  if (writer_ == nullptr) return;
  const absl::Status status = Stop().status();
  if (absl::IsDataLoss(status))
    internal::Log(LogLevel::kError, status.message());
}

absl::StatusOr<uint64_t> Recorder::Stop() {
  if (writer_ == nullptr)
    return absl::FailedPreconditionError("the recorder has stopped");
  return std::exchange(writer_, nullptr)->Close();
}

}  // namespace berth
