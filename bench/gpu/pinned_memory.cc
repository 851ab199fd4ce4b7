// Getting and releasing pinned memory while the GPU is in use.

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "bench/berth_copies.h"
#include "bench/gpu/direct_copies.h"
#include "bench/gpu/rig.h"
#include "bench/measure.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "spin_kernel_image.h"

namespace berth::bench {
namespace {

using Work = std::function<absl::Status()>;

// A kernel that runs for a set time, on stream 0. The fake driver cannot run
// it, but treats a host function as a running kernel.
class SpinKernel {
 public:
  SpinKernel(const DirectGpu& gpu, absl::Duration length)
      : gpu_(gpu), length_(length) {}

  // The module lasts as long as the context.
  absl::Status Load() {
    if (gpu_.fake()) return absl::OkStatus();
    CUmodule module = nullptr;
    BERTH_RETURN_IF_ERROR(
        BERTH_CU(gpu_, cuModuleLoadData, &module, kSpinKernelImage));
    return BERTH_CU(gpu_, cuModuleGetFunction, &function_, module, "Spin");
  }

  absl::Status Launch() {
    if (gpu_.fake()) {
      return BERTH_CU(gpu_, cuLaunchHostFunc, gpu_.stream(0), Sleep, &length_);
    }
    int64_t nanoseconds = absl::ToInt64Nanoseconds(length_);
    void* argument = &nanoseconds;
    return BERTH_CU(gpu_, cuLaunchKernel, function_, 1, 1, 1, 1, 1, 1, 0,
                    gpu_.stream(0), &argument, nullptr);
  }

  absl::Status Wait() const { return gpu_.Wait(gpu_.stream(0)); }

 private:
  static void Sleep(void* length) {
    absl::SleepFor(*static_cast<absl::Duration*>(length));
  }

  const DirectGpu& gpu_;
  absl::Duration length_;
  CUfunction function_ = nullptr;
};

// Runs `work` while another thread repeats each of `copies`. Returns the
// seconds that the slowest of those copies took.
absl::StatusOr<double> LongestCopyDuring(const DirectGpu& gpu, const Work& work,
                                         const std::vector<Work>& copies) {
  std::atomic<bool> copying = false;
  std::atomic<bool> stop = false;
  double longest = 0;
  const auto copy_until_stopped = [&]() -> absl::Status {
    // A thread's first calls are slow whatever else is going on.
    absl::Status first = gpu.BindThisThread();
    for (const Work& copy : copies) first.Update(copy());
    copying = true;
    BERTH_RETURN_IF_ERROR(first);
    do {
      for (const Work& copy : copies) {
        BERTH_ASSIGN_OR_RETURN(const double seconds, Time(copy));
        longest = std::max(longest, seconds);
      }
    } while (!stop);
    return absl::OkStatus();
  };
  absl::Status copied;
  std::thread copier([&] { copied = copy_until_stopped(); });
  while (!copying) std::this_thread::yield();
  const absl::Status worked = work();
  stop = true;
  copier.join();
  BERTH_RETURN_IF_ERROR(worked);
  BERTH_RETURN_IF_ERROR(copied);
  return longest;
}

// One way to get pinned memory. To release it, drop it and call `trim`.
struct Pinner {
  std::function<absl::StatusOr<Memory>()> get;
  Work trim;
  // The copies that another thread repeats meanwhile.
  std::vector<Work> copies;
};

// Medians, in milliseconds.
struct PinningCosts {
  double get;
  double get_and_release;
  double longest_copy;
};

absl::StatusOr<PinningCosts> MeasurePinning(const Rig& rig, SpinKernel& spin,
                                            size_t bytes,
                                            const Pinner& pinner) {
  constexpr size_t kProbeBytes = 4 * internal::kKiB;
  BERTH_ASSIGN_OR_RETURN(const Memory on_device,
                         rig.gpu.AllocateDevice(kProbeBytes));
  std::vector<double> gets;
  std::vector<double> totals;
  const Work get_and_release = [&]() -> absl::Status {
    const Stopwatch watch;
    BERTH_ASSIGN_OR_RETURN(Memory memory, pinner.get());
    gets.push_back(watch.seconds());
    // Checks that the GPU can read the last page. This takes only microseconds.
    const Copies probe({.block_bytes = kProbeBytes},
                       memory.get() + bytes - kProbeBytes, on_device.get(),
                       rig.gpu);
    BERTH_RETURN_IF_ERROR(probe.FillSource());
    BERTH_RETURN_IF_ERROR(probe.ClearDestination());
    const auto [to, from, size] = probe.piece(0);
    BERTH_RETURN_IF_ERROR(rig.gpu.Write(to, from, size));
    BERTH_RETURN_IF_ERROR(probe.Check());
    memory.reset();
    BERTH_RETURN_IF_ERROR(pinner.trim());
    totals.push_back(watch.seconds());
    return absl::OkStatus();
  };
  const Trial trial = [&]() -> absl::StatusOr<double> {
    BERTH_RETURN_IF_ERROR(spin.Launch());
    absl::StatusOr<double> longest =
        LongestCopyDuring(rig.gpu, get_and_release, pinner.copies);
    BERTH_RETURN_IF_ERROR(spin.Wait());
    return longest;
  };
  BERTH_ASSIGN_OR_RETURN(const double longest, Median(rig.settings, trial));
  return PinningCosts{Quantile(gets, 0.5) / kMilli,
                      Quantile(totals, 0.5) / kMilli, longest / kMilli};
}

absl::StatusOr<Memory> PinThroughBerth(const Service& service, size_t bytes) {
  BERTH_ASSIGN_OR_RETURN(const auto buffer,
                         service.AllocatePinned<std::byte>(bytes).Get());
  return Memory(std::make_shared<PinnedBuf<std::byte>>(buffer), buffer.data());
}

}  // namespace

absl::Status PinBesideKernel(const Rig& rig) {
  const DirectGpu& gpu = rig.gpu;
  const size_t bytes = rig.settings.Scale(1024, 8) * internal::kMiB;
  const absl::Duration length =
      absl::Milliseconds(rig.settings.Scale(1000, 30));
  SpinKernel spin(gpu, length);
  BERTH_RETURN_IF_ERROR(spin.Load());

  const CopyShape small = {.block_bytes = 4 * internal::kKiB};
  BERTH_ASSIGN_OR_RETURN(const DirectCopies direct,
                         DirectCopies::Create(gpu, small));
  BERTH_ASSIGN_OR_RETURN(const BerthCopies by_message,
                         BerthCopies::Create(rig.service, small, gpu));
  const Work copy_directly = [&] {
    return direct.CopyAndWait(0, gpu.stream(1));
  };
  const Work copy_by_message = [&] { return by_message.Copy(0).Get(); };

  const Pinner driver = {.get = [&] { return gpu.AllocatePinned(bytes); },
                         .trim = absl::OkStatus,
                         .copies = {copy_directly}};
  // Berth's pinning must delay neither the application's copies nor its own.
  const Pinner pool = {
      .get = [&] { return PinThroughBerth(rig.service, bytes); },
      .trim = [&] { return rig.service.EmptyHostCache().Get(); },
      .copies = {copy_directly, copy_by_message}};
  BERTH_ASSIGN_OR_RETURN(const PinningCosts peer,
                         MeasurePinning(rig, spin, bytes, driver));
  BERTH_ASSIGN_OR_RETURN(const PinningCosts berth,
                         MeasurePinning(rig, spin, bytes, pool));
  BERTH_RETURN_IF_ERROR(direct.Check());
  BERTH_RETURN_IF_ERROR(by_message.Check());

  const auto add = [&](const char* name, double PinningCosts::*cost,
                       Target target, const std::string& note) {
    rig.report.Add({.name = absl::StrCat("gpu/host-pool ", name),
                    .unit = "ms",
                    .berth = berth.*cost,
                    .peer = {"cuMemHostAlloc", peer.*cost},
                    .target = target,
                    .note = note});
  };
  add("get", &PinningCosts::get, {}, "");
  add("get and release", &PinningCosts::get_and_release, AtMost(1),
      absl::StrCat("cuMemFreeHost waits for the kernel, which runs for ",
                   absl::FormatDuration(length)));
  add("longest copy", &PinningCosts::longest_copy, AtMost(0.01), "");
  return absl::OkStatus();
}

}  // namespace berth::bench
