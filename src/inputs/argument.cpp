#include "inputs/argument.hpp"

#include <array>
#include <filesystem>

#include "dialects/call/signature.hpp"
#include "geometry/samples.hpp"
#include "io/archive.hpp"
#include "io/formats.hpp"
#include "io/messages.hpp"
#include "io/strings.hpp"
#include "io/text_numbers.hpp"
#include "tensor/strides.hpp"
#include "transom/tensor_files.hpp"
#include "transom/tensor_text.hpp"

namespace transom {
namespace {

using Kind = Argument::Kind;

Argument holding(Kind kind, const Tensor& tensor) {
  return {kind, tensor.shape(), tensor};
}

Argument only_tensor(const NamedTensors& named) {
  if (named.tensors.size() == 1) return holding(Kind::array, named.tensors.begin()->second);
  if (named.tensors.empty()) fail("it holds no tensor; save a spreadsheet as CSV");
  fail("it holds {} tensors, but one is needed here", named.tensors.size());
}

Argument one_picture(const Tensor& picture) {
  const Shape& shape = picture.shape();
  return holding(Kind::pictures, picture.reshape({1, shape[0], shape[1], shape[2]}));
}

Argument idx_argument(const Tensor& tensor) {
  if (tensor.dtype() != DType::uint8 || tensor.rank() != 3) return holding(Kind::array, tensor);
  Shape shape = tensor.shape();
  shape.push_back(1);
  return holding(Kind::pictures, tensor.reshape(shape));
}

/// By its first bytes, else by its name, so that a damaged file gets its own format's complaint.
Format likely_format(const std::string& path, std::string_view start) {
  if (const Format format = format_of(start); format != Format::unknown) return format;
  const std::string name = strings::lower(path);
  if (name.ends_with(".npy")) return Format::npy;
  if (has_picture_ending(name)) return Format::png;
  return name.ends_with("ubyte") || name.ends_with(".gz") ? Format::idx : Format::unknown;
}

Argument read_file_argument(const std::string& path, Layout layout) {
  // These two readers take a path, and meet their limits without reading all of the file.
  const std::string start = read_start(path, kFormatMarkBytes);
  if (!start.empty() && likely_format(path, start) == Format::unknown) {
    return holding(Kind::typed, read_matrix(path, layout));
  }
  if (format_of(start) == Format::zip) {
    const NamedTensors arrays = read_npz(path);
    return naming_file(path, [&] { return only_tensor(arrays); });
  }
  const Bytes bytes = read_bytes(path);
  return naming_file(path, [&] {
    if (bytes.size() == 0) fail("the file is empty");
    // clang-format off
    switch (likely_format(path, bytes.view())) {
      case Format::npy:         return holding(Kind::array, parse_npy(bytes));
      case Format::idx:
      case Format::gzip:        return idx_argument(parse_idx(bytes));
      case Format::zip:         fail("{}", kPipedZipAdvice);
      case Format::safetensors: return only_tensor(parse_safetensors(bytes));
      case Format::unknown:     return holding(Kind::typed, parse_matrix(bytes.view(), layout));
      default:                  return one_picture(decode_image(bytes.view()));
    }
    // clang-format on
  });
}

/// As opposed to the name of a file that is not there, such as "run 2/x.npy".
bool looks_typed(std::string_view text) {
  const std::string_view first_word = text.substr(0, text.find_first_of(" \t\r\n,;"));
  const bool has_extension = std::filesystem::path(text).extension().string().find_first_not_of(
                                 "abcdefghijklmnopqrstuvwxyz", 1) == std::string::npos &&
                             strings::contains(text, ".") && !text.ends_with('.');
  return text.find_first_of("[\n") != std::string_view::npos || text.starts_with('(') ||
         (is_number(first_word) && !has_extension);
}

Shape shape_as_input(const Shape& shape, const InputRules& rules) {
  return rules.matrix_is_image ? as_batch(shape, rules.layout, rules.spatial_axes) : shape;
}

/// A shape as the frameworks print it, which no row of numbers looks like: "torch.Size([1, 3, 8,
/// 8])" or "(None, 28, 28, 1)". A free batch is taken as 1.
std::optional<Shape> printed_shape(std::string_view text) {
  text = strings::trim(text);
  const size_t opener = text.find_first_of("([");
  if (opener == std::string_view::npos || !(text.ends_with(')') || text.ends_with(']')))
    return std::nullopt;
  const std::string_view type = text.substr(0, opener);
  const std::vector<std::string_view> sizes = strings::words(text.substr(opener), "([, \t)]");
  const bool is_named = type == "torch.Size" || type.ends_with("TensorShape") || type == "shape=";
  if (!is_named && !(type.empty() && !sizes.empty() && (sizes[0] == "None" || sizes[0] == "?")))
    return std::nullopt;
  Shape shape;
  for (const std::string_view size : sizes) {
    const bool is_free = size == "None" || size == "?" || size == "-1";
    const std::optional<int64_t> number =
        is_free && shape.rank() == 0 ? 1 : strings::to_number<int64_t>(size);
    if (!(number >= 0)) fail("\"{}\": write a size for each axis but the batch", excerpt(text));
    shape.push_back(*number);
  }
  return shape.rank() > 0 ? std::optional(shape) : std::nullopt;
}

/// The shape that a row such as "(1, 3, 32, 32)" spells in Python. The free size of a batch, -1 or
/// None, is taken as 1.
std::optional<Shape> shape_in_python(std::string_view text) {
  text = strings::trim(text);
  const size_t opener = text.find_last_of("([");
  const std::vector<std::string_view> sizes = strings::words(text.substr(opener + 1), ", \t)]");
  // Fewer numbers are data as often as not, unless they are a tuple.
  if (sizes.size() != 4 && !(text.starts_with('(') && (sizes.size() == 3 || sizes.size() == 5)))
    return std::nullopt;
  Shape shape;
  for (const std::string_view size : sizes) {
    const std::optional<int64_t> number =
        size == "None" || size == "-1" ? 1 : strings::to_number<int64_t>(size);
    if (!(number > 0)) return std::nullopt;
    shape.push_back(*number);
  }
  return shape;
}

/// Counts from 1 along rows, then down, then through channels, then images.
Tensor ramp(const Shape& shape, const InputRules& rules, DType dtype) {
  Tensor result = Tensor::empty(shape, dtype);
  Tensor planes = result;
  if (const int rank = shape.rank();
      rules.layout == Layout::nhwc && rank >= 3 && rank <= 2 + kMaxSpatialAxes) {
    const bool is_one_image = rank == 3 && rules.spatial_axes == 2;
    planes = result.permute(inverse(order_with_innermost(rank, is_one_image ? 0 : 1)));
  }
  const Strides counted = contiguous_strides(planes.shape());
  const int last = planes.rank() - 1;
  const int64_t width = planes.shape()[last];
  const auto fill = [&]<class T>(T* data) {
    for (int64_t first = 0; first < result.elements(); first += width) {
      int64_t offset = 0;
      for (int axis = 0; axis < last; ++axis) {
        offset += first / counted[axis] % planes.shape()[axis] * planes.strides()[axis];
      }
      for (int64_t column = 0; column < width; ++column) {
        data[offset + column * planes.strides()[last]] = static_cast<T>(first + column + 1);
      }
    }
  };
  dtype == DType::int64 ? fill(result.data<int64_t>()) : fill(result.data<float>());
  return result;
}

/// The numbers of W, B or I. A shape gives random ones.
Tensor numbers_in(const Argument& argument, std::string_view text, uint64_t seed) {
  if (argument.kind == Kind::pictures) fail("{}: a picture can only be the input", text);
  if (argument.kind == Kind::shape) return Tensor::random(argument.shape, seed);
  return argument.kind == Kind::typed ? argument.tensor.to(DType::float32) : argument.tensor;
}

// Keeps the random input, weights and bias of one seed unrelated.
constexpr uint64_t kInputSeed = uint64_t{1} << 62;
constexpr uint64_t kBiasSeed = uint64_t{1} << 63;

}  // namespace

std::optional<Shape> parse_shape(std::string_view text) {
  if (const std::optional<Shape> printed = printed_shape(text)) return printed;
  std::string plain = strings::lower(text);
  constexpr std::string_view kTimes = "\u00D7";
  for (size_t at = 0; (at = plain.find(kTimes, at)) != std::string::npos;) {
    plain.replace(at, kTimes.size(), 1, 'x');
  }
  const std::vector<std::string_view> sizes = strings::split(plain, "x");
  const auto is_size = [](std::string_view size) {
    return !strings::trim(size).empty() && strings::trim(strings::trim(size), "0123456789").empty();
  };
  if (sizes.size() < 2 || !std::all_of(sizes.begin(), sizes.end(), is_size)) return std::nullopt;
  Shape shape;
  for (const std::string_view size : sizes) {
    const auto number = strings::to_number<int64_t>(strings::trim(size));
    if (!number) fail("the size {} overflows 64 bits", excerpt(size));
    shape.push_back(*number);
  }
  return shape;
}

std::optional<Shape> shape_argument(const std::string& text) {
  std::error_code absent;
  return std::filesystem::exists(text, absent) ? std::nullopt : parse_shape(text);
}

Argument read_argument(const std::string& text, Layout layout) {
  if (text == "-") return read_file_argument("/dev/stdin", layout);
  std::error_code error;
  if (std::filesystem::exists(text, error) || error == std::errc::permission_denied) {
    return read_file_argument(text, layout);
  }
  if (const std::optional<Shape> shape = parse_shape(text)) return {Kind::shape, *shape};
  if (const std::optional<Shape> meant = shape_in_python(text);
      meant && strings::contains(text, "None")) {
    fail("\"{}\" is no row of numbers; for a shape, write {}", excerpt(text), to_string(*meant));
  }
  if (!looks_typed(text)) {
    fail(
        "{}: no such file or folder, and not a shape such as 1x4x7x2 or numbers such as "
        "\"1 2; 3 4\"",
        text);
  }
  return naming_file(fmt::format("\"{}\"", excerpt(text)),
                     [&] { return holding(Kind::typed, parse_matrix(text, layout)); });
}

Argument read_sample(const std::string& text, Layout layout, int spatial_axes) {
  if (spatial_axes == 2) return read_argument(text, layout);
  Argument found = read_argument(text, Layout::nchw);
  const Shape& shape = found.shape;
  if (found.kind != Kind::typed || shape.rank() != 4 || shape[0] != 1) return found;
  if (spatial_axes == 3)
    return holding(Kind::typed, found.tensor.reshape({shape[1], shape[2], shape[3]}));
  if (shape[2] != 1) return found;
  const Tensor signal = found.tensor.reshape({1, shape[1], shape[3]});
  return holding(Kind::typed,
                 layout == Layout::nchw ? signal : signal.permute({0, 2, 1}).contiguous());
}

Tensor as_input(const Argument& argument, const InputRules& rules) {
  const Shape shape = shape_as_input(argument.shape, rules);
  if (argument.kind == Kind::shape) {
    if (rules.takes_bytes) {
      return rules.random ? Tensor::random(shape, kInputSeed, 0, 256, DType::uint8)
                          : ramp(shape, rules, DType::int64).to(DType::uint8);
    }
    if (rules.random) return Tensor::random(shape, kInputSeed);
    return ramp(shape, rules, rules.keep_whole_numbers ? DType::int64 : DType::float32);
  }
  const Tensor tensor = argument.tensor.reshape(shape);
  const bool stays_whole =
      (rules.keep_whole_numbers || rules.takes_bytes) && tensor.dtype() == DType::int64;
  return argument.kind == Kind::array || stays_whole ? tensor : tensor.to(DType::float32);
}

std::string note_if_like_a_shape(std::string_view text, const Argument& argument) {
  const std::optional<Shape> meant =
      argument.kind == Kind::typed ? shape_in_python(text) : std::nullopt;
  if (!meant || argument.shape != Shape{1, meant->rank()}) return {};
  constexpr std::array kCounts{"three", "four", "five"};
  return fmt::format("the input is a row of {} numbers; for a shape, write {}",
                     kCounts.at(meant->rank() - 3), to_string(*meant));
}

Shape input_shape(const std::string& argument, const InputRules& rules) {
  if (const auto shape = shape_argument(argument)) return shape_as_input(*shape, rules);
  return read_input(argument, rules).shape();
}

Tensor read_weights(const std::string& argument, const Call& call, uint64_t seed) {
  if (!call.weight_layout()) fail("{} takes no weights", call.name());
  // Channels side by side would leave open whether they are inputs or outputs.
  if (strings::contains(argument, "|")) fail("`weights`: write several filters in nested brackets");
  Tensor weights = numbers_in(read_argument(argument, Layout::nchw), argument, seed);
  const Shape shape = weights.shape();
  const bool is_oihw = call.weight_layout() == WeightLayout::oihw;
  if (call.takes_images())
    return weights.reshape(as_filters(shape, *call.weight_layout(), call.bound().spatial_axes()));
  // A dense layer takes one filter as its matrix.
  if (shape.rank() != 4) return weights;
  const Shape matrix = is_oihw ? Shape{shape[2], shape[3]} : Shape{shape[0], shape[1]};
  return matrix.elements() == weights.elements() ? weights.reshape(matrix) : weights;
}

Tensor read_bias(const std::string& argument, uint64_t seed) {
  if (const auto length = strings::to_number<int64_t>(argument); length > 1) {
    return Tensor::random({*length}, seed ^ kBiasSeed);
  }
  const Tensor bias = numbers_in(read_argument(argument, Layout::nchw), argument, seed ^ kBiasSeed);
  const Shape& shape = bias.shape();
  const bool is_line =
      shape.rank() == 0 || std::count(shape.begin(), shape.end(), 1) >= shape.rank() - 1;
  return is_line ? bias.reshape({bias.elements()}) : bias;
}

Tensor read_indices(const std::string& argument, Layout layout, int spatial_axes) {
  const Argument found = read_sample(argument, layout, spatial_axes);
  if (found.kind == Kind::shape || found.kind == Kind::pictures ||
      is_floating(found.tensor.dtype())) {
    fail("`indices`: {} must hold whole numbers, such as those that a max pooling returns",
         argument);
  }
  return found.tensor.to(DType::int64).reshape(as_batch(found.shape, layout, spatial_axes));
}

}  // namespace transom
