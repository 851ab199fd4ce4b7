// A client that keeps rewriting, checking and replacing its buffers, and moves
// them when told of a drain. It prints "ready" once it has them. On SIGTERM it
// prints "migrated N" and exits with 0; on any error or wrong byte, with 1.
//
// Usage: steady_client CERTS ADDRESS...

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <functional>
#include <iostream>
#include <mutex>
#include <random>
#include <utility>
#include <vector>

#include "berth/cluster.h"

namespace {

void Require(const absl::Status& status) {
  if (status.ok()) return;
  std::cout << status << std::endl;
  _exit(1);
}

template <typename T>
T Require(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

struct Slot {
  std::mutex mutex;
  berth::RemoteRef<uint32_t> buffer;
  std::vector<uint32_t> expected;
};

void Check(const berth::Cluster& cluster, const Slot& slot) {
  std::vector<uint32_t> found(slot.expected.size());
  Require(
      cluster.Copy(berth::HostBuf<uint32_t>::Borrow(found), slot.buffer).Get());
  if (found != slot.expected) Require(absl::DataLossError("wrong bytes"));
}

void Replace(const berth::Cluster& cluster, Slot& slot, std::mt19937& random) {
  slot.expected.assign(1 + random() % 50'000, 0);
  slot.buffer = Require(
      cluster.Allocate<uint32_t>(slot.expected.size(), {.label = "steady"})
          .Get());
}

}  // namespace

int main(int argc, char** argv) {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);

  std::vector<Slot> slots(24);
  int migrated = 0;
  berth::Cluster cluster = Require(berth::Cluster::Connect(
      {.addresses = {argv + 2, argv + argc},
       .credentials = berth::Credentials::In(argv[1]),
       .node_timeout = absl::Seconds(100),
       .on_drain = [&](const berth::DrainNotice& notice) {
         for (Slot& slot : slots) {
           const std::lock_guard lock(slot.mutex);
           if (slot.expected.empty() ||
               std::ranges::count(notice.devices, slot.buffer.device()) == 0)
             continue;
           slot.buffer = Require(cluster.Migrate(slot.buffer).Get());
           ++migrated;
         }
       }}));

  std::mt19937 random(1);
  for (Slot& slot : slots) {
    const std::lock_guard lock(slot.mutex);
    Replace(cluster, slot, random);
  }
  std::cout << "ready" << std::endl;
  const timespec no_wait = {};
  while (sigtimedwait(&stop, nullptr, &no_wait) < 0) {
    const size_t index = random() % slots.size();
    Slot& slot = slots[index];
    const std::lock_guard lock(slot.mutex);
    Check(cluster, slot);
    // The other half can leave a node only by migrating.
    if (index % 2 == 0) Replace(cluster, slot, random);
    std::ranges::generate(slot.expected, std::ref(random));
    Require(
        cluster.Copy(slot.buffer, berth::HostBuf(std::vector(slot.expected)))
            .Get());
  }
  for (Slot& slot : slots) {
    const std::lock_guard lock(slot.mutex);
    Check(cluster, slot);
  }
  cluster.Shutdown();
  std::cout << "migrated " << migrated << std::endl;
}
