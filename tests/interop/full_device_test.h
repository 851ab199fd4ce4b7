#ifndef BERTH_TESTS_INTEROP_FULL_DEVICE_TEST_H_
#define BERTH_TESTS_INTEROP_FULL_DEVICE_TEST_H_

#include <cstdint>

#include "support/service_test.h"

namespace berth::test {

// A service whose one device is full, so that a test decides when replies come.
class FullDeviceTest : public ServiceTest {
 protected:
  void SetUp() override {
    StartWith({.devices = "cpu=16MiB"});
    filler_ = OnDevice(16 * kMiB);
  }

  // An allocation that waits until MakeRoom is called.
  Future<DeviceRef<uint8_t>> Waiting(size_t bytes = kKiB) {
    return service().Allocate<uint8_t>(bytes, {.wait = kLongWait});
  }
  void MakeRoom() { filler_ = {}; }

 private:
  DeviceRef<uint8_t> filler_;
};

}  // namespace berth::test

#endif  // BERTH_TESTS_INTEROP_FULL_DEVICE_TEST_H_
