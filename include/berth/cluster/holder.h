#ifndef BERTH_CLUSTER_HOLDER_H_
#define BERTH_CLUSTER_HOLDER_H_

#include <cstdint>
#include <string>

namespace berth {

// The buffers that one client has on one device, for one tenant and label. New
// fields are only added at the end.
struct Holder {
  // A RemoteDevice::index.
  int device = 0;
  // NAME@HOST:PORT, from the client's certificate and its end of the
  // connection. A client with a shared certificate has no NAME@.
  std::string client = {};
  std::string tenant = {};
  std::string label = {};
  // At the buffers' requested sizes.
  uint64_t bytes = 0;
  uint64_t buffers = 0;
};

}  // namespace berth

#endif  // BERTH_CLUSTER_HOLDER_H_
