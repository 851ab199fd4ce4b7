// Names for the application's own streams and events.

#ifndef BERTH_STREAM_VIEW_H_
#define BERTH_STREAM_VIEW_H_

#include <cstdint>

// What CUstream and cudaStream_t, and CUevent and cudaEvent_t, point to.
struct CUstream_st;  // NOLINT(readability-identifier-naming)
struct CUevent_st;   // NOLINT(readability-identifier-naming)

namespace berth {

// A CUDA stream that the application owns. The default is CUDA's legacy default
// stream, as the calling thread's current device sees it.
class StreamView {
 public:
  constexpr StreamView() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): pass streams as they are.
  constexpr StreamView(CUstream_st* stream) : handle_(stream) {}

  constexpr void* handle() const { return handle_; }

  friend constexpr bool operator==(StreamView, StreamView) = default;

 private:
  void* handle_ = nullptr;
};

// Work of the application's that a request must follow: all that is queued on a
// stream, or the latest record of an event. It is captured by the call that
// takes it, so the stream or event may be reused or destroyed afterwards.
class After {
 public:
  enum class Kind : uint8_t { kNothing, kStream, kEvent };

  constexpr After() = default;
  // NOLINTBEGIN(google-explicit-constructor): `{.after = stream}` reads best.
  constexpr After(StreamView stream)
      : kind_(Kind::kStream), handle_(stream.handle()) {}
  constexpr After(CUstream_st* stream) : After(StreamView(stream)) {}
  constexpr After(CUevent_st* event) : kind_(Kind::kEvent), handle_(event) {}
  // NOLINTEND(google-explicit-constructor)

  constexpr Kind kind() const { return kind_; }
  constexpr void* handle() const { return handle_; }

 private:
  Kind kind_ = Kind::kNothing;
  void* handle_ = nullptr;
};

}  // namespace berth

#endif  // BERTH_STREAM_VIEW_H_
