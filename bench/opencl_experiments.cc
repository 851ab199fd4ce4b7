// Copies on the opencl back end, beside direct calls to the same driver.

#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "backend/opencl/opencl_device.h"
#include "bench/berth_copies.h"
#include "bench/experiment.h"
#include "bench/measure.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

using internal::opencl::Cl;

// The baseline: one enqueue for each copy, with no event, on an in-order queue,
// and one clFinish after them all.
class DirectOpenCl final : public DeviceAccess {
 public:
  explicit DirectOpenCl(const internal::opencl::OpenClDevice& device)
      : queue_(device.CreateQueue({}).value()) {
    if (!device.context().has_usm()) return;
    copy_ = reinterpret_cast<clEnqueueMemcpyINTEL_fn>(
        Cl().clGetExtensionFunctionAddressForPlatform(device.facts().platform,
                                                      "clEnqueueMemcpyINTEL"));
  }

  absl::Status CopyAll(const Copies& copies, size_t passes) const {
    const size_t blocks = copies.shape().blocks;
    for (size_t i = 0; i < blocks * passes; ++i)
      BERTH_RETURN_IF_ERROR(Enqueue(copies.piece(i % blocks)));
    return Finish();
  }

  absl::Status Write(std::byte* device, const std::byte* host,
                     size_t bytes) const override {
    BERTH_RETURN_IF_ERROR(Enqueue({device, host, bytes}));
    return Finish();
  }
  absl::Status Read(std::byte* host, const std::byte* device,
                    size_t bytes) const override {
    return Write(host, device, bytes);
  }
  absl::Status Zero(std::byte* device, size_t bytes) const override {
    return Write(device, std::vector<std::byte>(bytes).data(), bytes);
  }

 private:
  absl::Status Enqueue(const internal::Piece& piece) const {
    return internal::opencl::Check(
        copy_(queue_.get(), CL_FALSE, piece.to, piece.from, piece.bytes, 0,
              nullptr, nullptr),
        "a direct copy");
  }
  absl::Status Finish() const {
    return internal::opencl::Check(Cl().clFinish(queue_.get()), "clFinish");
  }

  const internal::opencl::OwnedQueue queue_;
  clEnqueueMemcpyINTEL_fn copy_ = Cl().clEnqueueSVMMemcpy;
};

struct OpenClWorkload {
  std::string name;
  size_t block_bytes;
  size_t blocks;
  // How often each block is copied.
  size_t passes = 1;
  double target;
  std::function<absl::Status(const Service&, const BerthCopies&)> run;
};

absl::Status MeasureOnOpenCl(const Settings& settings, const RowSink& report,
                             const OpenClWorkload& workload) {
  const auto service =
      Service::Start({.devices = absl::StrCat("opencl:", settings.gpu)});
  if (absl::IsNotFound(service.status())) {
    report.Skip(workload.name, std::string(service.status().message()));
    return absl::OkStatus();
  }
  BERTH_RETURN_IF_ERROR(service.status());
  BERTH_ASSIGN_OR_RETURN(const auto* const device,
                         internal::opencl::OpenClDevice::Get(settings.gpu));
  const DirectOpenCl direct(*device);
  for (const Direction direction : kBothDirections) {
    BERTH_ASSIGN_OR_RETURN(
        const BerthCopies copies,
        BerthCopies::Create(*service,
                            {direction, workload.block_bytes, workload.blocks},
                            direct));
    const std::vector<Trial> trials = {
        [&] { return Time([&] { return workload.run(*service, copies); }); },
        [&] {
          return Time([&] { return direct.CopyAll(copies, workload.passes); });
        }};
    for (const Trial& trial : trials) {
      BERTH_RETURN_IF_ERROR(copies.ClearDestination());
      BERTH_RETURN_IF_ERROR(trial().status());
      BERTH_RETURN_IF_ERROR(copies.Check());
    }
    BERTH_ASSIGN_OR_RETURN(const std::vector<double> seconds,
                           AlternatingMedians(settings, trials));
    const double gigabytes =
        Divide(copies.shape().bytes() * workload.passes, kGiga);
    report.Add(
        {.name = absl::StrCat(workload.name, " ", NameOf(direction)),
         .unit = "GB/s",
         .berth = gigabytes / seconds[0],
         .peer = {"an enqueue each", gigabytes / seconds[1]},
         .target = AtLeast(workload.target),
         .note = absl::StrFormat("%s, %s", device->facts().properties.name,
                                 device->context().has_usm() ? "USM" : "SVM")});
  }
  return absl::OkStatus();
}

absl::Status OpenClSmallCopies(const Settings& settings,
                               const RowSink& report) {
  // The baseline has all its copies in flight at once.
  for (const size_t in_flight : {256, 1024}) {
    const Traffic traffic = {.in_flight = in_flight,
                             .passes = settings.Scale<size_t>(10, 1)};
    BERTH_RETURN_IF_ERROR(MeasureOnOpenCl(
        settings, report,
        {absl::StrCat("opencl/small-copy 4 KiB x", in_flight),
         4 * internal::kKiB, /*blocks=*/1024, traffic.passes, /*target=*/3,
         [&](const Service&, const BerthCopies& copies) {
           return copies.Send(traffic, /*thread=*/0);
         }}));
  }
  return absl::OkStatus();
}

absl::Status OpenClList(const Settings& settings, const RowSink& report) {
  return MeasureOnOpenCl(
      settings, report,
      {"opencl/copy-many 4 KiB", 4 * internal::kKiB,
       settings.Scale<size_t>(10'000, 500), /*passes=*/1, /*target=*/4,
       [](const Service& service, const BerthCopies& copies) {
         return service.CopyMany(copies.ListByBlocks()).Get();
       }});
}

absl::Status OpenClBulk(const Settings& settings, const RowSink& report) {
  const size_t bytes = settings.Scale<size_t>(256, 4) * internal::kMiB;
  return MeasureOnOpenCl(settings, report,
                         {"opencl/bulk " + internal::FormatSize(bytes), bytes,
                          /*blocks=*/1, /*passes=*/1, /*target=*/0.95,
                          [](const Service&, const BerthCopies& copies) {
                            return copies.Copy(0).Get();
                          }});
}

}  // namespace

std::vector<Experiment> OpenClExperiments() {
  constexpr absl::Duration kBudget = absl::Seconds(60);
  return {{"opencl/small-copy", kBudget, OpenClSmallCopies},
          {"opencl/copy-many", kBudget, OpenClList},
          {"opencl/bulk", kBudget, OpenClBulk}};
}

}  // namespace berth::bench
