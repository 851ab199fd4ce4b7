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

  // Returns once the device has submitted what it can of the requests so far.
  // Its actor does that at the end of the burst that the first reply ends.
  void Flush(int index = 0) {
    for (int i = 0; i < 2; ++i) DeviceStats(index);
  }
};

// A driver from before virtual memory on the host and the batch call.
inline fake_cuda::Config OldDriver() {
  return {
      .version = 12000, .virtual_memory = false, .host_virtual_memory = false};
}

}  // namespace berth::test

#endif  // BERTH_TESTS_CUDA_FAKE_TEST_H_
