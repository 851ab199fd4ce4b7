#include "backend/cuda/peer_grants.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/log.h"

namespace berth::internal::cuda {

std::vector<int> PeerGrants::peers() const {
  const std::lock_guard lock(mutex_);
  return peers_;
}

bool PeerGrants::Includes(int peer) const {
  const std::lock_guard lock(mutex_);
  return std::find(peers_.begin(), peers_.end(), peer) != peers_.end();
}

void PeerGrants::Remove(int peer, const absl::Status& refusal) {
  if (const std::lock_guard lock(mutex_); std::erase(peers_, peer) == 0) return;
  Log(LogLevel::kInfo,
      absl::StrFormat("cuda:%d gets no direct access to cuda:%d: %s", peer,
                      owner_, refusal.message()));
}

}  // namespace berth::internal::cuda
