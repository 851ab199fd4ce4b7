#ifndef BERTH_BENCH_BERTH_COPIES_H_
#define BERTH_BENCH_BERTH_COPIES_H_

#include <cstddef>
#include <utility>

#include "absl/status/statusor.h"
#include "bench/copies.h"
#include "berth/berth.h"

namespace berth::bench {

// Copies made through Berth, in its buffers. The service must outlive this.
class BerthCopies : public Copies {
 public:
  // Allocates both buffers, and fills the source.
  static absl::StatusOr<BerthCopies> Create(const Service& service,
                                            const CopyShape& shape,
                                            const DeviceAccess& access);

  // Copies one block. The cost includes slicing both buffers, as for any
  // caller.
  Future<void> Copy(size_t block, CopyOptions options = {}) const;

  // A list of every block, built with one AddBlocks or with an Add for each.
  CopyList ListByBlocks() const;
  CopyList ListByEntries() const;

  // Makes the copies of one of `traffic`'s threads, and waits for them.
  absl::Status Send(const Traffic& traffic, size_t thread) const;

 private:
  BerthCopies(const Service& service, const CopyShape& shape,
              HostBuf<std::byte> host, DeviceRef<std::byte> device,
              const DeviceAccess& access)
      : Copies(shape, host.data(), device.data(), access),
        service_(&service),
        host_(std::move(host)),
        device_(std::move(device)) {}

  // Calls `use(to, from)` with both buffers, or with one block's slices.
  template <typename Use>
  decltype(auto) WithBuffers(const Use& use) const;
  template <typename Use>
  decltype(auto) WithSlices(size_t block, const Use& use) const;

  const Service* service_;
  HostBuf<std::byte> host_;
  DeviceRef<std::byte> device_;
};

}  // namespace berth::bench

#endif  // BERTH_BENCH_BERTH_COPIES_H_
