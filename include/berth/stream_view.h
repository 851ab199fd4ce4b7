// Non-owning references to the application's own streams and events.

#ifndef BERTH_STREAM_VIEW_H_
#define BERTH_STREAM_VIEW_H_

#include <cstdint>

// What CUstream and cudaStream_t, and CUevent and cudaEvent_t, point to.
struct CUstream_st;  // NOLINT(readability-identifier-naming)
struct CUevent_st;   // NOLINT(readability-identifier-naming)

namespace berth {

// A non-owning reference to a stream. A CUDA stream and a berth::Stream both
// convert to it. A default-constructed view means the back end's default
// stream: on CUDA, the legacy default stream of the calling thread's current
// device.
class StreamView {
 public:
  constexpr StreamView() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): pass streams as they are.
  constexpr StreamView(CUstream_st* stream) : StreamView(stream, "cuda") {}
  // For any back end's stream. The string `backend` must never be freed.
  constexpr StreamView(void* handle, const char* backend, int ordinal = -1)
      : handle_(handle), backend_(backend), ordinal_(ordinal) {}

  constexpr void* handle() const { return handle_; }
  // The back end's name. Empty for a default view, which any back end accepts.
  constexpr const char* backend() const { return backend_; }
  // The ordinal of the stream's device, which a default stream's handle does
  // not identify. -1 means the calling thread's current device.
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

// Application work that a request must wait for: everything now queued on a
// stream, or the latest record of an event. The call that takes an After
// captures that point, so the stream or event may be reused or destroyed
// afterwards.
//
// Prefer a stream or a berth::Event to a raw cudaEvent_t. When more than four
// raw events are pending at once, or one is recorded again on another stream, a
// request may also wait needlessly for an earlier request's event.
class After {
 public:
  enum class Kind : uint8_t { kNothing, kStream, kEvent };

  constexpr After() = default;
  // NOLINTBEGIN(google-explicit-constructor): `{.after = stream}` reads best.
  constexpr After(StreamView stream) : kind_(Kind::kStream), target_(stream) {}
  constexpr After(CUstream_st* stream) : After(StreamView(stream)) {}
  constexpr After(CUevent_st* event) : After(Event(event, "cuda")) {}
  // NOLINTEND(google-explicit-constructor)
  // For any back end's event. The string `backend` must never be freed.
  static constexpr After Event(void* handle, const char* backend) {
    After event(StreamView(handle, backend));
    event.kind_ = Kind::kEvent;
    return event;
  }

  constexpr Kind kind() const { return kind_; }
  // handle(), backend() and ordinal() mean the same as in StreamView, and are
  // meant for back ends. To record a berth::Event through the driver, use
  // Event::handle() instead.
  constexpr void* handle() const { return target_.handle(); }
  constexpr const char* backend() const { return target_.backend(); }
  constexpr int ordinal() const { return target_.ordinal(); }

 private:
  Kind kind_ = Kind::kNothing;
  StreamView target_;
};

}  // namespace berth

#endif  // BERTH_STREAM_VIEW_H_
