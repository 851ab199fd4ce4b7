#ifndef BERTH_BACKEND_CUDA_PEER_GRANTS_H_
#define BERTH_BACKEND_CUDA_PEER_GRANTS_H_

#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "backend/cuda/driver_api.h"

namespace berth::internal::cuda {

// Whether `user` is another GPU than `owner`, and has a link to it.
bool CanAccessPeer(const DriverApi& api, CUdevice user, CUdevice owner);

// The other GPUs that are given access to one GPU's memory, by ordinal. The
// driver limits a GPU's peers, to 8 over PCIe, and shows that only by refusing
// one. Thread-safe.
class PeerGrants {
 public:
  PeerGrants(int owner, std::vector<int> peers)
      : owner_(owner), peers_(std::move(peers)) {}

  std::vector<int> peers() const;
  bool Includes(int peer) const;

  // Grants to `peer` too, in the pages that are mapped from now on.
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
