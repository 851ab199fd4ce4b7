// What Berth has nobody to return to: a device that fails or stalls, a callback
// that throws, or a failed request whose future was dropped.

#ifndef BERTH_LOG_H_
#define BERTH_LOG_H_

#include <cstdint>
#include <functional>
#include <string_view>

namespace berth {

// It can gain values, so give a switch on it a default.
enum class LogLevel : uint8_t { kInfo, kWarning, kError };

// The message is one line, good for the length of the call.
using LogSink = std::function<void(LogLevel level, std::string_view message)>;

// Sends the log of every service in the process to `sink`. A null one restores
// the default, which writes warnings and errors to standard error. Thread-safe.
// A call to the old sink that has begun may end after this returns.
//
// The sink is called on any thread but an actor's, on several at once. It must
// not wait for a service, and what it throws is dropped.
void SetLogSink(LogSink sink);

}  // namespace berth

#endif  // BERTH_LOG_H_
