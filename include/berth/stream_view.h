// Names for the application's own streams and events.

#ifndef BERTH_STREAM_VIEW_H_
#define BERTH_STREAM_VIEW_H_

#include <cstdint>

// What CUstream and cudaStream_t, and CUevent and cudaEvent_t, point to.
struct CUstream_st;  // NOLINT(readability-identifier-naming)
struct CUevent_st;   // NOLINT(readability-identifier-naming)

namespace berth {

// Names a stream, and does not own it. A CUDA stream and a berth::Stream both
// convert to it. The default is the back end's default stream: for CUDA the
// legacy one, as the calling thread's current device sees it.
class StreamView {
 public:
  constexpr StreamView() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): pass streams as they are.
  constexpr StreamView(CUstream_st* stream) : StreamView(stream, "cuda") {}
  // For any back end's stream. Its name must last for good.
  constexpr StreamView(void* handle, const char* backend, int ordinal = -1)
      : handle_(handle), backend_(backend), ordinal_(ordinal) {}

  constexpr void* handle() const { return handle_; }
  // Empty for the default, which suits any.
  constexpr const char* backend() const { return backend_; }
  // Whose it is, which a default stream's handle does not say. -1 for the
  // calling thread's current device.
  constexpr int ordinal() const { return ordinal_; }

  // Compares handles, as with cudaStream_t, so all default streams are equal.
  friend constexpr bool operator==(StreamView a, StreamView b) {
    return a.handle_ == b.handle_;
  }

 private:
  void* handle_ = nullptr;
  const char* backend_ = "";
  int ordinal_ = -1;
};

// Work of the application's that a request must follow: all that is queued on a
// stream, or the latest record of an event. It is captured by the call that
// takes it, so the stream or event may be reused or destroyed afterwards.
// Prefer a stream or a berth::Event to a cudaEvent_t: when more than four of
// those are pending at once, or one is recorded again on another stream, a
// request may also wait for a record that an earlier request follows.
class After {
 public:
  enum class Kind : uint8_t { kNothing, kStream, kEvent };

  constexpr After() = default;
  // NOLINTBEGIN(google-explicit-constructor): `{.after = stream}` reads best.
  constexpr After(StreamView stream) : kind_(Kind::kStream), target_(stream) {}
  constexpr After(CUstream_st* stream) : After(StreamView(stream)) {}
  constexpr After(CUevent_st* event) : After(Event(event, "cuda")) {}
  // NOLINTEND(google-explicit-constructor)
  // For any back end's event. Its name must last for good.
  static constexpr After Event(void* handle, const char* backend) {
    After event(StreamView(handle, backend));
    event.kind_ = Kind::kEvent;
    return event;
  }

  constexpr Kind kind() const { return kind_; }
  // As StreamView's. For back ends: to record a berth::Event through the
  // driver, take Event::handle().
  constexpr void* handle() const { return target_.handle(); }
  constexpr const char* backend() const { return target_.backend(); }
  constexpr int ordinal() const { return target_.ordinal(); }

 private:
  Kind kind_ = Kind::kNothing;
  StreamView target_;
};

}  // namespace berth

#endif  // BERTH_STREAM_VIEW_H_
