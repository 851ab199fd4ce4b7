#include "bindings/dtype.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checkpoint/element_types.h"
#include "checkpoint/header.h"

static_assert(DLPACK_MAJOR_VERSION == 1 && DLPACK_MINOR_VERSION >= 2,
              "the Python module needs the header of DLPack 1.2 or later");

namespace berth::python {
namespace {

constexpr internal::TensorCode Code(DLDataTypeCode code) {
  return static_cast<internal::TensorCode>(code);
}

constexpr ElementType kTypes[] = {
    {"float32", 4, "F32", "f", Code(kDLFloat)},
    {"float16", 2, "F16", "e", Code(kDLFloat)},
    {"bfloat16", 2, "BF16", nullptr, Code(kDLBfloat)},
    {"float64", 8, "F64", "d", Code(kDLFloat)},
    {"uint8", 1, "U8", "B", Code(kDLUInt)},
    {"uint16", 2, "U16", "H", Code(kDLUInt)},
    {"uint32", 4, "U32", "I", Code(kDLUInt)},
    {"uint64", 8, "U64", "L", Code(kDLUInt)},
    {"int8", 1, "I8", "b", Code(kDLInt)},
    {"int16", 2, "I16", "h", Code(kDLInt)},
    {"int32", 4, "I32", "i", Code(kDLInt)},
    {"int64", 8, "I64", "l", Code(kDLInt)},
    {"bool", 1, "BOOL", "?", Code(kDLBool)},
    {"complex64", 8, "C64", "Zf", Code(kDLComplex)},
    {"complex128", 16, nullptr, "Zd", Code(kDLComplex)},
    {"float8_e4m3fn", 1, "F8_E4M3", nullptr, Code(kDLFloat8_e4m3fn)},
    {"float8_e4m3fnuz", 1, "F8_E4M3FNUZ", nullptr, Code(kDLFloat8_e4m3fnuz)},
    {"float8_e5m2", 1, "F8_E5M2", nullptr, Code(kDLFloat8_e5m2)},
    {"float8_e5m2fnuz", 1, "F8_E5M2FNUZ", nullptr, Code(kDLFloat8_e5m2fnuz)},
    {"float8_e8m0fnu", 1, "F8_E8M0", nullptr, Code(kDLFloat8_e8m0fnu)},
    {"float8_e3m4", 1, nullptr, nullptr, Code(kDLFloat8_e3m4)},
    {"float8_e4m3", 1, nullptr, nullptr, Code(kDLFloat8_e4m3)},
    {"float8_e4m3b11fnuz", 1, nullptr, nullptr, Code(kDLFloat8_e4m3b11fnuz)},
};

constexpr std::pair<char, DLDataTypeCode> kNumPyKinds[] = {
    {'f', kDLFloat}, {'i', kDLInt},     {'u', kDLUInt},
    {'b', kDLBool},  {'c', kDLComplex},
};

template <typename Matches>
const ElementType* FindUnpacked(Matches matches) {
  const auto* const found = std::ranges::find_if(kTypes, matches);
  return found == std::end(kTypes) ? nullptr : found;
}

// A checkpoint's packed type, such as "Q4_K", has that name in lower case.
// "F4" is "fp4" instead, because "f4" is NumPy's name for float32.
const ElementType* FindPacked(std::string_view name) {
  if (name == "f4") return nullptr;
  const internal::ElementType* const stored = internal::FindElementType(
      name == "fp4" ? "F4" : absl::AsciiStrToUpper(std::string{name}));
  if (stored == nullptr || stored->block_elements == 1) return nullptr;
  // Guarded by the GIL.
  static auto* const types = new std::map<std::string, ElementType>();
  const std::string lower = absl::AsciiStrToLower(stored->name);
  const auto [entry, added] = types->try_emplace(lower == "f4" ? "fp4" : lower);
  if (added)
    entry->second = {entry->first.c_str(), 0, stored->name, nullptr, {}};
  return &entry->second;
}

}  // namespace

const ElementType* FindType(std::string_view name) {
  const ElementType* const type =
      FindUnpacked([&](const ElementType& one) { return one.name == name; });
  return type != nullptr ? type : FindPacked(name);
}

const ElementType* FindType(internal::TensorElement dlpack) {
  return FindUnpacked(
      [&](const ElementType& one) { return one.dlpack() == dlpack; });
}

const ElementType* FindType(char kind, size_t bytes) {
  for (const auto& [letter, code] : kNumPyKinds) {
    if (letter != kind) continue;
    return FindUnpacked([&, code = Code(code)](const ElementType& one) {
      return one.dlpack_code == code && one.bytes == bytes;
    });
  }
  return nullptr;
}

const ElementType& TypeOfTensor(const std::string& checkpoint_name) {
  const ElementType* const type = FindUnpacked([&](const ElementType& one) {
    return one.checkpoint_name != nullptr &&
           one.checkpoint_name == checkpoint_name;
  });
  return type != nullptr ? *type : *FindPacked(checkpoint_name);
}

const ElementType& ToType(nb::handle dtype) {
  // numpy.float32 is a class. Others print as "float32" or "torch.float32".
  const nb::str text(dtype.is_type() ? dtype.attr("__name__") : dtype);
  const std::string_view name = text.c_str();
  if (const ElementType* const type =
          FindType(name.substr(name.rfind('.') + 1)))
    return *type;
  RaiseInvalid("there is no dtype \"%s\"; the dtypes are: %s", text.c_str(),
               absl::StrJoin(kTypes, ", ",
                             [](std::string* out, const ElementType& type) {
                               out->append(type.name);
                             }));
}

std::optional<std::string> TypeString(const ElementType& type) {
  for (const auto& [letter, code] : kNumPyKinds) {
    if (type.bytes != 0 && Code(code) == type.dlpack_code)
      return absl::StrFormat("%c%c%d", type.bytes == 1 ? '|' : '<', letter,
                             type.bytes);
  }
  return std::nullopt;
}

Shape ToShape(nb::handle shape, const ElementType& type) {
  if (nb::isinstance<nb::str>(shape)) {
    const uint64_t bytes = ToSize("the shape", shape);
    if (type.bytes == 0 || bytes % type.bytes != 0) {
      RaiseInvalid("%d bytes are not a whole number of %s elements", bytes,
                   type.name);
    }
    return {static_cast<int64_t>(bytes / type.bytes)};
  }
  // A NumPy array has __index__ too, so ask for a length first.
  if (PySequence_Check(shape.ptr()) == 0) {
    if (PyIndex_Check(shape.ptr()) == 0)
      RaiseWrongType("the shape", "a tuple of integers, an integer or a size",
                     shape);
    return {ToInteger("the shape", shape, 0)};
  }
  if (nb::len(shape) > internal::kMaxDimensions) {
    RaiseInvalid("%d dimensions are over the limit of %d", nb::len(shape),
                 internal::kMaxDimensions);
  }
  Shape sizes;
  for (const nb::handle size : shape)
    sizes.push_back(ToInteger("a dimension", size, 0));
  return sizes;
}

nb::tuple ToTuple(std::span<const int64_t> numbers) {
  nb::list list;
  for (const int64_t number : numbers) list.append(number);
  return nb::tuple(list);
}

size_t BytesOf(const ElementType& type, std::span<const int64_t> shape) {
  const internal::ElementType blocks =
      type.bytes == 0 ? *internal::FindElementType(type.checkpoint_name)
                      : internal::ElementType{type.name, 1, type.bytes, false,
                                              std::nullopt};
  return ValueOrRaise(internal::TensorBytes(blocks, shape));
}

std::string Describe(const ElementType& type, std::span<const int64_t> shape) {
  return absl::StrCat(type.name, "[", absl::StrJoin(shape, ", "), "]");
}

}  // namespace berth::python
