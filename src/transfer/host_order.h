#ifndef BERTH_TRANSFER_HOST_ORDER_H_
#define BERTH_TRANSFER_HOST_ORDER_H_

#include "transfer/transfer.h"

namespace berth::internal {

// A list acts in list order, but each engine sees only its own ops. This keeps
// that order in the host memory of a list that spans devices. Device memory
// needs nothing: every op that names it is its own device's.
//
// The ops that touch host memory are cut into phases, within which none
// conflict. Each phase waits for the one before it, through an op that copies
// nothing, so the links are at most twice as many as the ops.
void OrderThroughHostMemory(Transfer& transfer);

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_HOST_ORDER_H_
