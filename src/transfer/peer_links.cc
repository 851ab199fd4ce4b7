#include "transfer/peer_links.h"

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "backend/self_test.h"
#include "core/log.h"

namespace berth::internal {

bool PeerLinks::Works(Processor& to, Processor& from) {
  {
    const std::lock_guard lock(mutex_);
    const auto [link, added] = works_.try_emplace({&to, &from}, false);
    if (!added) return link->second;
  }
  self_tests_.Post([this, &to, &from] {
    const absl::Status outcome =
        CallBackend([&] { return TestPeerLink(to, from); });
    if (!outcome.ok() && !absl::IsResourceExhausted(outcome)) {
      const DeviceProperties& source = from.properties();
      const DeviceProperties& target = to.properties();
      Log(absl::IsUnimplemented(outcome) ? LogLevel::kInfo : LogLevel::kWarning,
          absl::StrFormat("copies from %s:%d to %s:%d go through the host: %s",
                          source.backend, source.ordinal, target.backend,
                          target.ordinal, outcome.message()));
    }
    const std::lock_guard lock(mutex_);
    if (absl::IsResourceExhausted(outcome)) {
      // Lack of memory says nothing about the link. The next copy retests it.
      works_.erase({&to, &from});
    } else {
      works_[{&to, &from}] = outcome.ok();
    }
  });
  return false;
}

}  // namespace berth::internal
