#include "bindings/copy_list.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <type_traits>
#include <utility>

#include "berth/stream.h"
#include "core/ready.h"
#include "core/status_macros.h"

namespace berth::python {
namespace {

template <typename Integer>
void ReadIndicesOf(const char* what, const Array& indices,
                   size_t BlockMove::*side, std::vector<BlockMove>& moves) {
  const size_t stride = indices.contiguous() ? sizeof(Integer) : indices.pitch;
  const std::byte* next = indices.bytes.data();
  for (BlockMove& move : moves) {
    Integer index = 0;
    std::memcpy(&index, next, sizeof(index));
    if (std::cmp_less(index, 0))
      RaiseInvalid("%s[%d] is %d, and must be at least 0", what,
                   &move - moves.data(), index);
    move.*side = static_cast<std::make_unsigned_t<Integer>>(index);
    next += stride;
  }
}

// Reads an array of indices without making a Python object for each.
void ReadIndices(const char* what, nb::handle object, size_t BlockMove::*side,
                 std::vector<BlockMove>& moves) {
  if (nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object) ||
      PyRange_Check(object.ptr()) != 0) {
    for (size_t i = 0; i < moves.size(); ++i)
      moves[i].*side = ToInteger(what, nb::object(object[i]), 0);
    return;
  }
  const Array indices = ImportArray(what, object);
  // NumPy makes an empty list into an array of floats.
  if (moves.empty()) return;
  if (indices.foreign || indices.shape != Shape{std::ssize(moves)}) {
    RaiseInvalid("%s is %s%s, and must have one axis and be in host memory",
                 what, indices.Describe(), indices.foreign ? " on a GPU" : "");
  }
  const auto read_if = [&]<typename Integer>(Integer /*type*/) {
    if (indices.type->dlpack() != internal::TensorElementOf<Integer>())
      return false;
    ReadIndicesOf<Integer>(what, indices, side, moves);
    return true;
  };
  if (!(read_if(int64_t{}) || read_if(int32_t{}) || read_if(uint64_t{}) ||
        read_if(uint32_t{}) || read_if(int16_t{}) || read_if(uint16_t{}) ||
        read_if(int8_t{}) || read_if(uint8_t{}))) {
    RaiseInvalid("%s is %s, and must be of integers", what, indices.Describe());
  }
}

// The end whose elements and rows the lengths count.
const Array& TypedEnd(const Array* to, const Array* from) {
  return to->untyped ? *from : *to;
}

size_t ElementsToBytes(const Array& to, const Array& from, size_t count) {
  return BytesOf(
      *TypedEnd(&to, &from).type,
      Shape{static_cast<int64_t>(std::min<size_t>(count, INT64_MAX))});
}

size_t BytesPerRow(const Array& array) {
  if (array.shape.empty()) RaiseInvalid("an array with no axes has no blocks");
  return BytesOf(*array.type, std::span(array.shape).subspan(1));
}

// Returns what covers both `after` and the streams of `arrays`. A request
// follows only one stream, so if there are several, `joined` is made to wait
// for them.
absl::StatusOr<After> AfterStreamsOf(const Service& service,
                                     std::span<const Array> arrays, After after,
                                     std::optional<Stream>& joined) {
  // Each stream, with its GPU's ordinal, and a device on that GPU.
  std::map<std::pair<void*, int>, Device> streams;
  for (const Array& array : arrays) {
    if (!array.foreign || !array.foreign->stream || array.nbytes == 0) continue;
    BERTH_ASSIGN_OR_RETURN(const PointerInfo found,
                           service.Locate(array.foreign->data));
    // An array on another GPU is reported when it is wrapped.
    if (found.device >= 0)
      streams[{array.foreign->stream->handle(), found.ordinal}] =
          service.device(found.device);
  }
  for (const auto& [key, device] : streams) {
    const StreamView stream(key.first, "cuda", key.second);
    if (streams.size() == 1 && after.kind() == After::Kind::kNothing)
      return After(stream);
    if (!joined) {
      BERTH_ASSIGN_OR_RETURN(joined, Stream::Create(device));
      BERTH_RETURN_IF_ERROR(joined->Wait(after));
    }
    BERTH_RETURN_IF_ERROR(joined->Wait(stream));
  }
  return joined ? After(*joined) : after;
}

}  // namespace

void PyCopyList::Add(const ArrayOf& to, const ArrayOf& from) {
  CheckTypesAndShapes(*to, *from);
  if (to->contiguous() && from->contiguous()) return Append(to, from, {}, 1);
  if (!to->contiguous() && !from->contiguous() &&
      to->row_bytes != from->row_bytes) {
    RaiseInvalid(
        "both ends are strided, in rows of %d and of %d bytes. Make one "
        "contiguous first",
        to->row_bytes, from->row_bytes);
  }
  const size_t width = std::max(to->row_bytes, from->row_bytes);
  Append(to, from,
         Rows{std::max(to->pitch, width), std::max(from->pitch, width), width,
              to->nbytes / width},
         1);
}

void PyCopyList::AddBlocks(const ArrayOf& to, const ArrayOf& from,
                           nb::handle to_blocks, nb::handle from_blocks,
                           std::optional<size_t> block_size) {
  CheckTypes(*to, *from);
  CheckContiguous("the destination", *to);
  CheckContiguous("the source", *from);
  const size_t block_bytes = block_size
                                 ? ElementsToBytes(*to, *from, *block_size)
                                 : BytesPerRow(TypedEnd(&*to, &*from));
  if (!block_size && !to->untyped && !from->untyped &&
      BytesPerRow(*from) != block_bytes) {
    RaiseInvalid("the rows of %s and %s differ in size, so pass block_size",
                 to->Describe(), from->Describe());
  }
  for (const nb::handle indices : {to_blocks, from_blocks}) {
    if (!nb::hasattr(indices, "__len__"))
      RaiseWrongType("the blocks", "a list or an array of indices", indices);
  }
  const size_t count = nb::len(to_blocks);
  if (count != nb::len(from_blocks)) {
    RaiseInvalid("there are %d destination blocks and %d source blocks", count,
                 nb::len(from_blocks));
  }
  std::vector<BlockMove> moves(count);
  ReadIndices("destination_blocks", to_blocks, &BlockMove::to, moves);
  ReadIndices("source_blocks", from_blocks, &BlockMove::from, moves);
  Append(to, from, Blocks{block_bytes, std::move(moves)}, count);
}

void PyCopyList::AddRows(const ArrayOf& to, size_t to_pitch,
                         const ArrayOf& from, size_t from_pitch, size_t width,
                         size_t rows) {
  CheckTypes(*to, *from);
  CheckContiguous("the destination", *to);
  CheckContiguous("the source", *from);
  const auto bytes = [&](size_t count) {
    return ElementsToBytes(*to, *from, count);
  };
  Append(to, from, Rows{bytes(to_pitch), bytes(from_pitch), bytes(width), rows},
         1);
}

void PyCopyList::Append(const ArrayOf& to, const ArrayOf& from, Part part,
                        size_t count) {
  for (const nb::handle object : {to.gpu_object(), from.gpu_object()}) {
    if (object)
      gpu_objects_[nb::int_(reinterpret_cast<uintptr_t>(object.ptr()))] =
          object;
  }
  if (entries_.use_count() > 1)
    entries_ = std::make_shared<std::vector<Entry>>(*entries_);
  entries_->push_back({*to, *from, std::move(part)});
  size_ += count;
}

std::vector<Array> PyCopyList::ReadGpuArrays() const {
  std::vector<Array> arrays;
  for (const nb::handle object : gpu_objects_.values())
    arrays.push_back(ImportArray("an array of the list", object));
  return arrays;
}

Future<void> PyCopyList::Send(const Service& service, CopyOptions options,
                              std::span<const Array> gpu_arrays) const {
  const std::shared_ptr<const std::vector<Entry>> entries = entries_;
  const GilReleased released;
  CopyList list;
  for (const Entry& entry : *entries) {
    const Bytes to = entry.to.BytesIn(service);
    const Bytes from = entry.from.BytesIn(service);
    if (const auto* blocks = std::get_if<Blocks>(&entry.part)) {
      list.AddBlocks(to, from, blocks->block_bytes, blocks->moves);
    } else if (const auto* rows = std::get_if<Rows>(&entry.part)) {
      list.AddRows(to, rows->to_pitch, from, rows->from_pitch, rows->width,
                   rows->rows);
    } else {
      list.Add(to, from);
    }
  }
  std::optional<Stream> joined;
  const absl::StatusOr<After> after =
      AfterStreamsOf(service, gpu_arrays, options.after, joined);
  if (!after.ok()) return Future<void>(internal::Ready<void>(after.status()));
  options.after = *after;
  return service.CopyMany(std::move(list), options);
}

}  // namespace berth::python
