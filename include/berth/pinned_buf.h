#ifndef BERTH_PINNED_BUF_H_
#define BERTH_PINNED_BUF_H_

#include "berth/internal/handle.h"

namespace berth {

// A reference-counted handle on pinned host memory, which every device of its
// service can copy to and from without staging. It is a contiguous range. See
// internal::Handle for the members that all buffer handles share.
template <typename T>
class PinnedBuf : public internal::HostHandle<PinnedBuf, T> {
 public:
  static constexpr const char* kName = "PinnedBuf";

  using internal::HostHandle<berth::PinnedBuf, T>::HostHandle;
};

}  // namespace berth

#endif  // BERTH_PINNED_BUF_H_
