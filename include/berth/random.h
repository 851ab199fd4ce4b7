// Per-device random number state.

#ifndef BERTH_RANDOM_H_
#define BERTH_RANDOM_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/device.h"
#include "berth/device_ref.h"
#include "berth/future.h"

namespace berth {

// A position in a Philox4x32-10 sequence, in cuRAND's terms: pass `seed` and
// `offset` to curand_init, with any subsequence.
struct RandomState {
  uint64_t seed = 0;
  // The position in the sequence, in 32-bit words. Must be a multiple of 4.
  uint64_t offset = 0;

  // Serialises the state as one line of text, which all later releases can
  // load.
  std::string Save() const;
  // InvalidArgument for anything that Save did not write.
  static absl::StatusOr<RandomState> Load(std::string_view text);

  friend bool operator==(RandomState, RandomState) = default;
};

// A cheap, thread-safe handle on a device's random state, which all generators
// for that device share. The initial seed is the device's index. With an
// invalid device, calls give the device's status().
class Generator {
 public:
  explicit Generator(Device device) : device_(std::move(device)) {}

  // Starts the sequence for `seed`.
  absl::Status Seed(uint64_t seed) const { return SetState({seed, 0}); }
  // Seeds from the operating system's entropy, and returns the seed. Returns an
  // Internal error if no entropy is available.
  absl::StatusOr<uint64_t> Seed() const;
  absl::StatusOr<uint64_t> InitialSeed() const;

  absl::StatusOr<RandomState> GetState() const;
  // InvalidArgument if the offset is not a multiple of 4.
  absl::Status SetState(RandomState state) const;

  // Reserves random numbers for the application's own kernel: advances the
  // offset by `words` 32-bit words, rounded up to a multiple of 4, and returns
  // the state from before the advance. The kernel may draw that many words from
  // each subsequence. OutOfRange if the offset would overflow.
  absl::StatusOr<RandomState> Reserve(uint64_t words) const;

  // Fills a buffer on this device with random values, in order with copies. The
  // call reserves the 32-bit words that it uses, from subsequence 0. Every back
  // end gives the same bits. Unimplemented without Capabilities::uniform_fill.
  // The fill runs through Device::Submit, so the buffer is in use until the
  // reply.
  //
  // This overload stores the generator's raw 32-bit words.
  Future<void> Uniform(const DeviceRef<uint32_t>& to) const;
  // Fills with floats in [0, 1), each from the top 24 bits of one word.
  Future<void> Uniform(const DeviceRef<float>& to) const;
  // Fills with doubles in [0, 1), each from the top 53 bits of two words. The
  // first word gives the high bits.
  Future<void> Uniform(const DeviceRef<double>& to) const;

 private:
  Device device_;
};

}  // namespace berth

#endif  // BERTH_RANDOM_H_
