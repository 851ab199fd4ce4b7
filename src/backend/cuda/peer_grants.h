#ifndef BERTH_BACKEND_CUDA_PEER_GRANTS_H_
#define BERTH_BACKEND_CUDA_PEER_GRANTS_H_

#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/status.h"

namespace berth::internal::cuda {

// The other GPUs that are given access to one GPU's memory, by ordinal. The
// driver limits a GPU's peers, to 8 over PCIe, and shows that only by refusing
// one. Thread-safe.
class PeerGrants {
 public:
  PeerGrants(int owner, std::vector<int> peers)
      : owner_(owner), peers_(std::move(peers)) {}

  std::vector<int> peers() const;
  bool Includes(int peer) const;

  // Stops granting to a peer that the driver has refused, and logs that.
  void Remove(int peer, const absl::Status& refusal);

 private:
  const int owner_;
  mutable std::mutex mutex_;
  std::vector<int> peers_;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_PEER_GRANTS_H_
