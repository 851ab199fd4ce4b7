#include <algorithm>
#include <cstddef>
#include <functional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "bench/measure.h"
#include "bench/ordering/scenario.h"
#include "bench/ordering/support.h"
#include "core/size.h"

namespace berth::bench {
namespace {

using internal::kKiB;
using internal::kMiB;

// Requests on one buffer, which earlier work blocks.
class BlockedRequests {
 public:
  // The buffer's contents before the first request. It is large for fills, so
  // that each takes several copies. Otherwise it is small, so that moving its
  // bytes does not hide the cost of ordering.
  static std::vector<Word> InitialWords(Backlog backlog) {
    const size_t bytes = backlog == Backlog::kFills ? kMiB : 64 * kKiB;
    return Sequence(bytes / sizeof(Word), 1);
  }

  BlockedRequests(const Service& service, DeviceRef<Word> buffer,
                  Backlog backlog)
      : service_(service),
        buffer_(std::move(buffer)),
        backlog_(backlog),
        read_back_(buffer_.size()),
        expected_(InitialWords(backlog)) {}

  absl::Status Send(size_t count) {
    for (size_t i = 0; i < count; ++i) {
      if (backlog_ == Backlog::kFills) {
        last_fill_ = static_cast<Word>(i + 1);
        futures_.push_back(service_.Fill(buffer_, last_fill_));
      } else if (backlog_ == Backlog::kCancelledCopies) {
        Future<void> read = service_.Copy(read_back_, buffer_);
        read.Cancel();
        BERTH_RETURN_IF_ERROR(CheckCancelled(read));
      } else if (i % 2 == 0) {
        const size_t index = i / 2 % buffer_.size();
        expected_[index] = marker_[0];
        futures_.push_back(service_.Copy(buffer_.Slice(index, 1), marker_));
      } else {
        futures_.push_back(service_.Copy(read_back_, buffer_));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Wait() { return GetAll(futures_); }

  // The count must have been even, so that overlapping copies end with a read.
  absl::Status Check() {
    if (backlog_ == Backlog::kFills) std::ranges::fill(expected_, last_fill_);
    BERTH_RETURN_IF_ERROR(
        CheckWords("the buffer", WordsOf(buffer_), expected_));
    if (backlog_ != Backlog::kOverlappingCopies) {
      std::ranges::fill(expected_, 0);
    }
    return CheckWords("what was read back", read_back_, expected_);
  }

 private:
  const Service& service_;
  const DeviceRef<Word> buffer_;
  const Backlog backlog_;
  const HostBuf<Word> marker_{std::vector<Word>{0xdeadbeef}};
  const HostBuf<Word> read_back_;
  std::vector<Word> expected_;
  Word last_fill_ = 0;
  std::vector<Future<void>> futures_;
};

// Uploads to a buffer that no other request touches.
class UnrelatedCopy {
 public:
  static absl::StatusOr<UnrelatedCopy> Create(const Service& service) {
    BERTH_ASSIGN_OR_RETURN(DeviceRef<Word> to,
                           service.device(0).Allocate<Word>(kWords).Get());
    return UnrelatedCopy(service, std::move(to));
  }

  // Seconds from the call to the reply. If `meanwhile` is given, it runs once
  // the copy is sent, and the time starts when it returns.
  absl::StatusOr<double> Time(
      CopyOptions options,
      const std::function<absl::Status()>& meanwhile = nullptr) const {
    std::ranges::fill(WordsOf(to_), 0);
    Stopwatch watch;
    Future<void> copy = service_->Copy(to_, from_, options);
    if (meanwhile) {
      BERTH_RETURN_IF_ERROR(meanwhile());
      watch = Stopwatch();
    }
    BERTH_RETURN_IF_ERROR(copy.Get());
    const double seconds = watch.seconds();
    BERTH_RETURN_IF_ERROR(CheckWords("an unrelated copy", WordsOf(to_), from_));
    return seconds;
  }

 private:
  static constexpr size_t kWords = 1024;

  UnrelatedCopy(const Service& service, DeviceRef<Word> to)
      : service_(&service), to_(std::move(to)) {}

  const Service* service_;
  DeviceRef<Word> to_;
  HostBuf<Word> from_{Sequence(kWords, 1)};
};

absl::StatusOr<double> MedianLatency(const Trial& trial) {
  std::vector<double> samples(15);
  for (double& sample : samples) {
    BERTH_ASSIGN_OR_RETURN(sample, trial());
  }
  return Quantile(std::move(samples), 0.5);
}

std::string WithNoneQueued(double seconds) {
  return absl::StrFormat("%.1f us with none queued", seconds / kMicro);
}

}  // namespace

Costs BehindBusyStream(size_t count, Backlog backlog) {
  BERTH_ASSIGN_OR_RETURN(const Service service,
                         Service::Start({.devices = "cpu=64MiB"}));
  const Device device = service.device(0);
  const HostBuf<Word> initial(BlockedRequests::InitialWords(backlog));
  BERTH_ASSIGN_OR_RETURN(const DeviceRef<Word> buffer,
                         BufferWith(device, std::vector<Word>(initial.size())));
  BERTH_ASSIGN_OR_RETURN(const UnrelatedCopy unrelated,
                         UnrelatedCopy::Create(service));
  const Trial normal = [&] { return unrelated.Time({}); };
  const Trial urgent = [&] {
    return unrelated.Time({.priority = Priority::kUrgent});
  };
  BERTH_ASSIGN_OR_RETURN(BlockedStream busy, BlockedStream::Create(device));
  Future<void> first = service.Copy(buffer, initial, {.after = busy.stream()});
  BERTH_ASSIGN_OR_RETURN(const double normal_alone, MedianLatency(normal));
  BERTH_ASSIGN_OR_RETURN(const double urgent_alone, MedianLatency(urgent));

  BlockedRequests requests(service, buffer, backlog);
  // The reply to one more copy shows that the device has seen all of them.
  BERTH_ASSIGN_OR_RETURN(const double to_queue, Time([&] {
                           BERTH_RETURN_IF_ERROR(requests.Send(count));
                           return normal().status();
                         }));
  BERTH_ASSIGN_OR_RETURN(const double normal_beside, MedianLatency(normal));
  BERTH_ASSIGN_OR_RETURN(const double urgent_beside, MedianLatency(urgent));
  BERTH_ASSIGN_OR_RETURN(const double to_finish, Time([&] {
                           busy.Release();
                           BERTH_RETURN_IF_ERROR(first.Get());
                           return requests.Wait();
                         }));
  BERTH_RETURN_IF_ERROR(requests.Check());
  return std::vector<Cost>{{"queueing each", Divide(to_queue, count)},
                           {"finishing each", Divide(to_finish, count)},
                           {.what = "an unrelated copy",
                            .seconds = normal_beside,
                            .note = WithNoneQueued(normal_alone)},
                           {.what = "an unrelated urgent copy",
                            .seconds = urgent_beside,
                            .note = WithNoneQueued(urgent_alone)}};
}

Costs BehindMigration(size_t count, Backlog backlog) {
  BERTH_ASSIGN_OR_RETURN(Service service,
                         Service::Start({.devices = "cpu=2x64MiB"}));
  const std::vector<Word> initial = BlockedRequests::InitialWords(backlog);
  const std::vector<Word> saved_words = Sequence(1024, 7);
  BERTH_ASSIGN_OR_RETURN(const DeviceRef<Word> buffer,
                         BufferWith(service.device(0), initial));
  BERTH_ASSIGN_OR_RETURN(
      const DeviceRef<Word> saved,
      BufferWith(service.device(0), std::vector<Word>(saved_words.size())));
  BERTH_ASSIGN_OR_RETURN(
      DeviceRef<Word> filler,
      service.device(1).Allocate<Word>(64 * kMiB / sizeof(Word)).Get());
  std::ranges::copy(saved_words, filler.data());
  BlockedRequests requests(service, buffer, backlog);

  const Stopwatch watch;
  Future<DeviceRef<Word>> migration =
      service.Migrate(buffer, {.wait = absl::InfiniteDuration()});
  BERTH_RETURN_IF_ERROR(requests.Send(count));
  Future<void> save = service.Copy(saved, filler.Slice(0, saved.size()));
  filler = {};
  BERTH_RETURN_IF_ERROR(save.Get());
  BERTH_ASSIGN_OR_RETURN(const DeviceRef<Word> moved, migration.Get());
  BERTH_RETURN_IF_ERROR(requests.Wait());
  const double seconds = watch.seconds();

  BERTH_RETURN_IF_ERROR(service.Shutdown(absl::InfiniteFuture()));
  BERTH_RETURN_IF_ERROR(requests.Check());
  BERTH_RETURN_IF_ERROR(
      CheckWords("the saved buffer", WordsOf(saved), saved_words));
  BERTH_RETURN_IF_ERROR(
      CheckWords("the migrated buffer", WordsOf(moved), initial));
  return std::vector<Cost>{{"each", Divide(seconds, count)}};
}

Costs UrgentReadOfShuffledWrites(size_t count) {
  BERTH_ASSIGN_OR_RETURN(const Service service,
                         Service::Start({.devices = "cpu=64MiB"}));
  const Device device = service.device(0);
  BERTH_ASSIGN_OR_RETURN(const UnrelatedCopy unrelated,
                         UnrelatedCopy::Create(service));
  BERTH_ASSIGN_OR_RETURN(const DeviceRef<Word> buffer,
                         BufferWith(device, std::vector<Word>(count)));
  const HostBuf<Word> source(Sequence(count, 1));
  const HostBuf<Word> read_back(count);
  std::vector<Word> order = Sequence(count, 0);
  std::ranges::shuffle(order, std::mt19937_64(count));
  BERTH_ASSIGN_OR_RETURN(BlockedStream busy, BlockedStream::Create(device));
  std::vector<Future<void>> copies;
  copies.reserve(count + 1);
  for (const Word i : order) {
    copies.push_back(service.Copy(buffer.Slice(i, 1), source.Slice(i, 1),
                                  {.after = busy.stream()}));
  }
  // The reply to another copy shows that the device has seen those before it.
  BERTH_RETURN_IF_ERROR(unrelated.Time({}).status());
  const Stopwatch watch;
  copies.push_back(
      service.Copy(read_back, buffer, {.priority = Priority::kUrgent}));
  BERTH_RETURN_IF_ERROR(unrelated.Time({}).status());
  const double seconds = watch.seconds();
  busy.Release();
  BERTH_RETURN_IF_ERROR(GetAll(copies));
  BERTH_RETURN_IF_ERROR(CheckWords("what was read back", read_back, source));
  return std::vector<Cost>{{"for each write", Divide(seconds, count)}};
}

Costs BesideStreamWaiters(size_t count, StreamWaiter waiter) {
  BERTH_ASSIGN_OR_RETURN(const Service service,
                         Service::Start({.devices = "cpu=1GiB"}));
  const Device device = service.device(0);
  BERTH_ASSIGN_OR_RETURN(const UnrelatedCopy unrelated,
                         UnrelatedCopy::Create(service));
  BERTH_ASSIGN_OR_RETURN(const Stream other, Stream::Create(device));
  const Trial lateness = [&]() -> absl::StatusOr<double> {
    BERTH_RETURN_IF_ERROR(
        other.Call([] { absl::SleepFor(absl::Milliseconds(5)); }));
    return unrelated.Time({.after = other},
                          [&] { return other.Synchronize(); });
  };
  BERTH_ASSIGN_OR_RETURN(const double alone, MedianLatency(lateness));

  const HostBuf<Word> source(Sequence(count, 1));
  BERTH_ASSIGN_OR_RETURN(const DeviceRef<Word> target,
                         BufferWith(device, std::vector<Word>(count)));
  std::vector<DeviceRef<Word>> used(waiter == StreamWaiter::kCopy ? 0 : count);
  for (DeviceRef<Word>& buffer : used) {
    BERTH_ASSIGN_OR_RETURN(buffer, device.Allocate<Word>(1).Get());
  }
  BERTH_ASSIGN_OR_RETURN(BlockedStream busy, BlockedStream::Create(device));

  const Stopwatch watch;
  std::vector<Future<void>> copies;
  for (size_t i = 0; i < count; ++i) {
    if (waiter == StreamWaiter::kCopy) {
      copies.push_back(service.Copy(target.Slice(i, 1), source.Slice(i, 1),
                                    {.after = busy.stream()}));
    } else {
      BERTH_RETURN_IF_ERROR(
          std::exchange(used[i], {}).RecordUse(busy.stream()));
    }
  }
  BERTH_RETURN_IF_ERROR(unrelated.Time({}).status());
  const double to_queue = watch.seconds();
  BERTH_ASSIGN_OR_RETURN(const double beside, MedianLatency(lateness));
  BERTH_RETURN_IF_ERROR(CheckWords("what waits for the stream", WordsOf(target),
                                   std::vector<Word>(count)));
  busy.Release();
  BERTH_RETURN_IF_ERROR(GetAll(copies));
  if (waiter == StreamWaiter::kCopy) {
    BERTH_RETURN_IF_ERROR(CheckWords("the buffer", WordsOf(target), source));
  }
  return std::vector<Cost>{{"queueing each", Divide(to_queue, count)},
                           {.what = "delay after another stream",
                            .seconds = beside,
                            .note = WithNoneQueued(alone)}};
}

}  // namespace berth::bench
