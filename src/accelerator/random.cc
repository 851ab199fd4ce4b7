#include "berth/random.h"

#include <unistd.h>

#include <mutex>

#include "absl/strings/str_format.h"
#include "accelerator/random_state.h"
#include "core/ready.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "service/access.h"

namespace berth {
namespace {

using internal::Access;
using Type = backend::UniformFill::Type;

template <typename T>
Future<void> FillUniform(const Device& device, const DeviceRef<T>& to,
                         Type type) {
  const auto reserve = [&]() -> absl::StatusOr<RandomState> {
    BERTH_RETURN_IF_ERROR(device.status());
    BERTH_RETURN_IF_ERROR(to.status());
    if (!device.properties().capabilities.uniform_fill) {
      return absl::UnimplementedError(
          absl::StrFormat("device %d has no uniform fill", device.index()));
    }
    if (to.device() != device.index()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the buffer is on device %d, and the generator is device %d's",
          to.device(), device.index()));
    }
    return Generator(device).Reserve(to.size_bytes() / sizeof(uint32_t));
  };
  const absl::StatusOr<RandomState> start = reserve();
  if (!device.ok()) return Future<void>(internal::Ready<void>(device.status()));
  if (!start.ok() || to.empty())
    return Future<void>(
        Access::RuntimeOf(device).admission().Answer<void>(start.status()));
  const backend::UniformFill fill{type, to.data(), to.size(), start->seed,
                                  start->offset};
  Future<void> filled = device.Submit(
      [fill](const Stream& stream) {
        return Access::BackendOf(stream).FillUniform(fill);
      },
      {}, {to});
  if (!filled.ready()) return filled;
  if (const auto handle = Access::HandleOf(device);
      handle.ok() && !Access::StateOf(filled)->Peek().ok()) {
    // The fill failed. Rewind the generator so that a retry gives the same
    // bits, unless another call has drawn from it since.
    const std::lock_guard lock((*handle)->random_mutex);
    const RandomState end{
        start->seed,
        start->offset + internal::RoundUp(to.size_bytes() / sizeof(uint32_t),
                                          internal::kPhiloxBlockWords)};
    if ((*handle)->random == end) (*handle)->random = *start;
  }
  return filled;
}

}  // namespace

absl::StatusOr<uint64_t> Generator::Seed() const {
  uint64_t seed = 0;
  if (getentropy(&seed, sizeof(seed)) != 0)
    return absl::InternalError("the system gave no entropy");
  BERTH_RETURN_IF_ERROR(Seed(seed));
  return seed;
}

absl::StatusOr<uint64_t> Generator::InitialSeed() const {
  BERTH_ASSIGN_OR_RETURN(const RandomState state, GetState());
  return state.seed;
}

absl::StatusOr<RandomState> Generator::GetState() const { return Reserve(0); }

absl::Status Generator::SetState(RandomState state) const {
  BERTH_ASSIGN_OR_RETURN(const auto handle, Access::HandleOf(device_));
  BERTH_RETURN_IF_ERROR(internal::CheckRandomOffset(state.offset));
  const std::lock_guard lock(handle->random_mutex);
  handle->random = state;
  return absl::OkStatus();
}

absl::StatusOr<RandomState> Generator::Reserve(uint64_t words) const {
  BERTH_ASSIGN_OR_RETURN(const auto handle, Access::HandleOf(device_));
  const std::lock_guard lock(handle->random_mutex);
  const RandomState start = handle->random;
  if (words > internal::RoundDown(~start.offset, internal::kPhiloxBlockWords)) {
    return absl::OutOfRangeError(absl::StrFormat(
        "%d words from offset %d do not fit in 64 bits", words, start.offset));
  }
  handle->random.offset +=
      internal::RoundUp(words, internal::kPhiloxBlockWords);
  return start;
}

Future<void> Generator::Uniform(const DeviceRef<uint32_t>& to) const {
  return FillUniform(device_, to, Type::kBits);
}

Future<void> Generator::Uniform(const DeviceRef<float>& to) const {
  return FillUniform(device_, to, Type::kFloat);
}

Future<void> Generator::Uniform(const DeviceRef<double>& to) const {
  return FillUniform(device_, to, Type::kDouble);
}

}  // namespace berth
