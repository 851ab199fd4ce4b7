#ifndef BERTH_CLUSTER_IDENTITY_REVOCATION_WATCHER_H_
#define BERTH_CLUSTER_IDENTITY_REVOCATION_WATCHER_H_

#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "cluster/identity/openssl.h"

namespace berth::cluster {

// Follows a file of revocation lists, and remembers every revocation that it
// has read, so that an older copy of the file lets nobody back in. Not
// thread-safe.
class RevocationWatcher {
 public:
  explicit RevocationWatcher(std::string path) : path_(std::move(path)) {}

  // Reads the file if it has changed. After an error, which is returned once
  // for each change, the last good lists stay in force.
  absl::Status Refresh();
  // Rises each time that the lists are read, from 0.
  uint64_t version() const { return version_; }
  // Whether an authority's list, as last read, lacks a revocation that it once
  // had. False for a list that has gone, as after a rotation.
  bool lacks_earlier_entries() const;

  // Whether any certificate of a peer's `chain` has been revoked. Expiry does
  // not count, and nor does removal of the authority: either would take a
  // working client's buffers with no operator having asked for that.
  bool Revokes(const STACK_OF(X509) * chain) const;

 private:
  // The inode, size and status-change time of the file.
  using Stamp = std::tuple<uint64_t, int64_t, int64_t, int64_t>;

  const std::string path_;
  Stamp stamp_;
  uint64_t version_ = 0;
  std::vector<OwnedCrl> lists_;
  // The lists from earlier reads that have entries which `lists_` lacks.
  std::vector<OwnedCrl> earlier_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_IDENTITY_REVOCATION_WATCHER_H_
