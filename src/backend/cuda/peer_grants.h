#ifndef BERTH_BACKEND_CUDA_PEER_GRANTS_H_
#define BERTH_BACKEND_CUDA_PEER_GRANTS_H_

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "backend/cuda/driver_api.h"
#include "core/log.h"

namespace berth::internal::cuda {

// Whether `user` is a different GPU that can directly access `owner`'s memory.
inline bool CanAccessPeer(const DriverApi& api, CUdevice user, CUdevice owner) {
  int can = 0;
  return user != owner &&
         api.cuDeviceCanAccessPeer(&can, user, owner) == CUDA_SUCCESS &&
         can != 0;
}

// The ordinals of the peer GPUs that get access to one GPU's pages. The driver
// limits a GPU's peers (to 8 over PCIe), and reveals the limit only by refusing
// a peer. Thread-safe.
class PeerGrants {
 public:
  PeerGrants(int owner, std::vector<int> peers)
      : owner_(owner), peers_(std::move(peers)) {}

  std::vector<int> peers() const {
    const std::lock_guard lock(mutex_);
    return peers_;
  }

  bool Includes(int peer) const {
    const std::lock_guard lock(mutex_);
    return std::ranges::count(peers_, peer) != 0;
  }

  // Gives `peer` access to pages that are mapped from now on.
  void Add(int peer) {
    const std::lock_guard lock(mutex_);
    if (std::ranges::count(peers_, peer) == 0) peers_.push_back(peer);
  }

  // Stops granting to a peer that the driver has refused, and logs that.
  void Remove(int peer, const absl::Status& refusal) {
    if (const std::lock_guard lock(mutex_); std::erase(peers_, peer) == 0)
      return;
    Log(LogLevel::kInfo,
        absl::StrFormat("cuda:%d gets no direct access to cuda:%d: %s", peer,
                        owner_, refusal.message()));
  }

 private:
  const int owner_;
  mutable std::mutex mutex_;
  std::vector<int> peers_;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_PEER_GRANTS_H_
