// Keeps one thread of the GPU busy, as an application's kernel would.

namespace {

__device__ unsigned long long Nanoseconds() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

}  // namespace

extern "C" __global__ void Spin(unsigned long long nanoseconds) {
  const unsigned long long start = Nanoseconds();
  while (Nanoseconds() - start < nanoseconds) {
  }
}
