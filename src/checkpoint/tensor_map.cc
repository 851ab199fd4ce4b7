#include "berth/tensor_map.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "checkpoint/element_types.h"
#include "checkpoint/header.h"
#include "core/printable.h"
#include "core/status_macros.h"

namespace berth {
namespace {

absl::Status CheckTensorSize(uint64_t bytes, const std::string& dtype,
                             const std::vector<int64_t>& shape) {
  const internal::ElementType* const type = internal::FindElementType(dtype);
  if (type == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat("unknown dtype ", internal::QuoteName(dtype)));
  }
  if (shape.size() > internal::kMaxDimensions) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%d dimensions are over the limit of %d", shape.size(),
                        internal::kMaxDimensions));
  }
  BERTH_ASSIGN_OR_RETURN(const uint64_t needed, TensorBytes(*type, shape));
  if (needed == bytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("%s needs %d bytes, and the buffer has %d",
                      DescribeShape(*type, shape), needed, bytes));
}

}  // namespace

Tensor::Tensor(internal::View view, bool is_const, std::string_view dtype,
               std::vector<int64_t> shape)
    : view_(std::move(view)),
      is_const_(is_const),
      dtype_(dtype),
      shape_(std::move(shape)) {
  if (!view_.ok()) return;
  if (absl::Status size = CheckTensorSize(view_.bytes(), dtype_, shape_);
      !size.ok()) {
    view_ = internal::View::Invalid(std::move(size));
  }
}

internal::View Tensor::Cast(std::string_view dtype, bool to_const) const {
  if (!view_.ok()) return view_;
  if (dtype != dtype_ && dtype != internal::DTypeNameOf<std::byte>()) {
    return internal::View::Invalid(absl::InvalidArgumentError(absl::StrCat(
        "the tensor's dtype is ", dtype_, ", not ", std::string{dtype})));
  }
  if (is_const_ && !to_const) {
    return internal::View::Invalid(absl::InvalidArgumentError(
        "the tensor was made from a buffer of const elements"));
  }
  return view_;
}

Tensor TensorMap::at(std::string_view name) const {
  if (const auto found = map_.find(name); found != map_.end())
    return found->second;
  Tensor missing;
  missing.view_ = internal::View::Invalid(absl::NotFoundError(
      absl::StrFormat("none of the %d tensors is named %s", map_.size(),
                      internal::QuoteName(std::string{name}))));
  return missing;
}

}  // namespace berth
