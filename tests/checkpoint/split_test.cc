#include "checkpoint/split.h"

#include <deque>

#include "support/service_test.h"

namespace berth::test {
namespace {

// Returns each tensor's device, or -1 for all if placement is to choose one.
// Sizes and rooms are in KiB.
absl::StatusOr<std::vector<int>> DevicesOfSplit(
    const std::vector<std::pair<std::string, uint64_t>>& sizes,
    std::vector<internal::DeviceRoom> rooms) {
  std::deque<TensorInfo> infos;
  std::vector<internal::PlannedTensor> tensors;
  for (const auto& [name, size] : sizes) {
    infos.push_back({.name = name});
    tensors.push_back({.info = &infos.back(), .row_bytes = size * kKiB});
  }
  for (internal::DeviceRoom& room : rooms)
    room = {room.device, room.free_bytes * kKiB, room.total_bytes * kKiB};
  BERTH_ASSIGN_OR_RETURN(const std::vector<int> devices,
                         internal::SplitOverDevices(rooms, tensors));
  std::vector<int> result;
  result.reserve(tensors.size());
  for (const internal::PlannedTensor& tensor : tensors)
    result.push_back(devices.empty() ? -1 : devices.at(tensor.buffer));
  return result;
}

TEST(SplitTest, LeavesAModelThatFitsOnOneDeviceToPlacement) {
  EXPECT_THAT(Must(DevicesOfSplit({{"h.0.w", 5}, {"h.1.w", 5}},
                                  {{0, 6, 10}, {1, 10, 10}})),
              testing::ElementsAre(-1, -1));
}

TEST(SplitTest, OrdersNumbersByValueAndFillsDevicesEvenly) {
  EXPECT_THAT(Must(DevicesOfSplit(
                  {{"h.1.w", 1}, {"h.10.w", 1}, {"h.2.w", 1}, {"h.9.w", 1}},
                  {{0, 3, 3}, {1, 3, 3}, {2, 3, 3}})),
              testing::ElementsAre(0, 1, 0, 1));
}

TEST(SplitTest, KeepsAWeightWithItsBias) {
  EXPECT_THAT(
      Must(DevicesOfSplit({{"a.w", 2}, {"norm.bias", 2}, {"norm.weight", 4}},
                          {{0, 6, 6}, {1, 6, 6}})),
      testing::ElementsAre(0, 1, 1));
}

TEST(SplitTest, DividesALayerOnlyIfNoDeviceHoldsIt) {
  const std::vector<internal::DeviceRoom> rooms = {{0, 5, 5}, {1, 5, 5}};
  EXPECT_THAT(Must(DevicesOfSplit({{"h.0.a", 4}, {"h.0.b", 4}}, rooms)),
              testing::ElementsAre(0, 1));
  EXPECT_THAT(DevicesOfSplit({{"h.0.a", 6}, {"h.1.a", 1}}, rooms),
              StatusIs(Code::kResourceExhausted,
                       AllOf(HasSubstr("\"h.0\", has 6144 bytes"),
                             HasSubstr("device 1: 5120 bytes"))));
}

}  // namespace
}  // namespace berth::test
