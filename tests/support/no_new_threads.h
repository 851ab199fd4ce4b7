#ifndef BERTH_TESTS_SUPPORT_NO_NEW_THREADS_H_
#define BERTH_TESTS_SUPPORT_NO_NEW_THREADS_H_

#include <pthread.h>

#include <cstddef>

#include "core/status_macros.h"

namespace berth::test {

// Makes thread creation fail until destroyed, by setting an impossible default
// stack size.
class NoNewThreads {
 public:
  NoNewThreads() {
    BERTH_CHECK(pthread_getattr_default_np(&usual_) == 0);
    pthread_attr_t impossible;
    pthread_attr_init(&impossible);
    pthread_attr_setstacksize(&impossible, size_t{1} << 62);
    BERTH_CHECK(pthread_setattr_default_np(&impossible) == 0);
    pthread_attr_destroy(&impossible);
  }
  NoNewThreads(const NoNewThreads&) = delete;
  NoNewThreads& operator=(const NoNewThreads&) = delete;
  ~NoNewThreads() {
    pthread_setattr_default_np(&usual_);
    pthread_attr_destroy(&usual_);
  }

 private:
  pthread_attr_t usual_ = {};
};

}  // namespace berth::test

#endif  // BERTH_TESTS_SUPPORT_NO_NEW_THREADS_H_
