#ifndef BERTH_BACKEND_DTYPES_H_
#define BERTH_BACKEND_DTYPES_H_

#include <map>

#include "berth/properties.h"

namespace berth::internal {

// Marks all types as native, except 16-bit floats whose argument is false.
inline std::map<DType, Support> DTypesWith(bool native_float16,
                                           bool native_bfloat16) {
  std::map<DType, Support> dtypes;
  for (int i = 0; i <= static_cast<int>(DType::kComplex128); ++i)
    dtypes[static_cast<DType>(i)] = Support::kNative;
  if (!native_float16) dtypes[DType::kFloat16] = Support::kEmulated;
  if (!native_bfloat16) dtypes[DType::kBFloat16] = Support::kEmulated;
  return dtypes;
}

}  // namespace berth::internal

#endif  // BERTH_BACKEND_DTYPES_H_
