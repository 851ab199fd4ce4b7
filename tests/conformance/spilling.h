// The fixture of the tests of kSpillable buffers. Their sizes are multiples of
// 2 MiB, which is the largest page that a small device has.

#ifndef BERTH_TESTS_CONFORMANCE_SPILLING_H_
#define BERTH_TESTS_CONFORMANCE_SPILLING_H_

#include <cstdint>

#include "conformance/conformance.h"

namespace berth::test {

inline constexpr AllocateOptions kSpillable = {.kind =
                                                   AllocationKind::kSpillable};

// Starts the service, and skips the test if the back end cannot spill.
#define START_SPILLING(...) \
  Start(__VA_ARGS__);       \
  NEEDS(virtual_memory, device().Allocate<uint8_t>(1, kSpillable).Get())

class Spilling : public Conformance {
 protected:
  // A spillable buffer that holds Pattern(bytes, seed).
  DeviceRef<uint8_t> Spillable(size_t bytes, uint64_t seed,
                               AllocateOptions options = {.devices = {0}}) {
    options.kind = AllocationKind::kSpillable;
    DeviceRef<uint8_t> buffer =
        Must(service().Allocate<uint8_t>(bytes, options));
    EXPECT_OK(service().Copy(buffer, HostBuf(Pattern(bytes, seed))).Get());
    return buffer;
  }

  DeviceRef<uint8_t> Spilled(size_t bytes, uint64_t seed, int index = 0) {
    DeviceRef<uint8_t> buffer = Spillable(bytes, seed, {.devices = {index}});
    EXPECT_OK(service().Spill({buffer}).Get());
    return buffer;
  }

  SpillStats Spills(int index = 0) { return DeviceStats(index).spill; }

  uint64_t SpilledBytesOf(const DeviceRef<uint8_t>& buffer) {
    for (const LiveBuffer& live : Must(device(buffer.device()).Snapshot())) {
      if (live.data == buffer.data()) return live.spilled_bytes;
    }
    ADD_FAILURE() << "the snapshot lacks the buffer";
    return 0;
  }

  // Reads the device's memory at data() itself, as a kernel would.
  testing::AssertionResult DeviceHasPattern(const DeviceRef<uint8_t>& buffer,
                                            uint64_t seed) {
    return HasPattern(
        device(buffer.device()).Wrap(buffer.data(), buffer.size()), seed);
  }
};

}  // namespace berth::test

#endif  // BERTH_TESTS_CONFORMANCE_SPILLING_H_
