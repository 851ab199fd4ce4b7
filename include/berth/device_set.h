#ifndef BERTH_DEVICE_SET_H_
#define BERTH_DEVICE_SET_H_

#include <array>
#include <compare>
#include <cstdint>
#include <initializer_list>

namespace berth {

// A set of a service's devices, by index. A default-constructed set contains
// every device. Indices that the service does not have are ignored.
class DeviceSet {
 public:
  // The most devices that a service can have.
  static constexpr int kCapacity = 256;

  constexpr DeviceSet() { words_.fill(~uint64_t{0}); }
  constexpr DeviceSet(std::initializer_list<int> devices) {
    for (const int device : devices) Add(device);
  }
  static constexpr DeviceSet None() { return {std::initializer_list<int>()}; }

  constexpr DeviceSet& Add(int device) {
    if (InRange(device)) words_[device / 64] |= Bit(device);
    return *this;
  }
  constexpr DeviceSet& Remove(int device) {
    if (InRange(device)) words_[device / 64] &= ~Bit(device);
    return *this;
  }
  constexpr bool contains(int device) const {
    return InRange(device) && (words_[device / 64] & Bit(device)) != 0;
  }

  friend auto operator<=>(const DeviceSet&, const DeviceSet&) = default;

 private:
  static constexpr bool InRange(int device) {
    return device >= 0 && device < kCapacity;
  }
  static constexpr uint64_t Bit(int device) {
    return uint64_t{1} << (device % 64);
  }

  std::array<uint64_t, kCapacity / 64> words_ = {};
};

}  // namespace berth

#endif  // BERTH_DEVICE_SET_H_
