#include "backend/cpu/cpu_stream.h"

#include "backend/uniform.h"
#include "core/errors.h"
#include "core/status_macros.h"
#include "core/thread.h"

namespace berth::internal::cpu {
namespace {

class CpuGraph final : public backend::Graph {
 public:
  CpuGraph(std::shared_ptr<CpuStream> any_stream, std::vector<Task> functions)
      : any_stream_(std::move(any_stream)), work_(std::make_shared<Work>()) {
    work_->functions = std::move(functions);
  }

  absl::Status Launch(StreamView stream) override {
    return any_stream_->Resolve(stream.handle()).Call([work = work_] {
      // As on a GPU, launches of one graph never overlap.
      const std::lock_guard lock(work->mutex);
      for (Task& function : work->functions) function();
    });
  }

 private:
  struct Work {
    std::mutex mutex;
    std::vector<Task> functions;
  };

  const std::shared_ptr<CpuStream> any_stream_;
  const std::shared_ptr<Work> work_;
};

}  // namespace

// A queued function may drop the last handle, which runs this destructor on the
// stream's own thread. That thread cannot join itself, so another thread does.
CpuStream::~CpuStream() {
  if (thread_->OwnsThisThread())
    StopOnAnotherThread([last = std::move(thread_)] {});
}

CpuStream& CpuStream::Resolve(void* handle) {
  if (handle != nullptr) return *static_cast<CpuStream*>(handle);
  return default_stream_ == nullptr ? *this : *default_stream_;
}

absl::StatusOr<StreamMark> CpuStream::MarkOf(After after) {
  if (after.kind() == After::Kind::kStream)
    return Resolve(after.handle()).End();
  if (after.kind() == After::Kind::kNothing) return StreamMark();
  return static_cast<CpuEvent*>(after.handle())->mark();
}

absl::StatusOr<StreamMark> CpuStream::End() {
  const std::lock_guard lock(mutex_);
  if (!captured_) return StreamMark{progress_, queued_};
  return absl::InvalidArgumentError(
      "the stream is capturing a graph, so its work is not running");
}

absl::StatusOr<bool> CpuStream::Query() {
  BERTH_ASSIGN_OR_RETURN(const StreamMark end, End());
  return end.reached();
}

absl::Status CpuStream::Synchronize() {
  if (thread_->OwnsThisThread()) {
    return absl::FailedPreconditionError(
        "a function on a stream cannot wait for that stream");
  }
  BERTH_ASSIGN_OR_RETURN(const StreamMark end, End());
  end.Await();
  return absl::OkStatus();
}

absl::Status CpuStream::Wait(After after) {
  BERTH_ASSIGN_OR_RETURN(StreamMark mark, MarkOf(after));
  if (mark.reached()) return absl::OkStatus();
  return Call([mark = std::move(mark)] { mark.Await(); });
}

absl::Status CpuStream::Call(Task function) {
  const std::lock_guard lock(mutex_);
  if (captured_) {
    captured_->push_back(std::move(function));
    return absl::OkStatus();
  }
  // Never run the function inline: it may block, or use this stream.
  if (!thread_->Prepare()) return NoThread("a stream");
  ++queued_;
  thread_->Post(
      [progress = progress_, function = std::move(function)]() mutable {
        std::exchange(function, nullptr)();
        progress->Advance();
      });
  return absl::OkStatus();
}

absl::Status CpuStream::FillUniform(const backend::UniformFill& fill) {
  const UniformJob job{reinterpret_cast<uintptr_t>(fill.to), fill.count,
                       fill.seed, fill.offset,
                       static_cast<uint32_t>(fill.type)};
  return Call(
      [job] { internal::FillUniform(job, /*thread=*/0, /*threads=*/1); });
}

absl::Status CpuStream::BeginCapture() {
  const std::lock_guard lock(mutex_);
  if (captured_)
    return absl::InvalidArgumentError(
        "the stream is capturing a graph already");
  captured_.emplace();
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<backend::Graph>> CpuStream::EndCapture() {
  const std::lock_guard lock(mutex_);
  return std::make_unique<CpuGraph>(default_stream_,
                                    *std::exchange(captured_, std::nullopt));
}

absl::Status CpuEvent::Record(StreamView stream) {
  CpuStream& target = any_stream_->Resolve(stream.handle());
  BERTH_RETURN_IF_ERROR(target.End().status());
  const auto time = std::make_shared<Instant>();
  BERTH_RETURN_IF_ERROR(target.Call([time] { *time = Clock::now(); }));
  BERTH_ASSIGN_OR_RETURN(StreamMark end, target.End());
  const std::lock_guard lock(mutex_);
  latest_ = {std::move(end), time};
  return absl::OkStatus();
}

absl::Status CpuEvent::Synchronize() {
  mark().Await();
  return absl::OkStatus();
}

absl::StatusOr<absl::Duration> CpuEvent::Since(backend::Event& start) {
  const Stamp from = static_cast<CpuEvent&>(start).latest();
  const Stamp to = latest();
  if (from.time == nullptr || to.time == nullptr || !from.mark.reached() ||
      !to.mark.reached()) {
    return absl::FailedPreconditionError(
        "both events must have been recorded, and reached");
  }
  return absl::FromChrono(*to.time - *from.time);
}

CpuEvent::Stamp CpuEvent::latest() const {
  const std::lock_guard lock(mutex_);
  return latest_;
}

}  // namespace berth::internal::cpu
