// Checkpoint::Load: allocates a buffer on each device that the model needs, and
// copies the tensors into them, in the order in which they are stored.

#include <algorithm>
#include <deque>
#include <list>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "backend/cpu/huge_page_scope.h"
#include "berth/checkpoint.h"
#include "checkpoint/checkpoint_request.h"
#include "checkpoint/load_plan.h"
#include "checkpoint/spillable_load.h"
#include "checkpoint/split.h"
#include "core/user_code.h"
#include "service/access.h"
#include "service/allocate.h"
#include "service/copy.h"

namespace berth::internal {
namespace {

// A load is sent as a series of CopyLists of at most this size, with a few in
// flight. That bounds its host memory, and lets other copies go between them.
constexpr uint64_t kLoadBatchBytes = 64 * kMiB;
constexpr size_t kLoadBatchEntries = 4096;
constexpr uint64_t kLoadBatchesInFlight = 3;

using DeviceBuffers = std::vector<DeviceRef<std::byte>>;

// The devices that an allocation with `options` could use.
std::vector<DeviceRoom> RoomsFor(const Runtime& runtime,
                                 const AllocateOptions& options) {
  std::vector<DeviceRoom> rooms;
  for (int device = 0; device < runtime.device_count(); ++device) {
    const DeviceLoad load =
        runtime.device(device).ReadLoad(/*count_dropped_as_free=*/true).load;
    if (options.devices.contains(device) && load.health == Health::kHealthy &&
        load.compute_capability >= options.min_compute_capability) {
      rooms.push_back(
          {device,
           SaturatingSub(load.free_bytes + load.spillable_bytes,
                         options.min_free_bytes),
           SaturatingSub(load.total_bytes, options.min_free_bytes)});
    }
  }
  return rooms;
}

// A file that was written after Open may no longer match the header read then.
absl::Status CheckUnchanged(const CheckpointContents& contents) {
  for (const CheckpointFile& file : contents.files) {
    BERTH_ASSIGN_OR_RETURN(const FileBlock::Version now,
                           file.block().ReadVersion());
    if (now == file.version) continue;
    return absl::DataLossError(absl::StrFormat(
        "%s has been written since the checkpoint was opened: it had %d bytes, "
        "and now has %d",
        file.block().path(), file.version.bytes, now.bytes));
  }
  return absl::OkStatus();
}

class LoadRequest final : public CheckpointRequest<TensorMap> {
 public:
  LoadRequest(const Runtime& runtime, AdmissionLimiter::Permit permit,
              std::shared_ptr<const CheckpointContents> contents,
              std::vector<PlannedTensor> tensors, const LoadOptions& options)
      : CheckpointRequest(runtime, std::move(permit)),
        contents_(std::move(contents)),
        tensors_(std::move(tensors)),
        on_progress_(options.on_progress) {
    for (const PlannedTensor& tensor : tensors_) total_bytes_ += tensor.bytes();
  }

  void Start(Future<DeviceBuffers> allocation) {
    ContinueAfter(std::move(allocation),
                  [this](absl::StatusOr<DeviceBuffers> buffers) {
                    status_ = buffers.status();
                    if (buffers.ok()) {
                      buffers_ = *std::move(buffers);
                      status_ = PrepareBuffers();
                    }
                    Continue();
                  });
  }

 private:
  struct SentBatch {
    Future<void> copy;
    uint64_t bytes = 0;
  };

  absl::Status PrepareBuffers() {
    for (size_t i = 0; i < buffers_.size(); ++i) {
      const DeviceRef<std::byte>& buffer = buffers_[i];
      if (ViewOf(buffer).block()->is_spillable()) {
        BERTH_ASSIGN_OR_RETURN(FileBacking files,
                               BackingOf(*contents_, tensors_, i));
        spillable_.emplace_back(ViewOf(buffer), std::move(files));
      } else if (runtime().properties(buffer.device()).backend == "cpu") {
        huge_pages_.emplace_back(std::span(buffer.data(), buffer.size()));
      }
    }
    return absl::OkStatus();
  }

  // Sends batches until enough are in flight, and waits for the oldest.
  void Continue() {
    if (cancelled())
      status_.Update(absl::CancelledError("the load was cancelled"));
    while (status_.ok() && next_tensor_ < tensors_.size() &&
           in_flight_.size() < MostBatchesInFlight()) {
      in_flight_.push_back(SendBatch());
    }
    // Even after a failure, the buffers are free only once every copy has
    // ended.
    if (in_flight_.empty()) return Complete();
    if (!status_.ok()) {
      for (const SentBatch& batch : in_flight_) batch.copy.Cancel();
    }
    SentBatch oldest = std::move(in_flight_.front());
    in_flight_.pop_front();
    ContinueAfter(std::move(oldest.copy),
                  [this, bytes = oldest.bytes](const absl::Status& copied) {
                    if (!cancelled()) status_.Update(copied);
                    loaded_bytes_ += bytes;
                    if (!cancelled() && status_.ok()) ReportProgress();
                    Continue();
                  });
  }

  // A load must not fill a device's queue by itself, however small its limits.
  size_t MostBatchesInFlight() const {
    const AdmissionLimiter& queue = runtime().device(0).inbox.copies;
    return std::clamp<uint64_t>(
        std::min(queue.limit(), queue.byte_limit() / kLoadBatchBytes), 1,
        kLoadBatchesInFlight);
  }

  SentBatch SendBatch() {
    CopyList list;
    uint64_t bytes = 0;
    while (next_tensor_ < tensors_.size() && bytes < kLoadBatchBytes &&
           list.size() < kLoadBatchEntries) {
      const PlannedTensor& tensor = tensors_[next_tensor_];
      if (tensor.bytes() != 0) {
        const uint64_t added = AddPartOf(tensor, kLoadBatchBytes - bytes, list);
        bytes += added;
        tensor_bytes_sent_ += added;
      }
      if (tensor_bytes_sent_ == tensor.bytes()) {
        ++next_tensor_;
        tensor_bytes_sent_ = 0;
      }
    }
    return {SendCopyList(&runtime(), std::move(list), {}), bytes};
  }

  // Adds the next whole rows of `tensor`, or part of one row, up to
  // `most_bytes`. Returns the bytes added.
  uint64_t AddPartOf(const PlannedTensor& tensor, uint64_t most_bytes,
                     CopyList& list) const {
    const uint64_t row = tensor_bytes_sent_ / tensor.row_bytes;
    const uint64_t column = tensor_bytes_sent_ % tensor.row_bytes;
    const uint64_t width = std::min(tensor.row_bytes - column, most_bytes);
    const uint64_t rows = width < tensor.row_bytes
                              ? 1
                              : std::min(tensor.rows - row, most_bytes / width);
    const FileRange<std::byte> from(contents_->files[tensor.file].view.Slice(
        tensor.file_offset + row * tensor.pitch + column,
        (rows - 1) * tensor.pitch + width, 1));
    const DeviceRef<std::byte> to = buffers_[tensor.buffer].Slice(
        tensor.buffer_offset + tensor_bytes_sent_, rows * width);
    if (rows == 1) {
      list.Add(to, from);
    } else {
      list.AddRows(to, width, from, tensor.pitch, width, rows);
    }
    return rows * width;
  }

  void ReportProgress() {
    if (on_progress_ == nullptr) return;
    status_ = CatchAsStatus("on_progress", [&] {
      on_progress_(loaded_bytes_, total_bytes_);
      return absl::OkStatus();
    });
  }

  absl::StatusOr<TensorMap> TakeResult() {
    // If a file has shrunk, this explains a failed read better than its error.
    if (status_.ok() || absl::IsOutOfRange(status_))
      BERTH_RETURN_IF_ERROR(CheckUnchanged(*contents_));
    if (runtime().admission().closed() && absl::IsFailedPrecondition(status_))
      return absl::CancelledError("the service shut down during the load");
    BERTH_RETURN_IF_ERROR(status_);
    TensorMap model;
    for (PlannedTensor& tensor : tensors_) {
      model.insert_or_assign(
          tensor.info->name,
          Tensor(buffers_[tensor.buffer].Slice(tensor.buffer_offset,
                                               tensor.bytes()),
                 tensor.info->dtype, std::move(tensor.shape)));
    }
    return model;
  }

  // A Canceller can keep this object alive, so let go of all that it holds.
  void Complete() {
    if (status_.ok() && tensors_.empty()) ReportProgress();
    absl::StatusOr<TensorMap> result = TakeResult();
    if (!result.ok()) result = AboutPath(contents_->path, result.status());
    huge_pages_.clear();
    spillable_.clear();
    buffers_.clear();
    tensors_ = std::vector<PlannedTensor>();
    contents_ = nullptr;
    on_progress_ = nullptr;
    Finish(std::move(result));
  }

  std::shared_ptr<const CheckpointContents> contents_;
  std::vector<PlannedTensor> tensors_;
  std::function<void(uint64_t, uint64_t)> on_progress_;
  DeviceBuffers buffers_;
  std::list<cpu::HugePageScope> huge_pages_;
  std::list<SpillableLoad> spillable_;

  // Where the next batch starts.
  size_t next_tensor_ = 0;
  uint64_t tensor_bytes_sent_ = 0;
  std::deque<SentBatch> in_flight_;
  uint64_t loaded_bytes_ = 0;
  uint64_t total_bytes_ = 0;
  // The first failure.
  absl::Status status_;
};

absl::StatusOr<StatePtr<TensorMap>> SendLoad(
    const Runtime& runtime,
    const std::shared_ptr<const CheckpointContents>& contents,
    const LoadOptions& options) {
  BERTH_RETURN_IF_ERROR(runtime.admission().Check());
  BERTH_RETURN_IF_ERROR(CheckUnchanged(*contents));
  absl::StatusOr<std::vector<PlannedTensor>> tensors =
      SelectTensors(*contents, options);
  if (!tensors.ok()) return Annotate(tensors.status(), contents->path);
  absl::StatusOr<std::vector<int>> devices = std::vector<int>();
  if (options.split)
    devices = SplitOverDevices(RoomsFor(runtime, options.allocate), *tensors);
  if (!devices.ok()) return Annotate(devices.status(), contents->path);

  BERTH_ASSIGN_OR_RETURN(AdmissionLimiter::Permit permit,
                         AdmitCheckpointRequest(runtime));
  absl::StatusOr<StatePtr<std::vector<View>>> allocation = AllocateOnDevices(
      runtime, LayOutTensors(*tensors), *std::move(devices), options.allocate);
  if (!allocation.ok()) return Annotate(allocation.status(), contents->path);
  auto load = MakeRef<LoadRequest>(runtime, std::move(permit), contents,
                                   *std::move(tensors), options);
  load->Start(Future<DeviceBuffers>(*std::move(allocation)));
  return StatePtr<TensorMap>(std::move(load));
}

}  // namespace
}  // namespace berth::internal

namespace berth {

Future<TensorMap> Checkpoint::Load(const Service& service,
                                   const LoadOptions& options) const {
  return Future<TensorMap>(internal::SendOrRefuse<TensorMap>(
      internal::Access::RuntimeOf(service),
      [&](const internal::Runtime& runtime) {
        return internal::SendLoad(runtime, contents_, options);
      }));
}

}  // namespace berth
