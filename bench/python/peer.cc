// The C++ side of bench.py: the same requests, without Python. Each run prints
// the seconds that one round took.
//
// Usage: berth_python_peer DEVICES (small-pinned | small-borrowed | bulk) BYTES
//        berth_python_peer DEVICES load PATH

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "berth/berth.h"
#include "berth/checkpoint.h"

namespace {

using Clock = std::chrono::steady_clock;

// These match the constants of the same names in bench.py.
constexpr int kBurst = 1000;
constexpr int kBursts = 51;
constexpr int kRepeats = 5;

void Check(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << '\n';
  std::exit(1);
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

template <typename Measure>
double MedianOf(int count, Measure measure) {
  std::vector<double> seconds(count);
  std::ranges::generate(seconds, measure);
  std::ranges::sort(seconds);
  return seconds[count / 2];
}

// The time for the call alone. The replies are read afterwards.
template <typename Submit>
double SecondsToSubmit(Submit submit) {
  std::vector<berth::Future<void>> futures;
  futures.reserve(kBurst);
  return MedianOf(kBursts, [&] {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < kBurst; ++i) futures.push_back(submit());
    const double seconds = SecondsSince(start) / kBurst;
    for (berth::Future<void>& future : futures) Check(future.Get());
    futures.clear();
    return seconds;
  });
}

double Measure(const berth::Service& service, const std::string& what,
               const std::string& argument) {
  if (what == "load") {
    return MedianOf(kRepeats, [&] {
      const Clock::time_point start = Clock::now();
      const berth::TensorMap model =
          Must(Must(berth::Checkpoint::Open(argument)).Load(service).Get());
      return SecondsSince(start);
    });
  }
  const size_t bytes = std::stoull(argument);
  const auto to = Must(service.Allocate<std::byte>(bytes).Get());
  if (what == "small-pinned") {
    const auto from = Must(service.AllocatePinned<std::byte>(bytes).Get());
    return SecondsToSubmit([&] { return service.Copy(to, from); });
  }
  const auto array =
      std::make_shared<std::vector<std::byte>>(bytes, std::byte{1});
  const auto copy = [&] {
    return service.Copy(to, berth::HostBuf<std::byte>::Borrow(*array, array));
  };
  if (what == "small-borrowed") return SecondsToSubmit(copy);
  return MedianOf(kRepeats, [&] {
    const Clock::time_point start = Clock::now();
    Check(copy().Get());
    return SecondsSince(start);
  });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4)
    Check(absl::InvalidArgumentError(
        "expected DEVICES, a measure and its argument"));
  const berth::Service service =
      Must(berth::Service::Start({.devices = argv[1]}));
  std::cout << Measure(service, argv[2], argv[3]) << '\n';
}
