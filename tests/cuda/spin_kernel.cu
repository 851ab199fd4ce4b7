// Runs until the host sets `*stop`. It gives up after some ten seconds, so that
// a test that fails does not also hang.
extern "C" __global__ void spin_until(const volatile int* stop) {
  const auto start = clock64();
  while (*stop == 0 && clock64() - start < 20'000'000'000) {
  }
}
