#include "berth/sharing.h"

#include <fcntl.h>
#include <unistd.h>

#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "actors/device_blocks.h"
#include "core/errors.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "service/access.h"
#include "service/pending_requests.h"

namespace berth {

absl::StatusOr<FileDescriptor> internal::ExportBytes(const View& buffer) {
  BERTH_RETURN_IF_ERROR(buffer.status());
  BERTH_ASSIGN_OR_RETURN(const int descriptor, buffer.block()->Export(buffer));
  FileDescriptor owned(descriptor);
  BERTH_RETURN_IF_ERROR(AwaitRequestsOn(buffer));
  return owned;
}

absl::StatusOr<internal::View> internal::ImportBytes(const Device& device,
                                                     int descriptor,
                                                     Elements elements) {
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<DeviceHandle> handle,
                         Access::HandleOf(device));
  BERTH_RETURN_IF_ERROR(Access::RuntimeOf(device).admission().CheckOpen());
  if (!device.properties().capabilities.shareable_memory) {
    return absl::UnimplementedError(
        absl::StrCat(handle->info.name, " cannot share memory"));
  }
  BERTH_ASSIGN_OR_RETURN(const uint64_t bytes,
                         BytesOf(elements.count, elements.element_bytes));
  const std::string context = absl::StrFormat(
      "cannot import %d bytes from descriptor %d", bytes, descriptor);
  if (bytes == 0 || bytes > Pool::kMaxCapacity ||
      fcntl(descriptor, F_GETFD) < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(context, ": no buffer has that size, or it is not open"));
  }
  const std::shared_ptr<MemorySource> source =
      handle->info.processor->device_memory();
  auto region = handle->CallDriver([&] {
    return source->Import(descriptor, RoundUp(bytes, source->granule()));
  });
  if (!region.ok()) return Annotate(region.status(), context);
  const std::byte* const data = (*region)->data();
  return MakeWrappedView(std::move(handle), data, bytes,
                         std::shared_ptr<Region>(*std::move(region)));
}

}  // namespace berth
