#ifndef BERTH_PYTHON_STREAMS_H_
#define BERTH_PYTHON_STREAMS_H_

#include <utility>

#include "berth/stream.h"
#include "berth/stream_view.h"
#include "bindings/arguments.h"

namespace berth::python {

// The Python class Stream.
struct PyStream {
  explicit PyStream(const Stream& handle, nb::handle foreign = {})
      : wrapped(nb::borrow(foreign)), stream(handle) {}

  // The other library's stream object, if this wraps one.
  nb::object wrapped;
  // Dropping a cpu device's stream waits for the functions on it.
  BlockingHandle<Stream> stream;
};

using StreamArgument = Annotated<"berth.typing.StreamLike">;
using AfterArgument = Annotated<"berth.typing.After">;

// Reads a Stream, another library's CUDA stream, or a cudaStream_t as an
// integer. The result is valid as long as `stream`.
StreamView ToStreamView(const char* what, nb::handle stream);
// Like ToStreamView, and also reads None, an Event or a torch.cuda.Event.
After ToAfter(nb::handle after);

}  // namespace berth::python

#endif  // BERTH_PYTHON_STREAMS_H_
