#ifndef BERTH_OWNER_H_
#define BERTH_OWNER_H_

#include <memory>

namespace berth {

// Keeps alive memory that Berth did not allocate; any shared_ptr converts to an
// Owner. If a request holds the last reference, the owner is destroyed on one
// of the device's worker threads, just before the reply. So its destructor may
// block, but must not wait for a reply from the service.
using Owner = std::shared_ptr<const void>;

}  // namespace berth

#endif  // BERTH_OWNER_H_
