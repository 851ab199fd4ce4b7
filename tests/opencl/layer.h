// An OpenCL layer that makes PoCL's devices stand in for other hardware, and
// makes calls fail on request. The ICD loader loads it from OPENCL_LAYERS.
//
// BERTH_TEST_OPENCL_DEVICES lists a kind for each of PoCL's devices:
//   cpu       The device as it is.
//   old       A GPU with neither SVM nor USM.
//   intel     An integrated Intel GPU that allows 128 MiB in one allocation.
//   discrete  A GPU with its own memory, and only coarse-grained SVM. The
//             process ends if the host or another context touches that memory.
//   broken    The whole platform fails to list its devices.
//
// As on a real GPU, a command is not seen to start until its queue is flushed.

#ifndef BERTH_TESTS_OPENCL_LAYER_H_
#define BERTH_TESTS_OPENCL_LAYER_H_

#include <CL/cl.h>

#include <string>

namespace berth::test {

// Makes the next `times` calls of the named function return `error`. The name
// "a command" makes that many event queries report `error` as the status.
void FailOpenClCalls(const std::string& name, cl_int error, int times);

// The number of SVM allocations that have not been freed.
int LiveSvmAllocations();

}  // namespace berth::test

#endif  // BERTH_TESTS_OPENCL_LAYER_H_
