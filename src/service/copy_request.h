#ifndef BERTH_SERVICE_COPY_REQUEST_H_
#define BERTH_SERVICE_COPY_REQUEST_H_

#include <cstdint>
#include <memory>
#include <span>

#include "actors/device_handle.h"
#include "core/object_cache.h"
#include "transfer/transfer.h"

namespace berth::internal {

// The request behind the future of a Copy, CopyMany or Fill.
class CopyRequest final : public Transfer {
 public:
  // `devices` are all of the service's, and must outlive the reply.
  CopyRequest(CallbackRunner* callbacks,
              std::span<const std::shared_ptr<DeviceHandle>> devices)
      : Transfer(callbacks),
        service_(devices.front()->service()),
        devices_(devices.data()) {}

  static void* operator new(size_t /*bytes*/) {
    return ObjectCache<CopyRequest>::Allocate();
  }
  static void operator delete(void* storage) {
    ObjectCache<CopyRequest>::Free(storage);
  }

  // Blocks until all of it is queued or over, and makes `stream` wait for what
  // is queued. False if that could not be done. `handle` is the stream's.
  bool MakeStreamWait(backend::Stream& stream, DeviceHandle& handle);

 private:
  void OnCancel() override;

  const uint64_t service_;
  const std::shared_ptr<DeviceHandle>* const devices_;
};

}  // namespace berth::internal

#endif  // BERTH_SERVICE_COPY_REQUEST_H_
