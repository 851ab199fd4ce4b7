#include "opencl/layer.h"

#include <CL/cl_layer.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <map>
#include <mutex>
#include <sstream>
#include <utility>
#include <vector>

namespace berth::test {
namespace {

// A discrete GPU's allocation. The application gets addresses that fault.
struct HiddenAllocation {
  std::byte* real;
  size_t bytes;
  cl_context context;
};

struct State {
  // The next layer's, or the loader's, entry points.
  cl_icd_dispatch next = {};
  cl_icd_dispatch own = {};
  std::atomic<int> live_allocations = 0;

  std::mutex mutex;
  std::map<cl_device_id, std::string> kinds;
  std::map<std::string, std::pair<cl_int, int>> failures;
  std::map<const std::byte*, HiddenAllocation> hidden;
  std::map<cl_event, cl_command_queue> unflushed;
};

State& TheState() {
  static auto* const state = new State();
  return *state;
}
const cl_icd_dispatch& Next() { return TheState().next; }

void Require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "OpenCL layer: %s\n", rule);
  std::abort();
}

cl_int TakeFailure(const char* name) {
  const std::lock_guard lock(TheState().mutex);
  auto& [error, times] = TheState().failures[name];
  if (times == 0) return CL_SUCCESS;
  --times;
  return error;
}

std::string KindOf(cl_device_id device) {
  const std::lock_guard lock(TheState().mutex);
  return TheState().kinds[device];
}

bool IsDiscrete(cl_context context) {
  std::vector<cl_device_id> devices(8);
  size_t bytes = 0;
  Next().clGetContextInfo(context, CL_CONTEXT_DEVICES, 8 * sizeof(void*),
                          devices.data(), &bytes);
  if (KindOf(devices.front()) != "discrete") return false;
  Require(bytes == sizeof(void*), "SVM for several GPUs is on none of them");
  return true;
}

// The address to give PoCL. A null `context` means any.
template <typename T>
T* RealAddress(T* pointer, size_t bytes, cl_context context) {
  const auto* const address = static_cast<const std::byte*>(pointer);
  const std::lock_guard lock(TheState().mutex);
  const auto above = TheState().hidden.upper_bound(address);
  if (above == TheState().hidden.begin()) return pointer;
  const auto& [start, allocation] = *std::prev(above);
  const auto offset = static_cast<size_t>(address - start);
  if (offset >= allocation.bytes) return pointer;
  Require(offset + bytes <= allocation.bytes, "past the end of an allocation");
  Require(context == nullptr || context == allocation.context,
          "SVM of another context");
  return allocation.real + offset;
}

cl_context ContextOf(cl_command_queue queue) {
  cl_context context = nullptr;
  Next().clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(void*), &context,
                               nullptr);
  return context;
}

// Calls `enqueue`, unless the call must fail, and notes its event as unflushed.
template <typename Enqueue>
cl_int EnqueueAs(const char* name, cl_command_queue queue, cl_event* event,
                 Enqueue enqueue) {
  cl_int result = TakeFailure(name);
  if (result == CL_SUCCESS) result = enqueue();
  const std::lock_guard lock(TheState().mutex);
  if (result == CL_SUCCESS && event != nullptr)
    TheState().unflushed[*event] = queue;
  return result;
}

void NoteFlushed(cl_command_queue queue) {
  const std::lock_guard lock(TheState().mutex);
  std::erase_if(TheState().unflushed,
                [&](const auto& entry) { return entry.second == queue; });
}

cl_int GetDeviceIds(cl_platform_id platform, cl_device_type type, cl_uint size,
                    cl_device_id* devices, cl_uint* count) {
  const char* const list = std::getenv("BERTH_TEST_OPENCL_DEVICES");
  Require(list != nullptr, "BERTH_TEST_OPENCL_DEVICES is not set");
  if (list == std::string("broken")) return CL_OUT_OF_RESOURCES;
  const cl_int result =
      Next().clGetDeviceIDs(platform, type, size, devices, count);
  std::istringstream kinds(list);
  const std::lock_guard lock(TheState().mutex);
  for (cl_uint i = 0; i < size; ++i) kinds >> TheState().kinds[devices[i]];
  return result;
}

cl_int GetDeviceInfo(cl_device_id device, cl_device_info name, size_t size,
                     void* value, size_t* size_out) {
  const std::string kind = KindOf(device);
  const auto give = [&](auto answer) {
    std::memcpy(value, &answer, sizeof(answer));
    return CL_SUCCESS;
  };
  if (kind != "cpu" && value != nullptr) {
    if (name == CL_DEVICE_TYPE) return give(cl_device_type{CL_DEVICE_TYPE_GPU});
    if (name == CL_DEVICE_VENDOR_ID)
      return give(cl_uint{kind == "intel" ? 0x8086U : 0x1002U});
    if (name == CL_DEVICE_HOST_UNIFIED_MEMORY)
      return give(cl_bool{kind == "intel"});
    if (name == CL_DEVICE_MAX_MEM_ALLOC_SIZE && kind == "intel")
      return give(cl_ulong{128} << 20);
    if (name == CL_DEVICE_SVM_CAPABILITIES && kind == "old")
      return CL_INVALID_VALUE;
    if (name == CL_DEVICE_SVM_CAPABILITIES && kind == "discrete")
      return give(cl_bitfield{CL_DEVICE_SVM_COARSE_GRAIN_BUFFER});
  }
  return Next().clGetDeviceInfo(device, name, size, value, size_out);
}

void* SvmAlloc(cl_context context, cl_svm_mem_flags flags, size_t bytes,
               cl_uint alignment) {
  if (TakeFailure("clSVMAlloc") != CL_SUCCESS) return nullptr;
  const bool discrete = IsDiscrete(context);
  Require(discrete ? (flags & CL_MEM_SVM_FINE_GRAIN_BUFFER) == 0
                   : bytes <= size_t{128} << 20,
          "an allocation that the device does not support");
  void* const real = Next().clSVMAlloc(context, flags, bytes, alignment);
  if (real != nullptr) ++TheState().live_allocations;
  if (real == nullptr || !discrete) return real;
  auto* const start = static_cast<std::byte*>(
      mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const std::lock_guard lock(TheState().mutex);
  TheState().hidden[start] = {static_cast<std::byte*>(real), bytes, context};
  return start;
}

void SvmFree(cl_context context, void* start) {
  Next().clSVMFree(context, RealAddress(start, 0, context));
  --TheState().live_allocations;
  const std::lock_guard lock(TheState().mutex);
  if (auto node = TheState().hidden.extract(static_cast<std::byte*>(start)))
    munmap(start, node.mapped().bytes);
}

cl_int SvmMemcpy(cl_command_queue queue, cl_bool blocking, void* to,
                 const void* from, size_t bytes, cl_uint waits,
                 const cl_event* wait_list, cl_event* event) {
  return EnqueueAs("clEnqueueSVMMemcpy", queue, event, [&] {
    return Next().clEnqueueSVMMemcpy(queue, blocking,
                                     RealAddress(to, bytes, ContextOf(queue)),
                                     RealAddress(from, bytes, ContextOf(queue)),
                                     bytes, waits, wait_list, event);
  });
}

cl_int SvmMemFill(cl_command_queue queue, void* to, const void* pattern,
                  size_t pattern_bytes, size_t bytes, cl_uint waits,
                  const cl_event* wait_list, cl_event* event) {
  return EnqueueAs("clEnqueueSVMMemFill", queue, event, [&] {
    return Next().clEnqueueSVMMemFill(
        queue, RealAddress(to, bytes, ContextOf(queue)), pattern, pattern_bytes,
        bytes, waits, wait_list, event);
  });
}

cl_int Marker(cl_command_queue queue, cl_uint waits, const cl_event* wait_list,
              cl_event* event) {
  return EnqueueAs("clEnqueueMarkerWithWaitList", queue, event, [&] {
    return Next().clEnqueueMarkerWithWaitList(queue, waits, wait_list, event);
  });
}

cl_int Launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
              const size_t* offset, const size_t* global, const size_t* local,
              cl_uint waits, const cl_event* wait_list, cl_event* event) {
  return EnqueueAs("clEnqueueNDRangeKernel", queue, event, [&] {
    return Next().clEnqueueNDRangeKernel(queue, kernel, dimensions, offset,
                                         global, local, waits, wait_list,
                                         event);
  });
}

cl_int SetSvmArgument(cl_kernel kernel, cl_uint index, const void* pointer) {
  return Next().clSetKernelArgSVMPointer(kernel, index,
                                         RealAddress(pointer, 0, nullptr));
}

cl_int Flush(cl_command_queue queue) {
  NoteFlushed(queue);
  const cl_int failure = TakeFailure("clFlush");
  return failure != CL_SUCCESS ? failure : Next().clFlush(queue);
}

cl_int WaitForEvents(cl_uint count, const cl_event* events) {
  for (cl_uint i = 0; i < count; ++i) {
    const std::lock_guard lock(TheState().mutex);
    TheState().unflushed.erase(events[i]);
  }
  return Next().clWaitForEvents(count, events);
}

cl_int GetEventInfo(cl_event event, cl_event_info name, size_t size,
                    void* value, size_t* size_out) {
  const cl_int result =
      Next().clGetEventInfo(event, name, size, value, size_out);
  if (name != CL_EVENT_COMMAND_EXECUTION_STATUS) return result;
  cl_int& status = *static_cast<cl_int*>(value);
  if (const std::lock_guard lock(TheState().mutex);
      TheState().unflushed.contains(event))
    status = CL_QUEUED;
  if (status == CL_COMPLETE) status = TakeFailure("a command");
  const cl_int failure = TakeFailure("clGetEventInfo");
  return failure != CL_SUCCESS ? failure : result;
}

}  // namespace

void FailOpenClCalls(const std::string& name, cl_int error, int times) {
  const std::lock_guard lock(TheState().mutex);
  TheState().failures[name] = {error, times};
}

int LiveSvmAllocations() { return TheState().live_allocations; }

}  // namespace berth::test

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cl_int clGetLayerInfo(cl_layer_info name, size_t size, void* value,
                      size_t* size_out) {
  if (name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
  if (value != nullptr)
    std::memcpy(value, &version, std::min(size, sizeof(version)));
  if (size_out != nullptr) *size_out = sizeof(version);
  return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch* next,
                   cl_uint* entries_out, const cl_icd_dispatch** dispatch) {
  namespace test = berth::test;
  test::State& state = test::TheState();
  const size_t bytes = std::min(entries * sizeof(void*), sizeof(*next));
  std::memcpy(&state.next, next, bytes);
  cl_icd_dispatch& own = state.own = state.next;
  own.clGetDeviceIDs = test::GetDeviceIds;
  own.clGetDeviceInfo = test::GetDeviceInfo;
  own.clSVMAlloc = test::SvmAlloc;
  own.clSVMFree = test::SvmFree;
  own.clEnqueueSVMMemcpy = test::SvmMemcpy;
  own.clEnqueueSVMMemFill = test::SvmMemFill;
  own.clEnqueueMarkerWithWaitList = test::Marker;
  own.clEnqueueNDRangeKernel = test::Launch;
  own.clSetKernelArgSVMPointer = test::SetSvmArgument;
  own.clFlush = test::Flush;
  own.clWaitForEvents = test::WaitForEvents;
  own.clGetEventInfo = test::GetEventInfo;
  *entries_out = static_cast<cl_uint>(bytes / sizeof(void*));
  *dispatch = &own;
  return CL_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
