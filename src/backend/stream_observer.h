#ifndef BERTH_BACKEND_STREAM_OBSERVER_H_
#define BERTH_BACKEND_STREAM_OBSERVER_H_

#include <memory>
#include <utility>

#include "berth/backend.h"
#include "core/weak_list.h"

namespace berth::internal {

// Tells objects that store stream handles, such as arenas, before a stream is
// destroyed. An observer adds itself to WeakList<StreamObserver>, which is
// process-wide because a stream can be used with any device's memory.
class StreamObserver {
 public:
  virtual ~StreamObserver() = default;
  // `handle` is valid until this returns. Called on any thread, including the
  // stream's own, so it must not wait for the stream.
  virtual void BeforeStreamIsDestroyed(void* handle) = 0;
};

// Wraps a stream that Berth created, so that all observers are told before it
// is destroyed.
inline std::shared_ptr<backend::Stream> WithObservers(
    std::shared_ptr<backend::Stream> stream) {
  backend::Stream* const pointer = stream.get();
  return {pointer, [owner = std::move(stream)](backend::Stream*) mutable {
            for (const auto& weak : WeakList<StreamObserver>::Get().All()) {
              if (const auto observer = weak.lock())
                observer->BeforeStreamIsDestroyed(owner->handle());
            }
            owner = nullptr;
          }};
}

}  // namespace berth::internal

#endif  // BERTH_BACKEND_STREAM_OBSERVER_H_
