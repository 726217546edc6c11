// Results of the real frameworks, which record.py wrote down.

#include <algorithm>
#include <fstream>
#include <map>
#include <sstream>

#include "ops/helpers.hpp"

namespace transom::test {
namespace {

using Tensors = std::vector<Tensor>;

Values numbers(const std::string& text) {
  Values values;
  std::istringstream stream(text);
  for (std::string item; std::getline(stream, item, ',');) values.push_back(std::stod(item));
  return values;
}

Ints integers(const std::string& text) {
  Ints list;
  for (const double number : numbers(text)) list.push_back(static_cast<int64_t>(number));
  return list;
}

/// As in record.py.
Tensor pattern(const Shape& shape, int salt, DType dtype) {
  Values values;
  for (uint32_t i = 31 * salt + 1; std::ssize(values) < shape.elements(); ++i) {
    values.push_back(static_cast<double>(i * i * 2654435761U >> 28) - 8);
  }
  return tensor(shape, values, dtype);
}

struct Case {
  std::string op;
  int axes = 0;
  Tensors inputs;
  std::map<std::string, std::string> arguments;
  /// Empty if the framework refused.
  Tensors results;

  explicit Case(const std::string& line) {
    std::istringstream words(line);
    std::string word;
    words >> op >> axes >> word;
    auto dtype = DType::float16;
    while (name_of(dtype) != word) dtype = static_cast<DType>(static_cast<int>(dtype) + 1);
    while (words >> word && word != "->") {
      if (const size_t equals = word.find('='); equals != std::string::npos) {
        arguments[word.substr(0, equals)] = word.substr(equals + 1);
      } else {
        inputs.push_back(pattern(integers(word), std::ssize(inputs), dtype));
      }
    }
    for (std::string values; words >> word >> values;) {
      results.push_back(
          tensor(integers(word), numbers(values), results.empty() ? dtype : DType::int64));
    }
  }

  Ints operator[](const std::string& name) const {
    return arguments.contains(name) ? integers(arguments.at(name)) : Ints();
  }
  bool flag(const std::string& name) const { return (*this)[name][0] != 0; }
};

Tensors both(const ValuesAndIndices& result) {
  return {result.values, result.indices};
}

/// The axes of `shape` with the one at `from` moved to `to`.
Shape moved(const Shape& shape, int from, int to) {
  std::vector<int64_t> values(shape.begin(), shape.end());
  values.erase(values.begin() + from);
  values.insert(values.begin() + to, shape[from]);
  return Shape(values);
}

Tensor moved(const Tensor& tensor, int from, int to) {
  Shape order;
  for (int axis = 0; axis < tensor.rank(); ++axis) order.push_back(axis);
  return tensor.permute(moved(order, from, to));
}

/// Calls the first of three functions for a signal, the second for an image, and so on.
#define BY_AXES(first, second, third, ...) \
  (c.axes == 1 ? first(__VA_ARGS__) : c.axes == 2 ? second(__VA_ARGS__) : third(__VA_ARGS__))
#define TORCH(name, suffix, ...) \
  BY_AXES(torch::name##1d##suffix, torch::name##2d##suffix, torch::name##3d##suffix, __VA_ARGS__)

Tensors run_torch(const Case& c, const Tensor& x) {
  if (c.op.starts_with("conv_transpose")) {
    const torch::ConvTransposeOptions options{c["stride"], c["padding"], c["output_padding"],
                                              c["groups"][0], c["dilation"]};
    return {TORCH(conv_transpose, , x, c.inputs[1], c.inputs[2], options)};
  }
  if (c.op.starts_with("conv")) {
    const bool same = c.arguments.at("padding") == "same";
    const torch::ConvOptions options{c["stride"], same ? torch::Padding("same") : c["padding"],
                                     c["dilation"], c["groups"][0], c.arguments.at("padding_mode")};
    return {TORCH(conv, , x, c.inputs[1], c.inputs[2], options)};
  }
  if (c.op.starts_with("max_pool")) {
    const torch::MaxPoolOptions options{c["kernel_size"], c["stride"], c["padding"], c["dilation"],
                                        c.flag("ceil_mode")};
    return {TORCH(max_pool, , x, options), TORCH(max_pool, _with_indices, x, options).indices};
  }
  if (c.op.starts_with("avg_pool")) {
    torch::AvgPoolOptions options{c["kernel_size"], c["stride"], c["padding"], c.flag("ceil_mode"),
                                  c.flag("count_include_pad")};
    if (!c["divisor_override"].empty()) options.divisor_override = c["divisor_override"][0];
    return {TORCH(avg_pool, , x, options)};
  }
  if (c.op.starts_with("max_unpool")) {
    Values places = values_of(pattern(x.shape(), 1, DType::int64));
    for (double& place : places) place = (place + 8) / 2;
    const torch::MaxUnpoolOptions options{c["kernel_size"], c["stride"], c["padding"],
                                          c["output_size"]};
    return {TORCH(max_unpool, , x, tensor(x.shape(), places, DType::int64), options)};
  }
  const Ints size = c["output_size"];
  torch::AdaptivePoolOptions options{size[0]};
  if (c.axes == 2) options = {{size[0], size[1]}};
  if (c.axes == 3) options = {{size[0], size[1], size[2]}};
  if (c.op.starts_with("adaptive_avg_pool")) return {TORCH(adaptive_avg_pool, , x, options)};
  return {TORCH(adaptive_max_pool, , x, options),
          TORCH(adaptive_max_pool, _with_indices, x, options).indices};
}

/// Runs a case that was recorded with its channels last. `x` and the results may have them first.
Tensors run_tf(const Case& c, const Tensor& x, bool channels_first) {
  const std::string spatial = std::string("DHW").substr(3 - c.axes);
  const std::string format = channels_first ? "NC" + spatial : "N" + spatial + "C";
  const auto axes = [&](const std::string& name) -> Ints {
    return channels_first ? moved(c[name], c.axes + 1, 1) : Shape(c[name]);
  };
  tf::Padding padding = c.arguments.at("padding");
  if (padding.name[0] == '0') {
    const Values ends = numbers(padding.name);
    std::vector<tf::Padding::Pair> pairs;
    for (size_t i = 0; i < ends.size(); i += 2)
      pairs.push_back({std::lround(ends[i]), std::lround(ends[i + 1])});
    if (channels_first) std::rotate(pairs.begin(), pairs.end() - 1, pairs.end());
    padding = tf::Padding(pairs);
  }
  const Ints strides = axes("strides");
  if (c.op == "depthwise_conv2d") {
    return {tf::depthwise_conv2d(x, c.inputs[1], {strides, padding, format})};
  }
  if (c.op.ends_with("transpose")) {
    return {BY_AXES(tf::conv1d_transpose, tf::conv2d_transpose, tf::conv3d_transpose, x,
                    c.inputs[1], {axes("output_shape"), strides, padding, format})};
  }
  if (c.op.starts_with("conv")) {
    return {BY_AXES(tf::conv1d, tf::conv2d, tf::conv3d, x, c.inputs[1],
                    {strides, padding, format, axes("dilations")})};
  }
  if (c.op == "max_pool") return {tf::max_pool(x, {axes("ksize"), strides, padding, format})};
  if (c.op == "avg_pool") return {tf::avg_pool(x, {axes("ksize"), strides, padding, format})};
  return both(tf::max_pool_with_argmax(x, {axes("ksize"), strides, padding, format, DType::int64,
                                           c.flag("include_batch_in_index")}));
}

void check_cases(const std::string& file, const std::function<Tensors(const Case&)>& run) {
  std::ifstream lines(TRANSOM_SOURCE_DIR "/tests/ops/recorded/" + file);
  int count = 0;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with('#')) continue;
    SCOPED_TRACE(line);
    ++count;
    const Case c(line);
    if (c.results.empty()) {
      EXPECT_THAT(ERROR_OF(run(c)), ::testing::StartsWith(c.op + ": "));
    } else if (c.op.starts_with("adaptive_avg_pool")) {
      // PyTorch divides by each axis in turn, and so rounds several times.
      const Tensor result = run(c)[0];
      EXPECT_EQ(result.shape(), c.results[0].shape());
      EXPECT_THAT(result.to_vector(),
                  ::testing::Pointwise(::testing::FloatEq(), c.results[0].to_vector()));
    } else {
      const Tensors results = run(c);
      for (size_t i = 0; i < c.results.size(); ++i) EXPECT_TRUE(same(results[i], c.results[i]));
    }
  }
  EXPECT_GE(count, 200);
}

TEST(Recorded, PyTorch) {
  check_cases("torch.txt", [](const Case& c) { return run_torch(c, c.inputs[0]); });
}

TEST(Recorded, PyTorchChannelsLast) {
  check_cases("torch.txt", [](const Case& c) {
    const Tensor& x = c.inputs[0];
    const int last = x.rank() - 1;
    return run_torch(c, moved(moved(x, last - c.axes, last).clone(), last, last - c.axes));
  });
}

TEST(Recorded, TensorFlow) {
  check_cases("tf.txt", [](const Case& c) { return run_tf(c, c.inputs[0], false); });
}

/// Volumes, unpooling and integer convolutions have no GPU kernel, and stay where they are.
Case on_gpu(Case c) {
  const bool convolves = c.op.find("conv") != std::string::npos;
  if (c.axes == 3 || c.op.starts_with("max_unpool") ||
      (convolves && !is_floating(c.inputs[0].dtype())))
    return c;
  for (Tensor& input : c.inputs) input = input.to(Device::cuda());
  return c;
}

TEST(Recorded, OnGpu) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "needs a GPU";
  check_cases("torch.txt", [](const Case& c) {
    const Case there = on_gpu(c);
    return run_torch(there, there.inputs[0]);
  });
  check_cases("tf.txt", [](const Case& c) {
    const Case there = on_gpu(c);
    return run_tf(there, there.inputs[0], false);
  });
}

TEST(Recorded, TensorFlowChannelsFirst) {
  check_cases("tf.txt", [](const Case& c) {
    Tensors results = run_tf(c, moved(c.inputs[0], c.axes + 1, 1).clone(), true);
    for (Tensor& result : results) result = moved(result, 1, c.axes + 1);
    return results;
  });
}

}  // namespace
}  // namespace transom::test
