#ifndef BERTH_CORE_USER_CODE_H_
#define BERTH_CORE_USER_CODE_H_

#include <cstdio>
#include <exception>

namespace berth::internal {

// For the application's code on Berth's threads. There is no caller to throw
// to, and other callbacks must still run.
template <typename Function>
void CallUserCode(const char* what, Function&& function) {
  try {
    function();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "berth: %s threw: %s\n", what, error.what());
  } catch (...) {
    std::fprintf(stderr, "berth: %s threw\n", what);
  }
}

}  // namespace berth::internal

#endif  // BERTH_CORE_USER_CODE_H_
