#ifndef BERTH_TESTS_RELIABILITY_ROUND_TRIP_H_
#define BERTH_TESTS_RELIABILITY_ROUND_TRIP_H_

#include <cstdint>
#include <optional>
#include <utility>

#include "berth/berth.h"
#include "reliability/client.h"
#include "support/bytes.h"

namespace berth::test {

// Three buffers of one size, to send bytes up to a device and down again.
struct RoundTrip {
  // Allocates the buffers and fills `out`. Returns nullopt if a request failed.
  static std::optional<RoundTrip> Prepare(CheckingClient& client,
                                          const Device& device,
                                          const AllocateOptions& options = {}) {
    const size_t bytes = client.AnySize();
    const Service& service = client.service();
    const auto there = client.Check(device.Allocate<uint8_t>(bytes, options));
    const auto out = client.Check(service.AllocatePinned<uint8_t>(bytes));
    const auto back = client.Check(service.AllocatePinned<uint8_t>(bytes));
    if (!there || !out || !back) return std::nullopt;
    FillPattern(*out, client.Seed());
    return RoundTrip{client, *out, *there, *back};
  }

  Future<void> Up(const CopyOptions& options = {}) const {
    return client.service().Copy(there, out, options);
  }
  Future<void> Down(const CopyOptions& options = {}) const {
    return client.service().Copy(back, there, options);
  }

  // Waits for `futures`, which together copy `out` to `back`, and compares the
  // bytes. C++ evaluates arguments in any order, so send all but the last
  // request before this call.
  template <typename... Futures>
  void Finish(Futures... futures) const {
    if (client.CheckAll(std::move(futures)...)) client.ExpectBytes(back, out);
  }

  // Sends the upload and the download with no wait between, and checks both.
  void UpAndDown() const {
    Future<void> up = Up();
    Finish(std::move(up), Down());
  }

  CheckingClient& client;
  PinnedBuf<uint8_t> out;
  DeviceRef<uint8_t> there;
  PinnedBuf<uint8_t> back;
};

}  // namespace berth::test

#endif  // BERTH_TESTS_RELIABILITY_ROUND_TRIP_H_
