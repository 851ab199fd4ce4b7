#ifndef BERTH_TRANSFER_HOST_ORDER_H_
#define BERTH_TRANSFER_HOST_ORDER_H_

#include "transfer/transfer.h"

namespace berth::internal {

// Adds the dependencies that keep a CopyList's host memory accesses in list
// order when the list spans devices, since each engine sees only its own ops.
// Device memory needs none, as the owning device's engine sees every access.
//
// The ops that touch host memory are split into phases with no conflicts
// inside. Each phase waits for the previous one through a join op that copies
// nothing, so there are at most two links per op.
void OrderThroughHostMemory(Transfer& transfer);

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_HOST_ORDER_H_
