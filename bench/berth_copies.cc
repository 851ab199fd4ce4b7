#include "bench/berth_copies.h"

#include <vector>

#include "core/status_macros.h"

namespace berth::bench {

absl::StatusOr<BerthCopies> BerthCopies::Create(const Service& service,
                                                const CopyShape& shape,
                                                const DeviceAccess& access) {
  const size_t bytes = shape.buffer_bytes();
  HostBuf<std::byte> host;
  if (shape.pageable) {
    host = HostBuf(std::vector<std::byte>(bytes));
  } else {
    BERTH_ASSIGN_OR_RETURN(host,
                           service.AllocatePinned<std::byte>(bytes).Get());
  }
  BERTH_ASSIGN_OR_RETURN(DeviceRef<std::byte> device,
                         service.Allocate<std::byte>(bytes).Get());
  BerthCopies copies(service, shape, std::move(host), std::move(device),
                     access);
  BERTH_RETURN_IF_ERROR(copies.FillSource());
  return copies;
}

template <typename Use>
decltype(auto) BerthCopies::WithBuffers(const Use& use) const {
  return up() ? use(device_, host_) : use(host_, device_);
}

template <typename Use>
decltype(auto) BerthCopies::WithSlices(size_t block, const Use& use) const {
  const BlockMove move = moves()[block];
  const size_t bytes = shape().block_bytes;
  return WithBuffers([&](const auto& to, const auto& from) {
    return use(to.Slice(move.to * bytes, bytes),
               from.Slice(move.from * bytes, bytes));
  });
}

Future<void> BerthCopies::Copy(size_t block, CopyOptions options) const {
  return WithSlices(block, [&](const auto& to, const auto& from) {
    return service_->Copy(to, from, options);
  });
}

CopyList BerthCopies::ListByBlocks() const {
  CopyList list;
  WithBuffers([&](const auto& to, const auto& from) {
    list.AddBlocks(to, from, shape().block_bytes, moves());
  });
  return list;
}

CopyList BerthCopies::ListByEntries() const {
  CopyList list;
  for (size_t block = 0; block < shape().blocks; ++block) {
    WithSlices(block,
               [&](const auto& to, const auto& from) { list.Add(to, from); });
  }
  return list;
}

absl::Status BerthCopies::Send(const Traffic& traffic, size_t thread) const {
  const size_t share = shape().blocks / traffic.threads;
  return Pipeline(share * traffic.passes, traffic.in_flight,
                  [&](size_t i) { return Copy(thread * share + i % share); });
}

}  // namespace berth::bench
