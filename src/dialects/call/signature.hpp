#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "dialects/call/syntax.hpp"
#include "transom/call.hpp"
#include "transom/ints.hpp"

// The functions and layers that calls may name, and a call matched with one of them.

namespace transom::call {

enum class Family : uint8_t {
  convolution,
  transposed,
  depthwise,
  max_pooling,
  average_pooling,
  image,  ///< Any other that needs to know where the channels are.
  flatten,
  any_shape,
  features,  ///< A matrix is samples and features to it.
  dense,
};

/// What `Call::resolve` is given.
struct Shapes {
  Shape input;
  Shape weights;
};

class Composer;
struct Term;

struct Signature {
  /// As Python would print it: "nn.ZeroPad2d(padding)". Those without a default are required. In a
  /// table, "nn.ZeroPad[123]d" stands for three signatures, here and among the synonyms.
  std::string_view declaration;
  Family family;
  /// Null for one that runs only in a network.
  std::vector<Layer> (*resolve)(const Bound& call, const Shapes& shapes);
  /// Further names for the same thing, separated by spaces.
  std::string_view synonyms;
  /// If set, a network uses this in place of `resolve`.
  Term (*compose)(const Bound& call, Composer& graph) = nullptr;
  /// As in its framework, it takes signals, images and volumes under one name.
  bool follows_rank = false;

  std::string_view name() const { return declaration.substr(0, declaration.find('(')); }
  Dialect dialect() const;
  bool is_layer() const;
};

std::span<const Signature> torch_signatures();
std::span<const Signature> torch_spatial_signatures();
std::span<const Signature> tf_signatures();
std::span<const Signature> keras_signatures();
std::span<const Signature> keras_spatial_signatures();
std::span<const Signature> activation_signatures();
std::span<const Signature> tensor_signatures();

/// What a name may mean: one signature, one of each framework that shares a bare name, or none.
std::vector<const Signature*> signatures_named(std::string_view dotted_name);
/// Whether it is one of the frameworks' modules, such as `nn` or `tf.keras.layers`.
bool is_known_prefix(std::string_view prefix);
/// The name that Transom knows and that `typed` is a typo of, if there is one.
std::optional<std::string> meant_name(std::string_view typed);
/// The message for a name that has no signature.
std::string unknown_name(std::string_view typed);
/// The first of the closest candidates, if `typed` differs from it only as a typo would.
std::optional<size_t> closest(std::string_view typed, std::span<const std::string_view> candidates);

/// The shape that Keras's `Input` or `input_shape` gives.
struct DeclaredInput {
  static constexpr int64_t kFree = -1;

  /// As written.
  std::string text;
  /// With the batch, which is free.
  std::vector<int64_t> sizes;
};

struct Bound {
  struct Slot {
    std::string name;
    /// Nothing if it is required.
    std::optional<Value> fallback;
    /// The index in `syntax.arguments`, if it was given.
    std::optional<size_t> argument;
  };

  const Signature* signature = nullptr;
  Syntax syntax;
  std::vector<Slot> slots;
  std::vector<std::string> notes;
  /// The argument that training, or seeded weights, would not obey; else empty.
  std::string training_fault;
  std::string seeding_fault;
  std::optional<DeclaredInput> declared_input;
  /// Its positional arguments begin after the input width, as in `Linear(10)`.
  bool is_shorthand = false;
  /// As in `BindOptions`.
  bool lenient = false;

  /// Text that reads back as this call: with the usual prefix, unless it is shorthand.
  std::string text() const;
  bool names_bias() const;
  /// False if it needs a network around it.
  bool runs_alone() const;

  /// Null if the signature has no such parameter.
  const Slot* slot(std::string_view name) const;
  /// None for what the signature lacks, and for a tensor or an input width that was left out.
  const Value& value(std::string_view name) const;
  bool is_none(std::string_view name) const { return value(name).kind == Value::Kind::none; }
  /// The same call with one argument changed or added.
  Bound with(std::string_view name, const Value& changed) const;

  // Each of these throws if the argument has another type.
  int64_t integer(std::string_view name) const;
  int64_t positive(std::string_view name) const;
  double real(std::string_view name) const;
  bool flag(std::string_view name) const;
  /// A string, or a bare word as `print(model)` writes one.
  std::string word(std::string_view name) const;
  /// Empty for None. `any_first` stands for the batch size of a whole shape, if that is no number.
  Ints ints(std::string_view name, std::optional<int64_t> any_first = {}) const;
  /// One positive number for each of `count` spatial axes, from as many or from one.
  Shape positive_sizes(std::string_view name, int count) const;
  Shape positive_sizes(std::string_view name) const { return positive_sizes(name, spatial_axes()); }

  /// Throws "NAME: ARGUMENT must be WANTED, but got VALUE".
  [[noreturn]] void refuse(std::string_view name, std::string_view wanted) const;
  Layout layout() const;

  /// The number of spatial axes that its name, its `mode` or its `data_format` fixes, if one does.
  std::optional<int> named_axes() const;
  /// Without such a number, it works on images.
  int spatial_axes() const { return named_axes().value_or(2); }
  /// The same, unless the signature follows the rank of its input.
  int spatial_axes(const Shape& input) const;
};

/// The 3 of "Conv3d", "MaxPooling3D" or "conv3d_transpose".
std::optional<int> axes_in_name(std::string_view name);

struct BindOptions {
  /// Whose is meant by a bare name that two frameworks share, such as `Flatten` or `conv2d`.
  std::optional<Dialect> dialect;
  /// Read `Conv2d(32, 5)` as 32 filters of 5x5. Alone, it is likelier a forgotten kernel size.
  bool in_network = false;
  bool is_first = true;
  /// For the text in a checkpoint. Its weights were trained with whatever is not obeyed passed
  /// over, so it must be read in the same way, and none of that is refused.
  bool lenient = false;
};

Bound bind(const Syntax& syntax, const BindOptions& options = {});

/// The framework that the name, or a keyword that only one of them has, points to.
std::optional<Dialect> evident_dialect(const Syntax& syntax);

/// The shape that Keras's `Input(...)` or TensorFlow's `placeholder(...)` declares, if it has one.
std::optional<DeclaredInput> declared_by(const Syntax& input);

/// Whether what stands around the call is Keras's: `model.add` or an `Input`.
bool has_keras_context(const Syntax& syntax);

/// Parameters that stand for tensors, which the command line supplies.
bool is_tensor(const Bound& call, std::string_view parameter);
/// Parameters that do not change the result for given weights, such as `name` and `inplace`.
bool is_inert(std::string_view parameter);

}  // namespace transom::call
