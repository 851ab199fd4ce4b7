// The fixture of tests that control the fake driver. Each starts on a fresh
// driver, and must leave nothing behind in it.

#ifndef BERTH_TESTS_CUDA_FAKE_TEST_H_
#define BERTH_TESTS_CUDA_FAKE_TEST_H_

#include "fake_cuda/fake_cuda.h"
#include "support/service_test.h"

namespace berth::test {

class FakeTest : public ServiceTest {
 protected:
  void Start(const Options& options, const fake_cuda::Config& config = {}) {
    DestroyService();
    fake_cuda::Reset(config);
    StartWith(options);
  }

  void TearDown() override {
    fake_cuda::ClearFailures();
    DestroyService();
    EXPECT_EQ(fake_cuda::CurrentUsage(), fake_cuda::Usage{});
  }

  // Waits until the device has submitted all the requests that it can. The
  // actor submits after handling a burst of messages, so this takes two round
  // trips.
  void Flush(int index = 0) {
    for (int i = 0; i < 2; ++i) DeviceStats(index);
  }
};

// A driver without the virtual memory API or cuMemcpyBatchAsync.
inline fake_cuda::Config OldDriver() {
  return {
      .version = 12000, .virtual_memory = false, .host_virtual_memory = false};
}

}  // namespace berth::test

#endif  // BERTH_TESTS_CUDA_FAKE_TEST_H_
