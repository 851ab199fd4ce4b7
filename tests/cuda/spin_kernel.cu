// Runs until the host sets `*stop`.
extern "C" __global__ void spin_until(const volatile int* stop) {
  while (*stop == 0) {
  }
}
