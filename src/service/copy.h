#ifndef BERTH_SERVICE_COPY_H_
#define BERTH_SERVICE_COPY_H_

#include "absl/status/status.h"
#include "service/runtime.h"
#include "transfer/transfer.h"

namespace berth::internal {

// Admits a planned transfer and sends it to each of its devices, or returns why
// it is refused. Blocks only for `options.after` and `options.wait_for_room`.
absl::Status SendTransfer(const Runtime& runtime,
                          const RefPtr<Transfer>& transfer,
                          const CopyOptions& options);

// Implements Service::CopyMany. `runtime` is null for a moved-from Service.
Future<void> SendCopyList(const Runtime* runtime, CopyList list,
                          const CopyOptions& options);

// Cancels the ops of a sent transfer that are not yet queued on a stream.
void CancelTransfer(DeviceHandles devices, Transfer& transfer);

// Blocks until every part of the copy `request` is in one of Berth's streams or
// has ended, and makes `stream`, which is on `device`, wait for those streams.
// Returns false on failure, or if `request` is not a copy.
bool MakeStreamWait(FutureCore& request, backend::Stream& stream,
                    DeviceHandle& device);

}  // namespace berth::internal

#endif  // BERTH_SERVICE_COPY_H_
