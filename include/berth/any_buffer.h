#ifndef BERTH_ANY_BUFFER_H_
#define BERTH_ANY_BUFFER_H_

#include "berth/internal/access.h"
#include "berth/internal/handle.h"

namespace berth {

// A type-erased buffer handle, for lists that mix buffer kinds and element
// types. It shares ownership of the memory, as a copy of the original handle
// would, and may be copied and destroyed on any thread. If the original is
// invalid, the call that receives the AnyBuffer fails.
class AnyBuffer {
 public:
  template <internal::AnyHandle Handle>
  AnyBuffer(const Handle& handle)  // NOLINT(google-explicit-constructor)
      : view_(ViewOf(handle)) {}

 private:
  friend struct internal::Access;

  internal::View view_;
};

// An AnyBuffer that accepts only handles whose elements are not const.
class WritableBuffer : public AnyBuffer {
 public:
  template <internal::WritableHandle Handle>
  WritableBuffer(const Handle& handle)  // NOLINT(google-explicit-constructor)
      : AnyBuffer(handle) {}
};

}  // namespace berth

#endif  // BERTH_ANY_BUFFER_H_
