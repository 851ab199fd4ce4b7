// The application's streams and events on the cpu back end.

#ifndef BERTH_BACKEND_CPU_CPU_STREAM_H_
#define BERTH_BACKEND_CPU_CPU_STREAM_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "backend/backend.h"
#include "core/clock.h"
#include "core/worker_pool.h"

namespace berth::internal::cpu {

// How many of one stream's functions have finished. Thread-safe.
class StreamProgress {
 public:
  void Advance() {
    const std::lock_guard lock(mutex_);
    ++finished_;
    advanced_.notify_all();
  }
  bool HasReached(uint64_t count) const { return finished_.load() >= count; }
  void Await(uint64_t count) {
    std::unique_lock lock(mutex_);
    advanced_.wait(lock, [&] { return HasReached(count); });
  }

 private:
  std::mutex mutex_;
  std::condition_variable advanced_;
  std::atomic<uint64_t> finished_ = 0;
};

// The point after a stream's first `count` functions. May outlive the stream.
struct StreamMark {
  std::shared_ptr<StreamProgress> progress = nullptr;
  uint64_t count = 0;

  bool reached() const { return count == 0 || progress->HasReached(count); }
  void Await() const {
    if (count != 0) progress->Await(count);
  }
};

// A stream that runs host functions in order, on its own thread.
class CpuStream final : public backend::Stream,
                        public std::enable_shared_from_this<CpuStream> {
 public:
  // `default_stream` is null if this stream is itself the processor's default.
  explicit CpuStream(std::shared_ptr<CpuStream> default_stream)
      : default_stream_(std::move(default_stream)) {}
  ~CpuStream() override;

  CpuStream& Resolve(void* handle);
  // The point that `after` names: a stream's end, or an event's latest record.
  absl::StatusOr<StreamMark> MarkOf(After after);
  // The point after all work queued so far. Fails during graph capture.
  absl::StatusOr<StreamMark> End();

  void* handle() const override {
    return default_stream_ == nullptr ? nullptr : const_cast<CpuStream*>(this);
  }
  absl::StatusOr<bool> Query() override;
  absl::Status Synchronize() override;
  absl::Status Wait(After after) override;
  absl::Status Call(Task function) override;
  absl::Status FillUniform(const backend::UniformFill& fill) override;
  absl::Status BeginCapture() override;
  absl::StatusOr<std::unique_ptr<backend::Graph>> EndCapture() override;

 private:
  const std::shared_ptr<CpuStream> default_stream_;
  const std::shared_ptr<StreamProgress> progress_ =
      std::make_shared<StreamProgress>();
  std::mutex mutex_;
  uint64_t queued_ = 0;
  // The functions captured so far. Set only during graph capture.
  std::optional<std::vector<Task>> captured_;
  std::unique_ptr<WorkerPool> thread_ =
      std::make_unique<WorkerPool>("berth-stream", 1);
};

class CpuEvent final : public backend::Event {
 public:
  // `any_stream` is used only to resolve the processor's stream handles.
  explicit CpuEvent(std::shared_ptr<CpuStream> any_stream)
      : any_stream_(std::move(any_stream)) {}

  StreamMark mark() const { return latest().mark; }

  void* handle() const override { return const_cast<CpuEvent*>(this); }
  absl::Status Record(StreamView stream) override;
  absl::StatusOr<bool> Query() override { return mark().reached(); }
  absl::Status Synchronize() override;
  absl::StatusOr<absl::Duration> Since(backend::Event& start) override;

 private:
  struct Stamp {
    StreamMark mark;
    // The time at which the stream reached `mark`. Valid once mark.reached().
    std::shared_ptr<const Instant> time;
  };

  Stamp latest() const;

  const std::shared_ptr<CpuStream> any_stream_;
  mutable std::mutex mutex_;
  Stamp latest_;
};

}  // namespace berth::internal::cpu

#endif  // BERTH_BACKEND_CPU_CPU_STREAM_H_
