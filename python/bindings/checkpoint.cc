// Loading and saving checkpoints.

#include "berth/checkpoint.h"

#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>

#include "bindings/buffer.h"
#include "bindings/future.h"
#include "bindings/module.h"
#include "bindings/options.h"
#include "bindings/record.h"

namespace berth::python {
namespace {

using TensorDict = Annotated<"dict[str, Buffer]">;

Checkpoint OpenCheckpoint(const std::filesystem::path& path) {
  return CallBlocking([&] { return Checkpoint::Open(path); }, Subject::kFile);
}

Checkpoint ToCheckpoint(nb::handle source) {
  if (nb::isinstance<Checkpoint>(source))
    return nb::cast<const Checkpoint&>(source);
  std::filesystem::path path;
  if (!nb::try_cast(source, path))
    RaiseWrongType("checkpoint", "a path or a Checkpoint", source);
  return OpenCheckpoint(path);
}

// Sets the options that are Python functions, and returns what holds those.
std::shared_ptr<Callback> SetFunctions(nb::handle filter, nb::handle shard,
                                       nb::handle on_progress,
                                       LoadOptions& options) {
  enum Position : size_t { kFilter, kAxis, kOnProgress };
  nb::object axis = nb::none();
  if (!shard.is_none()) {
    if (!nb::isinstance<nb::tuple>(shard) || nb::len(shard) != 3)
      RaiseWrongType("shard", "(rank, world_size, axis function)", shard);
    options.shard.rank =
        static_cast<int>(ToInteger("rank", nb::object(shard[0]), 0, INT32_MAX));
    options.shard.world_size = static_cast<int>(
        ToInteger("world_size", nb::object(shard[1]), 1, INT32_MAX));
    axis = shard[2];
  }
  auto callback =
      Callback::OfSeveral(nb::make_tuple(filter, axis, on_progress));
  if (!filter.is_none()) {
    options.filter = [callback](const std::string& name) {
      bool wanted = false;
      callback->RunOrThrow([&](nb::handle all) {
        wanted =
            static_cast<bool>(nb::bool_(all[size_t{kFilter}](ToText(name))));
      });
      return wanted;
    };
  }
  if (!axis.is_none()) {
    options.shard.axis = [callback](const std::string& name) {
      std::optional<int> chosen;
      callback->RunOrThrow([&](nb::handle all) {
        const nb::object value = all[size_t{kAxis}](ToText(name));
        if (!value.is_none())
          chosen = ToInteger("an axis", value, INT32_MIN, INT32_MAX);
      });
      return chosen;
    };
  }
  if (!on_progress.is_none()) {
    options.on_progress = [callback](uint64_t loaded, uint64_t total) {
      callback->RunOrThrow(
          [&](nb::handle all) { all[size_t{kOnProgress}](loaded, total); });
    };
  }
  return callback;
}

FutureOf<TensorDict> Load(const ServiceRef& service, nb::handle source,
                          nb::handle filter, nb::handle shard, bool split,
                          nb::handle on_progress, nb::kwargs keywords) {
  const AllocateKeywords allocate(service, std::move(keywords));
  LoadOptions options{.allocate = *allocate, .split = split};
  const std::shared_ptr<Callback> callback =
      SetFunctions(filter, shard, on_progress, options);
  const Checkpoint checkpoint = ToCheckpoint(source);
  Future<TensorMap> loading;
  try {
    loading =
        WithoutGil([&] { return checkpoint.Load(service.get(), options); });
  } catch (const std::runtime_error&) {
    // Load calls `filter` and `axis` itself, and lets their exceptions through.
    callback->Reraise();
    throw;
  }
  auto future =
      ToPython(std::move(loading), service,
               [sender = nb::handle(service)](const TensorMap& tensors) {
                 nb::dict buffers;
                 for (const auto& [name, tensor] : tensors) {
                   buffers[ToText(name)] = PyBuffer(
                       nb::borrow<ServiceRef>(sender), tensor.As<std::byte>(),
                       TypeOfTensor(tensor.dtype()),
                       Shape(tensor.shape().begin(), tensor.shape().end()));
                 }
                 return TensorDict(std::move(buffers));
               });
  future.set_callback(*callback);
  return future;
}

FutureOfNone Save(
    const ServiceRef& service, const std::filesystem::path& path,
    const Annotated<"collections.abc.Mapping[str, Buffer]">& tensors,
    const std::optional<std::map<std::string, std::string>>& metadata) {
  if (!nb::hasattr(tensors, "items"))
    RaiseWrongType("tensors", "a mapping from names to buffers", tensors);
  TensorMap map;
  for (const nb::handle entry : tensors.attr("items")()) {
    std::string name;
    const nb::object buffer = entry[1];
    if (!nb::try_cast(entry[0], name))
      RaiseWrongType("a tensor's name", "a string", nb::object(entry[0]));
    if (!nb::isinstance<PyBuffer>(buffer))
      RaiseWrongType(name, "a Berth buffer", buffer);
    const Array& array = nb::cast<const PyBuffer&>(buffer).array;
    if (array.type->checkpoint_name == nullptr)
      RaiseInvalid("\"%s\" is %s, and safetensors has no such dtype", name,
                   array.Describe());
    if (array.place != Array::Place::kDevice)
      RaiseInvalid("\"%s\" is in host memory, and must be on a device", name);
    map.insert_or_assign(std::move(name),
                         Tensor(array.bytes, array.type->checkpoint_name,
                                {array.shape.begin(), array.shape.end()}));
  }
  FutureOfNone future =
      ToPython(WithoutGil([&] {
                 return SaveCheckpoint(
                     service.get(), path, map,
                     metadata.value_or(std::map<std::string, std::string>()));
               }),
               service);
  future.set_subject(Subject::kFile);
  return future;
}

}  // namespace

void BindCheckpoints(nb::module_& module, SharedClasses& classes) {
  BindRecord<TensorInfo>(module, "TensorInfo",
                         "A tensor, as a checkpoint's header describes it.")
      .def_prop_ro("name",
                   [](const TensorInfo& self) { return ToText(self.name); })
      .def_prop_ro(
          "dtype",
          [](const TensorInfo& self) { return TypeOfTensor(self.dtype).name; })
      .def_prop_ro("shape",
                   [](const TensorInfo& self) {
                     return Annotated<"tuple[int, ...]">(ToTuple(self.shape));
                   })
      .def_ro("nbytes", &TensorInfo::bytes);
  nb::class_<Checkpoint>(module, "Checkpoint",
                         "The headers of a safetensors or GGUF checkpoint.")
      .def_static("open", OpenCheckpoint, "path"_a,
                  "Reads and checks the headers of a file, an index or a "
                  "model's folder.")
      .def_prop_ro(
          "tensors",
          [](const Checkpoint& self) { return std::vector(self.tensors()); },
          nb::rv_policy::move,
          "The tensors, in the order in which they are stored.")
      .def_prop_ro(
          "metadata",
          [](const Checkpoint& self) {
            nb::dict metadata;
            for (const auto& [key, value] : self.metadata())
              metadata[ToText(key)] = ToText(value);
            return Annotated<"dict[str, str]">(std::move(metadata));
          },
          "The file's own key-value pairs.");

  classes.service.def(
      "load", Load, "checkpoint"_a, nb::kw_only(), "filter"_a = nb::none(),
      "shard"_a = nb::none(), "split"_a = false, "on_progress"_a = nb::none(),
      "options"_a,
      AllocateSignature(
          "load",
          "checkpoint: berth.typing.Path | Checkpoint, *, "
          "filter: collections.abc.Callable[[str], object] | None = None, "
          "shard: berth.typing.Shard | None = None, split: bool = False, "
          "on_progress: collections.abc.Callable[[int, int], object] | None = "
          "None",
          "dict[str, Buffer]"),
      "Loads a checkpoint's tensors onto a device: all of them or none.\n\n"
      "`filter(name)` selects tensors, `shard` takes one rank's slices, and "
      "`split` lets a "
      "model that fits on no device be divided. `on_progress(loaded, total)` "
      "is called with bytes.");
  module.def("save_checkpoint", Save, "service"_a, "path"_a, "tensors"_a,
             "metadata"_a = nb::none(),
             "Writes device buffers to a safetensors file, which gets its name "
             "only once it is whole.");
}

}  // namespace berth::python
