// A client for tests to kill and freeze: busy_client FOLDER ADDRESS...
//
// It keeps copies going on every node until one fails, waits for the rest, and
// prints that failure.

#include <cstddef>
#include <deque>
#include <iostream>
#include <vector>

#include "berth/cluster.h"

int main(int argc, char** argv) {
  constexpr size_t kBytes = 8 << 20;
  constexpr size_t kCopiesAtOnce = 8;
  const berth::Cluster cluster =
      berth::Cluster::Connect(
          {{argv + 2, argv + argc}, berth::Credentials::In(argv[1])})
          .value();
  const std::vector<size_t> sizes(argc - 2, kBytes);
  const std::vector<berth::RemoteRef<char>> buffers =
      cluster.AllocateGroup<char>(sizes, berth::Spread::kDistinctGpus)
          .Get()
          .value();

  const berth::HostBuf<char> host(kBytes);
  std::deque<berth::Future<void>> copies;
  absl::Status status;
  for (size_t sent = 0; status.ok(); ++sent) {
    copies.push_back(cluster.Copy(buffers[sent % buffers.size()], host));
    if (copies.size() < kCopiesAtOnce) continue;
    status = copies.front().Get();
    copies.pop_front();
    if (sent == kCopiesAtOnce) std::cout << "copying" << std::endl;
  }
  for (berth::Future<void>& copy : copies) copy.Get().IgnoreError();
  std::cout << "all answered after " << status << std::endl;
}
