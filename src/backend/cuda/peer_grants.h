#ifndef BERTH_BACKEND_CUDA_PEER_GRANTS_H_
#define BERTH_BACKEND_CUDA_PEER_GRANTS_H_

#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "backend/cuda/driver_api.h"

namespace berth::internal::cuda {

// Whether `user` is a different GPU that can directly access `owner`'s memory.
bool CanAccessPeer(const DriverApi& api, CUdevice user, CUdevice owner);

// The ordinals of the peer GPUs that get access to one GPU's pages. The driver
// limits a GPU's peers (to 8 over PCIe), and reveals the limit only by refusing
// a peer. Thread-safe.
class PeerGrants {
 public:
  PeerGrants(int owner, std::vector<int> peers)
      : owner_(owner), peers_(std::move(peers)) {}

  std::vector<int> peers() const;
  bool Includes(int peer) const;

  // Gives `peer` access to pages that are mapped from now on.
  void Add(int peer);
  // Stops granting to a peer that the driver has refused, and logs that.
  void Remove(int peer, const absl::Status& refusal);

 private:
  const int owner_;
  mutable std::mutex mutex_;
  std::vector<int> peers_;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_PEER_GRANTS_H_
