#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "transom/dtype.hpp"

// The numbers that onnx.proto gives to the fields and types that we read or write.

namespace transom::onnx {

// clang-format off
namespace model_field {
enum : uint8_t { kIrVersion = 1, kProducerName = 2, kProducerVersion = 3, kDomain = 4, kVersion = 5,
                 kDescription = 6, kGraph = 7, kOpsetImport = 8, kMetadata = 14, kFunction = 25 };
}
namespace opset_field { enum : uint8_t { kDomain = 1, kVersion = 2 }; }
namespace entry_field { enum : uint8_t { kKey = 1, kValue = 2 }; }
namespace graph_field {
enum : uint8_t { kNode = 1, kName = 2, kInitializer = 5, kDescription = 10, kInput = 11, kOutput = 12,
                 kSparseInitializer = 15 };
}
namespace node_field {
enum : uint8_t { kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5, kDomain = 7,
                 kOverload = 8 };
}
namespace function_field {
enum : uint8_t { kName = 1, kInput = 4, kOutput = 5, kNode = 7, kDomain = 10, kDefault = 11,
                 kOverload = 13 };
}
namespace attribute_field {
enum : uint8_t { kName = 1, kFloat = 2, kInt = 3, kString = 4, kTensor = 5, kGraph = 6, kFloats = 7,
                 kInts = 8, kType = 20, kReference = 21 };
}
namespace tensor_field {
enum : uint8_t { kDims = 1, kDataType = 2, kFloatData = 4, kInt32Data = 5, kInt64Data = 7, kName = 8,
                 kRawData = 9, kDoubleData = 10, kUint64Data = 11, kExternalData = 13,
                 kDataLocation = 14 };
}
/// ValueInfoProto, and the messages that nest inside it down to one size.
namespace value_field {
enum : uint8_t { kName = 1, kType = 2, kTensorType = 1, kElementType = 1, kShape = 2, kDim = 1,
                 kDimValue = 1, kDimParam = 2 };
}

enum class AttributeType : uint8_t {
  real = 1, integer = 2, text = 3, tensor = 4, reals = 6, integers = 7
};
// clang-format on

constexpr int64_t kFloatType = 1;
constexpr int64_t kInt64Type = 7;
constexpr int64_t kBoolType = 9;
/// Tensors hold none of the types with higher numbers.
constexpr int64_t kLastHeldType = 16;

/// Booleans are held as uint8. Nothing for a type that tensors cannot hold.
std::optional<DType> dtype_from(int64_t element_type);
/// The first type that is held so, which is not the boolean one.
int64_t element_type_of(DType dtype);
/// Floats of 16 bits are computed in float32, from where they enter a model to where they leave it.
inline DType computed_type(DType declared) {
  return is_floating(declared) && size_of(declared) == 2 ? DType::float32 : declared;
}
/// Such as "FLOAT16".
std::string_view type_name(int64_t element_type);

}  // namespace transom::onnx
