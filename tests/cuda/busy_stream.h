#ifndef BERTH_TESTS_CUDA_BUSY_STREAM_H_
#define BERTH_TESTS_CUDA_BUSY_STREAM_H_

#include <cuda.h>

namespace berth::test {

// Throws, which ends the test, unless a driver call succeeded.
void Check(CUresult result);

// A stream of the application's, on the current context, that can be kept busy
// for as long as a test likes: by a kernel on a GPU, and by a host function on
// the fake driver, which runs no kernel but Berth's.
class BusyStream {
 public:
  BusyStream();
  BusyStream(const BusyStream&) = delete;
  BusyStream& operator=(const BusyStream&) = delete;
  ~BusyStream();

  CUstream get() const { return stream_; }

  // Work queued after Block waits for Unblock, which waits for that work.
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
