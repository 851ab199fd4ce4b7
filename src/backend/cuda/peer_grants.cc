#include "backend/cuda/peer_grants.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/log.h"

namespace berth::internal::cuda {

bool CanAccessPeer(const DriverApi& api, CUdevice user, CUdevice owner) {
  int can = 0;
  return user != owner &&
         api.cuDeviceCanAccessPeer(&can, user, owner) == CUDA_SUCCESS &&
         can != 0;
}

std::vector<int> PeerGrants::peers() const {
  const std::lock_guard lock(mutex_);
  return peers_;
}

bool PeerGrants::Includes(int peer) const {
  const std::lock_guard lock(mutex_);
  return std::find(peers_.begin(), peers_.end(), peer) != peers_.end();
}

void PeerGrants::Add(int peer) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(peers_, peer) == 0) peers_.push_back(peer);
}

void PeerGrants::Remove(int peer, const absl::Status& refusal) {
  if (const std::lock_guard lock(mutex_); std::erase(peers_, peer) == 0) return;
  Log(LogLevel::kInfo,
      absl::StrFormat("cuda:%d gets no direct access to cuda:%d: %s", peer,
                      owner_, refusal.message()));
}

}  // namespace berth::internal::cuda
