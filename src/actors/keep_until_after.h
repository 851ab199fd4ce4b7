#ifndef BERTH_ACTORS_KEEP_UNTIL_AFTER_H_
#define BERTH_ACTORS_KEEP_UNTIL_AFTER_H_

#include "actors/device_handle.h"
#include "transfer/transfer.h"

namespace berth::internal {

// Keeps the buffers of `transfer` on this device allocated until the work in
// its `after` option has finished, for a transfer that fails because that
// work's fence cannot be queried. Call it on the device's actor, before the
// transfer's ops end.
void KeepUntilAfter(DeviceHandle& handle, Transfer& transfer);

}  // namespace berth::internal

#endif  // BERTH_ACTORS_KEEP_UNTIL_AFTER_H_
