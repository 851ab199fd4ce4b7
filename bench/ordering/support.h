// What the scenarios share.

#ifndef BERTH_BENCH_ORDERING_SUPPORT_H_
#define BERTH_BENCH_ORDERING_SUPPORT_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <future>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"
#include "bench/measure.h"
#include "berth/berth.h"
#include "core/status_macros.h"

namespace berth::bench {

using Word = uint32_t;

// The words of a buffer on the cpu back end, which the host can address.
inline std::span<Word> WordsOf(const DeviceRef<Word>& buffer) {
  return {buffer.data(), buffer.size()};
}

// `count` words that count up from `first`.
inline std::vector<Word> Sequence(size_t count, size_t first) {
  std::vector<Word> words(count);
  std::iota(words.begin(), words.end(), static_cast<Word>(first));
  return words;
}

inline absl::StatusOr<DeviceRef<Word>> BufferWith(const Device& device,
                                                  std::span<const Word> words) {
  BERTH_ASSIGN_OR_RETURN(DeviceRef<Word> buffer,
                         device.Allocate<Word>(words.size()).Get());
  std::ranges::copy(words, buffer.data());
  return buffer;
}

inline absl::Status CheckWords(absl::string_view what,
                               std::span<const Word> actual,
                               std::span<const Word> expected) {
  if (std::ranges::equal(actual, expected)) return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat(
      "%s is wrong at word %d", what,
      std::ranges::mismatch(actual, expected).in1 - actual.begin()));
}

inline absl::Status GetAll(std::vector<Future<void>>& futures) {
  absl::Status status;
  for (Future<void>& future : futures) status.Update(future.Get());
  return status;
}

template <typename T>
absl::Status CheckCancelled(Future<T>& future) {
  const absl::Status status = StatusOf(future.Get());
  if (absl::IsCancelled(status)) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(
      "a request that was cancelled while it waited gave ", status.ToString()));
}

// A stream that is busy until Release, or until it is destroyed.
class BlockedStream {
 public:
  static absl::StatusOr<BlockedStream> Create(const Device& device) {
    BERTH_ASSIGN_OR_RETURN(const Stream stream, Stream::Create(device));
    BlockedStream held(stream);
    BERTH_RETURN_IF_ERROR(stream.Call(
        [released = held.release_.get_future()] { released.wait(); }));
    return held;
  }

  const Stream& stream() const { return stream_; }
  void Release() { release_.set_value(); }

 private:
  explicit BlockedStream(const Stream& stream) : stream_(stream) {}

  Stream stream_;
  // Destroyed before `stream_`, which unblocks the stream if Release did not.
  std::promise<void> release_;
};

}  // namespace berth::bench

#endif  // BERTH_BENCH_ORDERING_SUPPORT_H_
