#ifndef BERTH_TRANSFER_HOST_ORDER_H_
#define BERTH_TRANSFER_HOST_ORDER_H_

#include "transfer/transfer.h"

namespace berth::internal {

// A list acts in list order, but each engine sees only its own legs. This keeps
// that order in the host memory of a list that spans devices. Device memory
// needs nothing: every leg that names it is its own device's.
//
// The legs that touch host memory are cut into phases, within which none
// conflict. Each phase waits for the one before it, through a leg that copies
// nothing, so the links are at most twice as many as the legs.
void OrderThroughHostMemory(Transfer& transfer);

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_HOST_ORDER_H_
