#include "core/log.h"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"

namespace berth {
namespace {

// Holds the log sink. Never destroyed, as a static Service can log during exit.
struct Slot {
  static Slot& Get() {
    static auto* const slot = new Slot();
    return *slot;
  }

  std::mutex mutex;
  std::shared_ptr<const LogSink> sink;
};

std::shared_ptr<const LogSink> Sink() {
  const std::lock_guard lock(Slot::Get().mutex);
  return Slot::Get().sink;
}

}  // namespace

void SetLogSink(LogSink sink) {
  auto other =
      sink ? std::make_shared<const LogSink>(std::move(sink)) : nullptr;
  const std::lock_guard lock(Slot::Get().mutex);
  Slot::Get().sink.swap(other);
}

void internal::Log(LogLevel level, absl::string_view message) {
  // Newlines in an application's exception text could forge a log line.
  std::string line{message};
  std::replace_if(line.begin(), line.end(), absl::ascii_iscntrl, ' ');
  const std::shared_ptr<const LogSink> sink = Sink();
  if (sink == nullptr) {
    if (level != LogLevel::kInfo)
      std::fprintf(stderr, "berth: %s\n", line.c_str());
    return;
  }
  try {
    (*sink)(level, line);
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // The sink threw, and there is nowhere else to report the exception.
  }
}

}  // namespace berth
