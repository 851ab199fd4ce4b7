#ifndef BERTH_CORE_LOG_H_
#define BERTH_CORE_LOG_H_

#include "absl/strings/string_view.h"
#include "berth/log.h"

namespace berth::internal {

// Runs the application's log sink, which may block, so never call on an actor.
void Log(LogLevel level, absl::string_view message);

}  // namespace berth::internal

#endif  // BERTH_CORE_LOG_H_
