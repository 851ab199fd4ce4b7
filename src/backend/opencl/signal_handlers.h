#ifndef BERTH_BACKEND_OPENCL_SIGNAL_HANDLERS_H_
#define BERTH_BACKEND_OPENCL_SIGNAL_HANDLERS_H_

#include <array>
#include <csignal>

namespace berth::internal::opencl {

// Puts back, when destroyed, the signal handlers that were replaced meanwhile.
// A driver that contains LLVM installs its own for 15 signals, and PoCL's for
// SIGFPE makes the application's integer divisions by zero go on in silence.
class SignalHandlersKept {
 public:
  SignalHandlersKept() {
    for (int signal = 1; signal < NSIG; ++signal)
      sigaction(signal, nullptr, &before_[signal]);
  }
  SignalHandlersKept(const SignalHandlersKept&) = delete;
  SignalHandlersKept& operator=(const SignalHandlersKept&) = delete;
  ~SignalHandlersKept() {
    for (int signal = 1; signal < NSIG; ++signal) {
      struct sigaction now = {};
      if (sigaction(signal, nullptr, &now) == 0 &&
          now.sa_handler != before_[signal].sa_handler)
        sigaction(signal, &before_[signal], nullptr);
    }
  }

 private:
  std::array<struct sigaction, NSIG> before_ = {};
};

}  // namespace berth::internal::opencl

#endif  // BERTH_BACKEND_OPENCL_SIGNAL_HANDLERS_H_
