#ifndef BERTH_TESTS_CUDA_BUSY_STREAM_H_
#define BERTH_TESTS_CUDA_BUSY_STREAM_H_

#include <cuda.h>

namespace berth::test {

// Throws, which ends the test, unless a driver call succeeded.
void Check(CUresult result);

// An application stream on the current context that a test can keep busy: by a
// kernel on a GPU, or by a host function on the fake driver, which runs only
// Berth's kernels.
class BusyStream {
 public:
  BusyStream();
  BusyStream(const BusyStream&) = delete;
  BusyStream& operator=(const BusyStream&) = delete;
  ~BusyStream();

  CUstream get() const { return stream_; }

  // Work queued after Block waits for Unblock, which then synchronizes the
  // stream.
  void Block();
  void Unblock();

 private:
  CUstream stream_ = nullptr;
  CUmodule module_ = nullptr;
  CUfunction kernel_ = nullptr;
  int* stop_ = nullptr;
};

}  // namespace berth::test

#endif  // BERTH_TESTS_CUDA_BUSY_STREAM_H_
