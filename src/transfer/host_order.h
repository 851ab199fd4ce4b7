#ifndef BERTH_TRANSFER_HOST_ORDER_H_
#define BERTH_TRANSFER_HOST_ORDER_H_

#include "transfer/transfer.h"

namespace berth::internal {

// A CopyList takes effect in list order, but each engine sees only its own ops.
// This adds the dependencies that keep that order in host memory when a list
// spans devices. Device memory needs none: its own engine sees every access.
//
// The ops that touch host memory are split into phases with no conflicts
// inside. Each phase waits for the previous one through a join op that copies
// nothing, so there are at most two links per op.
void OrderThroughHostMemory(Transfer& transfer);

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_HOST_ORDER_H_
