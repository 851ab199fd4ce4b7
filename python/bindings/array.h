// One end of a copy: Berth's own buffer, or any array that Python can describe.

#ifndef BERTH_PYTHON_ARRAY_H_
#define BERTH_PYTHON_ARRAY_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "berth/device_ref.h"
#include "berth/owner.h"
#include "berth/service.h"
#include "berth/stream_view.h"
#include "bindings/arguments.h"
#include "bindings/dtype.h"

namespace berth::python {

using ArrayArgument = Annotated<"berth.typing.Array">;

// A handle on memory of any kind. Python learns a buffer's kind and element
// type at run time, so one typed handle stands in for all.
using Bytes = DeviceRef<std::byte>;

// Another library's GPU memory, which a service has yet to wrap.
struct ForeignMemory {
  std::byte* data = nullptr;
  size_t bytes = 0;
  Owner owner = nullptr;
  // The stream on which the library may still be using the memory.
  std::optional<StreamView> stream = std::nullopt;
};

// May be copied and destroyed without the GIL.
struct Array {
  enum class Place : uint8_t { kHost, kDevice, kFile, kRemote };

  Place place = Place::kHost;
  // From the first element to the last. Unset if `foreign` is set.
  Bytes bytes = {};
  const ElementType* type = nullptr;
  Shape shape = {};
  // The size of the elements, without the gaps between rows.
  size_t nbytes = 0;
  bool read_only = false;
  // Set for `bytes` objects, file ranges and the like, which fit any dtype.
  bool untyped = false;
  // Both are 0 if the array is contiguous. Otherwise it is rows of `row_bytes`
  // that start `pitch` bytes apart.
  size_t row_bytes = 0;
  size_t pitch = 0;
  std::optional<ForeignMemory> foreign = std::nullopt;

  bool contiguous() const { return pitch == 0; }
  std::string Describe() const;

  // Whether this is another library's view of a device's memory.
  bool NeedsWrapping(const Service& service) const;
  // `bytes`, or such a view as memory of one of the service's devices. Blocks
  // in the driver, so call it without the GIL.
  Bytes BytesIn(const Service& service) const;
};

// Set once another library has been given a cpu device's memory. Until then no
// host array can be a view of that memory, and copies need not look.
inline std::atomic<bool> cpu_device_was_exported = false;

// The base of the Python classes Buffer, FileRange and RemoteBuffer.
struct PyArray {
  Array array;
};

// Describes a foreign array, and keeps it alive for as long as the result's
// memory is referred to. `what` names the object in errors.
Array ImportArray(const char* what, nb::handle object);

// The array that an argument stands for. A Berth buffer's is not copied, so the
// object must outlive this.
class ArrayOf {
 public:
  // Who will do the copy. Each refuses the memory that it cannot reach.
  enum class Copier : bool { kService, kCluster };

  ArrayOf(const char* what, nb::handle object,
          Copier copier = Copier::kService);

  // The argument, if it is another library's array on a GPU, and otherwise
  // null.
  nb::handle gpu_object() const {
    return array_->foreign ? object_ : nb::handle();
  }

  const Array& operator*() const { return *array_; }
  const Array* operator->() const { return array_; }

 private:
  nb::handle object_;
  std::optional<Array> imported_;
  const Array* array_ = nullptr;
};

// Raises unless `to` is writable, and the two have the same element type.
void CheckTypes(const Array& to, const Array& from);
// Like CheckTypes, and the shapes must also match, unless one has a single
// axis.
void CheckTypesAndShapes(const Array& to, const Array& from);
void CheckWritable(const char* what, const Array& array);
void CheckContiguous(const char* what, const Array& array);

}  // namespace berth::python

#endif  // BERTH_PYTHON_ARRAY_H_
