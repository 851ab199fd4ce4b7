#ifndef BERTH_ACTORS_KEEP_UNTIL_AFTER_H_
#define BERTH_ACTORS_KEEP_UNTIL_AFTER_H_

#include "actors/device_handle.h"
#include "transfer/transfer.h"

namespace berth::internal {

// Turns the device's part of `transfer` into a recorded use of its buffers, by
// the work that the transfer was to follow. Call it on the device's actor,
// before the transfer's ops there end.
void KeepUntilAfter(DeviceHandle& handle, Transfer& transfer);

}  // namespace berth::internal

#endif  // BERTH_ACTORS_KEEP_UNTIL_AFTER_H_
