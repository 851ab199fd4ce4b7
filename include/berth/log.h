// Berth logs the errors that it cannot return to a caller: a device that fails
// or stalls, a callback that throws, or a failed request whose future was
// dropped.

#ifndef BERTH_LOG_H_
#define BERTH_LOG_H_

#include <cstdint>
#include <functional>
#include <string_view>

namespace berth {

// Later releases may add values, so give a switch on this enum a default.
enum class LogLevel : uint8_t { kInfo, kWarning, kError };

// Receives one log line. `message` is valid only during the call.
using LogSink = std::function<void(LogLevel level, std::string_view message)>;

// Sends the log of every service in the process to `sink`. A null sink restores
// the default, which writes warnings and errors to standard error. Thread-safe.
// A call to the old sink may still be running after this returns.
//
// The sink may be called on several threads at once, but never on a thread that
// handles requests (an actor's thread). The sink must not wait for a service.
// Exceptions from the sink are ignored.
void SetLogSink(LogSink sink);

}  // namespace berth

#endif  // BERTH_LOG_H_
