#ifndef BERTH_TRANSFER_PEER_LINKS_H_
#define BERTH_TRANSFER_PEER_LINKS_H_

#include <map>
#include <mutex>
#include <utility>

#include "backend/backend.h"
#include "core/worker_pool.h"

namespace berth::internal {

// Which peer-to-peer links between processors are known to work. Thread-safe.
class PeerLinks {
 public:
  // `self_tests` must be stopped before this or any processor is destroyed.
  explicit PeerLinks(TaskRunner& self_tests) : self_tests_(self_tests) {}

  // Whether the link has passed its self-test, which the first call starts in
  // the background. Until then, copies between the two go through the host.
  bool Works(Processor& to, Processor& from);

 private:
  TaskRunner& self_tests_;
  std::mutex mutex_;
  std::map<std::pair<const Processor*, const Processor*>, bool> works_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_PEER_LINKS_H_
