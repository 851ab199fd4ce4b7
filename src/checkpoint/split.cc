#include "checkpoint/split.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/errors.h"
#include "core/printable.h"

namespace berth::internal {
namespace {

// Tensors that go on one device together.
struct Layer {
  std::span<PlannedTensor* const> tensors;
  uint64_t bytes;
};

// The name up to its first number, as "model.layers.12" is for
// "model.layers.12.mlp.up_proj.weight". For a name with no number, the name
// without its last part, which keeps a weight with its bias.
absl::string_view LayerNameOf(absl::string_view name) {
  for (const absl::string_view part : absl::StrSplit(name, '.')) {
    if (!part.empty() && std::ranges::all_of(part, absl::ascii_isdigit))
      return name.substr(0, part.data() + part.size() - name.data());
  }
  return name.substr(0, name.rfind('.'));
}

// `sorted` is in natural order. A layer over `most_bytes` is divided into one
// Layer for each tensor.
std::vector<Layer> GroupIntoLayers(std::span<PlannedTensor* const> sorted,
                                   uint64_t most_bytes) {
  std::vector<Layer> layers;
  while (!sorted.empty()) {
    const absl::string_view name = LayerNameOf(sorted.front()->info->name);
    size_t count = 0;
    uint64_t bytes = 0;
    while (count < sorted.size() &&
           LayerNameOf(sorted[count]->info->name) == name)
      bytes += sorted[count++]->padded_bytes();
    if (bytes <= most_bytes) {
      layers.push_back({sorted.first(count), bytes});
    } else {
      for (size_t i = 0; i < count; ++i)
        layers.push_back({sorted.subspan(i, 1), sorted[i]->padded_bytes()});
    }
    sorted = sorted.subspan(count);
  }
  return layers;
}

// Fills each of `rooms` in turn, up to `share` of its free bytes. Returns each
// layer's device, or nothing if the layers do not all fit.
std::optional<std::vector<int>> FillInOrder(std::span<const Layer> layers,
                                            std::span<const DeviceRoom> rooms,
                                            double share) {
  std::vector<int> devices;
  for (const DeviceRoom& room : rooms) {
    auto left =
        static_cast<uint64_t>(static_cast<double>(room.free_bytes) * share);
    while (devices.size() < layers.size() &&
           layers[devices.size()].bytes <= left) {
      left -= layers[devices.size()].bytes;
      devices.push_back(room.device);
    }
  }
  if (devices.size() < layers.size()) return std::nullopt;
  return devices;
}

// As FillInOrder, with the fewest of `rooms` and the least share of each. That
// leaves every device some memory for the model to run in.
std::optional<std::vector<int>> FillFewest(std::span<const Layer> layers,
                                           std::vector<DeviceRoom> rooms) {
  constexpr int kBisections = 16;
  std::ranges::stable_sort(rooms, std::greater(), &DeviceRoom::free_bytes);
  for (size_t count = 1; count <= rooms.size(); ++count) {
    const std::span<DeviceRoom> largest = std::span(rooms).first(count);
    std::ranges::sort(largest, {}, &DeviceRoom::device);
    if (!FillInOrder(layers, largest, 1)) continue;
    double too_little = 0;
    double enough = 1;
    for (int i = 0; i < kBisections; ++i) {
      const double share = (too_little + enough) / 2;
      (FillInOrder(layers, largest, share) ? enough : too_little) = share;
    }
    return FillInOrder(layers, largest, enough);
  }
  return std::nullopt;
}

absl::Status CannotSplitError(std::span<const Layer> layers,
                              const std::vector<DeviceRoom>& rooms) {
  uint64_t total = 0;
  for (const Layer& layer : layers) total += layer.bytes;
  const Layer& largest = *std::ranges::max_element(layers, {}, &Layer::bytes);
  const auto append_room = [](std::string* text, const DeviceRoom& room) {
    absl::StrAppendFormat(text, "device %d: %d bytes in all", room.device,
                          room.total_bytes);
  };
  return NeverFits(absl::StrFormat(
      "%d bytes (%s) can never fit, even if split, as each device must take "
      "whole, consecutive layers. The largest layer, %s, has %d bytes. %s",
      total, FormatSize(total),
      QuoteName(LayerNameOf(largest.tensors.front()->info->name)),
      largest.bytes, absl::StrJoin(rooms, "; ", append_room)));
}

}  // namespace

absl::StatusOr<std::vector<int>> SplitOverDevices(
    const std::vector<DeviceRoom>& rooms, std::vector<PlannedTensor>& tensors) {
  std::vector<int> devices;
  if (rooms.size() < 2 || tensors.empty()) return devices;
  std::vector<PlannedTensor*> sorted;
  sorted.reserve(tensors.size());
  for (PlannedTensor& tensor : tensors) sorted.push_back(&tensor);
  std::ranges::stable_sort(sorted, [](const auto* a, const auto* b) {
    return strverscmp(a->info->name.c_str(), b->info->name.c_str()) < 0;
  });
  const std::vector<Layer> layers = GroupIntoLayers(
      sorted,
      std::ranges::max(rooms, {}, &DeviceRoom::total_bytes).total_bytes);

  std::optional<std::vector<int>> device_of = FillFewest(layers, rooms);
  if (!device_of) {
    std::vector<DeviceRoom> emptied = rooms;
    // Among equal devices, prefer those with the most free memory.
    std::ranges::stable_sort(emptied, std::greater(), &DeviceRoom::free_bytes);
    for (DeviceRoom& room : emptied) room.free_bytes = room.total_bytes;
    device_of = FillFewest(layers, std::move(emptied));
  }
  if (!device_of) return CannotSplitError(layers, rooms);

  for (size_t i = 0; i < layers.size(); ++i) {
    if (i == 0 || (*device_of)[i] != devices.back())
      devices.push_back((*device_of)[i]);
    for (PlannedTensor* tensor : layers[i].tensors)
      tensor->buffer = devices.size() - 1;
  }
  if (devices.size() == 1) devices.clear();
  return devices;
}

}  // namespace berth::internal
