#ifndef BERTH_TESTS_CLUSTER_LOGGED_NODE_H_
#define BERTH_TESTS_CLUSTER_LOGGED_NODE_H_

#include <mutex>
#include <string>

#include "absl/strings/match.h"
#include "cluster/rig.h"

namespace berth::test {

// A fixture with one node, whose events are logged. The log is destroyed before
// the node, so TearDown must shut the node down.
class LoggedNodeTest : public ClusterTest {
 protected:
  // Waits for an event that contains `text`, and returns whether one came.
  bool Logs(const std::string& text) {
    return Eventually([&] {
      const std::lock_guard lock(mutex_);
      return absl::StrContains(log_, text);
    });
  }

  std::mutex mutex_;
  std::string log_;
  const std::string address_ =
      AddNode("cpu=8MiB", {.on_event = [this](const std::string& event) {
                const std::lock_guard lock(mutex_);
                log_ += event + "\n";
              }});
};

}  // namespace berth::test

#endif  // BERTH_TESTS_CLUSTER_LOGGED_NODE_H_
