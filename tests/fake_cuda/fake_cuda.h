// Controls for the fake CUDA driver. Any thread may use them.
//
// A `base_name` is a call's name without a version suffix, such as
// "cuMemAlloc". An unknown name or GPU aborts, so that a typo cannot make a
// test pass. A wait that lasts a minute also aborts.
//
// A Config describes the physical GPUs. The controls number them as the driver
// does, which from cuInit on depends on CUDA_VISIBLE_DEVICES.

#ifndef BERTH_TESTS_FAKE_CUDA_FAKE_CUDA_H_
#define BERTH_TESTS_FAKE_CUDA_FAKE_CUDA_H_

#include <cuda.h>

#include <chrono>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace fake_cuda {

// A feature that reports success and writes nothing.
enum class Broken : uint8_t {
  kNothing,
  kDevicePages,
  kHostPages,
  kImportedPages,
  kRegisteredMemory,
  kBatchCall,
  kKernels,
};

struct Config {
  int gpus = 4;
  uint64_t gpu_bytes = uint64_t{8} << 30;
  // What cuDriverGetVersion says. Below 12080 there is no batch call.
  int version = 13000;
  bool virtual_memory = true;
  // Whether cuMemCreate takes a HOST_NUMA location.
  bool host_virtual_memory = true;
  // If false, kernels and batches fault on registered memory.
  bool host_pointer_for_registered = true;
  bool peer_access = true;
  // Copies over an enabled or granted peer link succeed and write nothing.
  bool peer_drops_writes = false;
  // Each GPU's NUMA node. GPUs past the end are on node 0.
  std::vector<int> numa_nodes = {};
  // Fills, and so commits, up to 64 MiB of each allocation with kPoison.
  bool poison_new_memory = false;
  // Seeds the random delays, and the order within batches and kernel grids.
  uint64_t seed = 1;
  std::chrono::microseconds max_delay{50};
  CUresult init_result = CUDA_SUCCESS;
  // Each of these sets a device attribute, which the related calls enforce.
  bool host_register = true;
  bool read_only_host_register = true;
  bool gpudirect_rdma = true;  // With and without virtual memory.
  bool dma_buf = true;
  bool posix_fd_export = true;
  int compute_major = 9;
  int compute_minor = 0;
  // Each GPU's memory size. GPUs past the end have `gpu_bytes`.
  std::vector<uint64_t> gpu_sizes = {};
  // If false, cuMemSetAccess gives 999 on RDMA-capable pages, as under WSL2.
  bool rdma_pages_work = true;
  // What cuMemCreate gives for a HOST_NUMA location.
  CUresult host_pages_result = CUDA_SUCCESS;
  // Any call that names a HOST_NUMA location aborts the process.
  bool host_pages_crash = false;
  // A larger cuMemAddressReserve fails with CUDA_ERROR_OUT_OF_MEMORY.
  uint64_t max_reservation_bytes = UINT64_MAX;
  // How many other GPUs each can be connected to, in either direction, by
  // cuCtxEnablePeerAccess or by a live mapping's grant.
  int max_peers = 8;
  // How many hardware queues each GPU's streams share. See README.md.
  int hardware_queues = 8;
  bool integrated = false;
  // cuMemGetInfo counts this as in use, yet it can be allocated.
  uint64_t page_cache_bytes = 0;
  // Kernels can use pageable memory, through the host's page tables.
  bool coherent_host_memory = false;
  // If false, pageable copies are as asynchronous as pinned ones.
  bool pageable_copies_block = true;
  Broken broken = Broken::kNothing;
};

inline constexpr uint8_t kPoison = 0xCD;

// Starts afresh, as in a new process: cuInit must be called again. Call only
// while nothing uses the driver and no host function is blocked.
void Reset(const Config& config = {});

// Objects and memory in the driver.
struct Usage {
  int retained_contexts = 0;  // Retains less releases, over all GPUs.
  int streams = 0;
  int events = 0;
  int modules = 0;
  int reservations = 0;
  int registrations = 0;
  uint64_t device_bytes = 0;
  uint64_t host_bytes = 0;  // From cuMemHostAlloc and cuMemCreate.
  int graphs = 0;           // Executable ones too. They outlive their context.

  friend bool operator==(const Usage&, const Usage&) = default;
};
std::ostream& operator<<(std::ostream& out, const Usage& usage);

// The objects and memory that exist in the driver now.
Usage CurrentUsage();
// What destroying contexts has freed since the last Reset, which would hide
// leaks from CurrentUsage. Excludes failed GPUs, where no other call can free.
Usage FreedWithContexts();
// The bytes allocated on the GPU, not counting SetOutsideUse.
uint64_t DeviceBytes(int gpu);
// Whether the GPU's primary context has existed since the last Reset.
bool ContextWasCreated(int gpu);
// The NUMA node of mapped host pages from cuMemCreate, or else -1.
int NumaNodeOf(const void* host_vmm_address);

// Calls begun so far, failed and held ones included.
uint64_t Calls(std::string_view base_name);
std::set<std::thread::id> ThreadsThatCalled(std::string_view base_name);
// The number of all calls, except cuGetProcAddress and cuGetErrorName.
uint64_t TotalCalls();
// The calls that TotalCalls counts, by base name.
std::map<std::string, uint64_t> CallsByName();

// Copies, batches, memsets and kernel launches that have been queued, a graph's
// at each launch. Host functions and refused calls do not count.
uint64_t Submissions();
void WaitForSubmissions(uint64_t total);

// After `skip` more calls, the next `count` do nothing and return `error`. A
// count of -1 means for ever. Replaces an earlier failure of the same call.
void FailCalls(std::string_view base_name, CUresult error, int skip = 0,
               int count = 1);

// These two inject one failure at the n-th call from now (0 is the next), to
// sweep a failure across a scenario. They count as TotalCalls does, or only
// calls of `base_name` if given. Setting either replaces a pending one.
//
// FailNthCall makes the call do nothing and return `error`.
void FailNthCall(uint64_t n, CUresult error, std::string_view base_name = {});
// Just before the n-th call, fails the GPU of the caller's context, or GPU 0 if
// there is none, with an illegal address.
void FaultAtNthCall(uint64_t n, std::string_view base_name = {});
// The call at which FailNthCall or FaultAtNthCall last fired, or empty.
std::string LastFailedCall();

// Cancels FailCalls, FailNthCall and FaultAtNthCall. A failed GPU stays failed.
void ClearFailures();

// Makes another process hold this much of the GPU's memory.
void SetOutsideUse(int gpu, uint64_t bytes);

// Fails the GPU until the next Reset. Its queued work never runs.
void RaiseStickyError(int gpu, CUresult error = CUDA_ERROR_ILLEGAL_ADDRESS);

// Blocks the callers of one driver call before it has any effect. Other calls
// go on as usual.
class HeldCalls {
 public:
  explicit HeldCalls(std::string_view base_name);
  HeldCalls(const HeldCalls&) = delete;
  HeldCalls& operator=(const HeldCalls&) = delete;
  ~HeldCalls() { Release(); }

  // Returns once `n` callers in all are held.
  void WaitForArrivals(int n);
  void Release();

 private:
  uint64_t id_;
};

// Keeps a GPU's copies, memsets and kernels from starting. Events and host
// functions still complete when they reach the front of their streams.
class PausedGpu {
 public:
  explicit PausedGpu(int gpu) : PausedGpu(gpu, /*kernels_only=*/false) {}
  PausedGpu(const PausedGpu&) = delete;
  PausedGpu& operator=(const PausedGpu&) = delete;
  ~PausedGpu() { Resume(); }

  // Lets each stream run this many more operations, now or when they are
  // queued. A batch is one operation. Does not wait for them.
  void Step(int operations);
  void Resume();

 protected:
  PausedGpu(int gpu, bool kernels_only);

 private:
  uint64_t id_;
};

// As PausedGpu, but pauses only kernels, as if every SM were busy.
class PausedKernels : private PausedGpu {
 public:
  explicit PausedKernels(int gpu) : PausedGpu(gpu, /*kernels_only=*/true) {}

  using PausedGpu::Resume;
  using PausedGpu::Step;
};

}  // namespace fake_cuda

#endif  // BERTH_TESTS_FAKE_CUDA_FAKE_CUDA_H_
