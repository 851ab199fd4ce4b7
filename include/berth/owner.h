#ifndef BERTH_OWNER_H_
#define BERTH_OWNER_H_

#include <memory>

namespace berth {

// Keeps memory alive that Berth did not allocate; any shared_ptr converts to
// it. If a request is the last to need it, it is destroyed on a worker of that
// device's, just before the reply. So its destructor may block, but must not
// wait for a reply from the service.
using Owner = std::shared_ptr<const void>;

}  // namespace berth

#endif  // BERTH_OWNER_H_
