#include <algorithm>

#include "dialects/call/checks.hpp"
#include "dialects/call/training_settings.hpp"
#include "runtime/fail.hpp"

// The arguments that say how a layer computes or learns, and what Keras declares of its input.

namespace transom::call {
namespace {

using Kind = Value::Kind;

/// Null unless the keyword is given with a value other than None.
const Value* keyword_value(const Syntax& syntax, std::string_view keyword) {
  for (const Argument& argument : syntax.arguments) {
    if (argument.keyword == keyword && argument.value.kind != Kind::none) return &argument.value;
  }
  return nullptr;
}

/// The same for an argument that may be positional too.
const Value* given(const Bound& call, std::string_view name) {
  const Bound::Slot* slot = call.slot(name);
  if (!slot) return keyword_value(call.syntax, name);
  return slot->argument && !call.is_none(name) ? &call.value(name) : nullptr;
}

bool is_one_token(const Value& value) {
  return value.kind != Kind::list &&
         (value.kind != Kind::expression || value.text.find_first_of(" ([") == std::string::npos);
}

void check_dtype(std::string_view owner, const Value& dtype) {
  const std::string word = unquoted(dtype);
  const bool is_float32 = last_part(word) == "float32" || is_any(word, {"torch.float", "float"});
  if (dtype.kind == Kind::none || (is_one_token(dtype) && is_float32)) return;
  fail("{}: dtype must be float32 or left out, but got {:.60}", owner, to_string(dtype));
}

/// Reads a shape such as (28, 28, 1). A size that is None or a name stays free.
void declare(Bound& call, const Value& shape, bool has_batch, const std::string& text) {
  const std::vector<Value> sizes = shape.kind == Kind::list ? shape.items : std::vector{shape};
  DeclaredInput declared{text, {DeclaredInput::kFree}};
  bool has_name = false;
  // Keras takes any batch size, whatever is declared.
  for (size_t axis = has_batch ? 1 : 0; axis < sizes.size(); ++axis) {
    const Value& size = sizes[axis];
    const bool is_size = size.kind == Kind::integer && size.integer >= 0;
    if (!is_size && size.kind != Kind::none && size.kind != Kind::expression) {
      fail("{} is no shape: write sizes or None, as in (28, 28, 1)", text);
    }
    has_name |= size.kind == Kind::expression;
    declared.sizes.push_back(is_size ? size.integer : DeclaredInput::kFree);
  }
  if (has_name || shape.kind == Kind::expression) {
    call.notes.push_back(fmt::format("The names in {} stand for the input's own sizes.", text));
  }
  if (shape.kind != Kind::expression) call.declared_input = std::move(declared);
}

/// Whether the keyword declares the shape of an input.
bool names_shape(std::string_view keyword) {
  return is_any(keyword, {"shape", "input_shape", "input_dim", "batch_shape", "batch_input_shape"});
}

void read_keras_input(Bound& call, const Syntax& input) {
  const bool is_keras = last_part(input.name) != "placeholder";
  const std::array<std::string_view, 3> positional =
      is_keras ? std::array<std::string_view, 3>{"shape", "batch_size", "dtype"}
               : std::array<std::string_view, 3>{"dtype", "shape", "name"};
  const std::string text = fmt::format("{:.60}", to_string(input));
  for (size_t i = 0; i < input.arguments.size(); ++i) {
    const auto& [written, value] = input.arguments[i];
    std::string_view keyword = written;
    if (keyword.empty() && i < positional.size()) keyword = positional[i];
    const bool is_unset =
        value.kind == Kind::none ||
        (value.text == "False" && is_any(keyword, {"sparse", "ragged", "optional"}));
    if (is_unset || is_any(keyword, {"name", "batch_size"})) continue;
    if (keyword == "dtype") {
      check_dtype("Input", value);
    } else if (names_shape(keyword)) {
      declare(call, value, !is_keras || keyword.starts_with("batch"), text);
    } else {
      fail("Input takes a shape, batch_size, dtype and name, but got {}{:.60}",
           keyword.empty() ? "" : written + "=", to_string(value));
    }
  }
}

void read_declared_input(Bound& call, bool is_first) {
  if (!call.syntax.input.empty()) return read_keras_input(call, call.syntax.input[0]);
  // Keras itself reads the `input_shape` of the first layer alone.
  if (!is_first || call.signature->dialect() != Dialect::keras) return;
  for (const auto& [keyword, value] : call.syntax.arguments) {
    if (!names_shape(keyword) || value.kind == Kind::none) continue;
    declare(call, value, keyword.starts_with("batch"),
            fmt::format("{}={:.60}", keyword, to_string(value)));
  }
}

/// A network drops only while it trains, though these would drop always.
void check_dropout_in_network(Bound& call) {
  if (given(call, "training")) {
    if (!call.flag("training")) return;
    call.refuse("training", "left out in a network, which drops only while it trains");
  }
  if (!call.signature->is_layer() && !call.syntax.follows_mode) {
    call.notes.push_back(
        fmt::format("{} drops only in training, as a layer does.", call.signature->name()));
  }
}

void check_noise_shape(Bound& call) {
  const std::vector<Value>& sizes = call.value("noise_shape").items;
  bool has_name = false;
  for (const Value& size : sizes) {
    has_name |= size.kind == Kind::expression;
    if (size.kind != Kind::integer && size.kind != Kind::none && size.kind != Kind::expression) {
      call.refuse("noise_shape", "a list of whole numbers or None");
    }
  }
  if (has_name)
    call.notes.emplace_back("The names in noise_shape stand for the input's own sizes.");
}

}  // namespace

void check_settings(Bound& call, const BindOptions& options) {
  const std::string_view name = call.signature->name();
  if (const Value* dtype = given(call, "dtype")) check_dtype(name, *dtype);
  if (const Value* device = given(call, "device"); device && unquoted(*device) != "cpu") {
    call.notes.push_back(
        fmt::format("device={:.60} does not choose where it runs.", to_string(*device)));
  }
  // These may be names such as `tf.nn.relu`, of which only the last part is read.
  for (const char* parameter : {"activation", "output_dtype"}) {
    const Value& value = call.value(parameter);
    if (!is_one_token(value)) call.refuse(parameter, "a string or a name");
  }
  check_noise_shape(call);
  const bool is_dropout = lower_case(name).find("dropout") != std::string::npos;
  if (is_dropout && options.in_network) check_dropout_in_network(call);
  read_declared_input(call, options.is_first);
}

std::optional<DeclaredInput> declared_by(const Syntax& input) {
  Bound reader;
  read_keras_input(reader, input);
  return reader.declared_input;
}

void check_declared_input(const Bound& call, const Shape& input) {
  if (!call.declared_input) return;
  const std::vector<int64_t>& sizes = call.declared_input->sizes;
  const Family family = call.signature->family;
  // Keras drops a last axis of 1 that was not declared, as in Flatten(input_shape=(28, 28)). Only
  // these layers give the same values with that axis as without it.
  const bool drops_axis = (family == Family::flatten || family == Family::any_shape) &&
                          input.rank() == std::ssize(sizes) + 1 && input[input.rank() - 1] == 1;
  const auto agree = [](int64_t wanted, int64_t size) {
    return wanted == DeclaredInput::kFree || wanted == size;
  };
  if (std::equal(sizes.begin(), sizes.end(), input.begin(), input.end() - (drops_axis ? 1 : 0),
                 agree)) {
    return;
  }
  std::string wanted = "N";
  for (size_t axis = 1; axis < sizes.size(); ++axis) {
    wanted += sizes[axis] == DeclaredInput::kFree ? "x?" : fmt::format("x{}", sizes[axis]);
  }
  fail("{}: the input must be {:.60}, as {} declares, but it is {}", call.signature->name(), wanted,
       call.declared_input->text, to_string(input));
}

std::string training_fault(const Bound& call) {
  if (!call.syntax.untrainable.empty()) return call.syntax.untrainable;
  if (call.signature->dialect() != Dialect::keras && !call.syntax.frozen) return "";
  const auto fault = [](std::string_view keyword, const Value& value) {
    return fmt::format("{}={:.60}", keyword, to_string(value));
  };
  const bool has_weights = call.slot("bias_initializer") || call.slot("momentum") ||
                           (call.signature->is_layer() && call.slot("bias"));
  // A lenient call was trained without these, and goes on so.
  if (has_weights && call.syntax.frozen && call.lenient)
    return "the trainable=False that is set for it";
  for (const auto& [keyword, value] : call.syntax.arguments) {
    const bool is_obeyed =
        !call.lenient &&
        (keyword == "trainable" ? value.text == "False"
                                : keyword.ends_with("_regularizer") && read_regularizer(value));
    if (is_obeyed) continue;
    if (keyword == "trainable" && has_weights && value.text != "True") return fault(keyword, value);
    const bool is_penalty = keyword.ends_with("_regularizer") || keyword.ends_with("_constraint");
    if (is_penalty && value.kind != Kind::none) return fault(keyword, value);
  }
  // A frozen batch norm uses its stored statistics in any case.
  if (is_frozen(call) && has_weights) return "";
  // Keras obeys this even while the model trains.
  const Value* training = call.signature->is_layer() ? given(call, "training") : nullptr;
  return training && training->integer == 0 ? fault("training", *training) : "";
}

}  // namespace transom::call
