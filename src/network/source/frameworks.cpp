// What the names of PyTorch, TensorFlow and Keras mean, beyond those that have a signature.

#include <cmath>

#include "dialects/call/signature.hpp"
#include "io/strings.hpp"
#include "network/source/reader.hpp"

namespace transom::source {
namespace {

using call::is_among;
using call::last_part;
using call::prefix_of;

/// Whether the name is bare or begins with one of the frameworks' modules.
bool is_of_framework(std::string_view name) {
  return prefix_of(name).empty() ||
         is_among(name.substr(0, name.find('.')), "torch nn tf keras layers models");
}

bool has_real(const Value& value) {
  return value.kind == Value::Kind::real ||
         std::any_of(value.items.begin(), value.items.end(), has_real);
}

/// A function that makes a layer of Keras and applies it to its first argument.
struct LayerFunction {
  std::string_view name;
  std::string_view layer;
  /// Its further positional parameters.
  std::string_view parameters;
};

constexpr std::string_view kOfConvolution =
    "filters kernel_size strides padding data_format dilation_rate activation use_bias";
constexpr std::string_view kOfTransposed =
    "filters kernel_size strides padding data_format activation use_bias";
constexpr std::string_view kOfSeparable =
    "filters kernel_size strides padding data_format dilation_rate depth_multiplier activation "
    "use_bias";
constexpr std::string_view kOfPooling = "pool_size strides padding data_format";

constexpr LayerFunction kOfTfLayers[] = {
    {"conv1d", "Conv1D", kOfConvolution},
    {"conv2d", "Conv2D", kOfConvolution},
    {"conv3d", "Conv3D", kOfConvolution},
    {"conv2d_transpose", "Conv2DTranspose", kOfTransposed},
    {"conv3d_transpose", "Conv3DTranspose", kOfTransposed},
    {"separable_conv1d", "SeparableConv1D", kOfSeparable},
    {"separable_conv2d", "SeparableConv2D", kOfSeparable},
    {"max_pooling1d", "MaxPooling1D", kOfPooling},
    {"max_pooling2d", "MaxPooling2D", kOfPooling},
    {"max_pooling3d", "MaxPooling3D", kOfPooling},
    {"average_pooling1d", "AveragePooling1D", kOfPooling},
    {"average_pooling2d", "AveragePooling2D", kOfPooling},
    {"average_pooling3d", "AveragePooling3D", kOfPooling},
    {"dense", "Dense", "units activation use_bias"},
    {"flatten", "Flatten", "name data_format"},
    {"dropout", "Dropout", "rate noise_shape seed training"},
    {"batch_normalization", "BatchNormalization", "axis momentum epsilon center scale"},
};

constexpr LayerFunction kOfKeras[] = {
    {"add", "Add"},
    {"subtract", "Subtract"},
    {"multiply", "Multiply"},
    {"average", "Average"},
    {"maximum", "Maximum"},
    {"minimum", "Minimum"},
    {"concatenate", "Concatenate", "axis"},
};

}  // namespace

/// The spelling that the signatures know.
std::string Reader::usual_name(std::string name) const {
  const std::string last(last_part(name));
  const auto replace = [&](std::string_view start, std::string_view by) {
    if (name.starts_with(start)) name.replace(0, start.size(), by);
  };
  replace("tensorflow.", "tf.");
  const bool is_first_version = is_tensorflow_1_ || name.starts_with("tf.compat.v1.");
  replace("tf.compat.v1.", "tf.");
  for (const std::string_view package : {"tf.keras.", "tf.python.keras.", "tf_keras."})
    replace(package, "keras.");
  if (name.starts_with("keras.layers.") || name.starts_with("layers.experimental.") ||
      (name.starts_with("tf.layers.") && last != call::lower_case(last)))
    return "keras.layers." + last;
  // These of Keras's differ from TensorFlow's in their defaults, or in what a list means.
  const bool differs = is_among(last, "gelu split") || strings::contains(last, "pool");
  if (differs && is_among(prefix_of(name), "keras.ops keras.ops.nn ops"))
    return "keras.ops." + last;
  if (is_among(prefix_of(name),
               "keras.activations activations keras.backend K keras.ops keras.ops.nn ops"))
    return "tf." + last;
  if (is_first_version && is_among(prefix_of(name), "tf.nn tf.image"))
    replace("tf.", "tf.compat.v1.");
  return name;
}

void Reader::note_dialect(const call::Syntax& syntax) {
  if (!dialect_ && !syntax.name.starts_with("operator.")) dialect_ = call::evident_dialect(syntax);
}

Object Reader::call_named(const Unknown& callee, Arguments arguments, const Expression& call) {
  const std::string name = usual_name(callee.text);
  if (name == "typing.cast" && arguments.size() == 2) return arguments[1].object;
  if (last_part(name) == "ArgumentParser") return make_module(Module::Kind::options);
  std::optional<Object> result;
  if (prefix_of(name).empty() || is_among(prefix_of(name), "math np numpy collections functools"))
    result = call_builtin(last_part(name), arguments);
  if (!result && is_of_framework(name)) {
    for (const auto method : {&Reader::call_container, &Reader::call_source, &Reader::call_helper,
                              &Reader::call_layer_function, &Reader::call_with_results}) {
      if (!result) result = (this->*method)(name, arguments);
    }
  }
  if (result) return *result;
  for (const Argument& argument : arguments) {
    if (argument.object.as<Unknown>() &&
        is_among(name,
                 "range len int float round max min sum abs pow list tuple zip enumerate reversed"))
      return unknown_result(call.source, *argument.object.as<Unknown>());
  }
  const std::vector<const call::Signature*> found = call::signatures_named(name);
  if (found.empty() || is_among(name, "max min sum abs pow"))
    return call_unknown(name, arguments, call);
  if (call.source.size() > call::kMaxCallLength)
    fail("a call may have at most {} bytes, but this one has {}", call::kMaxCallLength,
         call.source.size());
  return found[0]->is_layer() ? make_layer(name, arguments)
                              : call_on_tensors(name, std::move(arguments));
}

std::optional<Object> Reader::call_container(const std::string& name, const Arguments& arguments) {
  const std::string_view last = last_part(name);
  if (is_among(last, "Sequential ModuleList ModuleDict ParameterList")) {
    if (strings::contains(name, "keras") && !lenient_) likely_dialect_ = Dialect::keras;
    Module* container =
        make_module(last == "Sequential" ? Module::Kind::sequential : Module::Kind::collection);
    container->is_dictionary = last == "ModuleDict";
    fill(*container, arguments);
    return container;
  }
  if (last == "Lambda") {
    const Argument* function = find_argument(arguments, "function", 0);
    if (!function || find_argument(arguments, "arguments"))
      refuse_construct("a Lambda with `arguments`");
    Module* lambda = make_module(Module::Kind::lambda);
    lambda->function = function->object;
    if (const Argument* shape = find_argument(arguments, "input_shape"))
      lambda->input = {{"Input", {{"", value_of(shape->object, shape->source)}}}};
    return lambda;
  }
  const Argument* inputs = find_argument(arguments, "inputs input", 0);
  const Argument* outputs = find_argument(arguments, "outputs output", 1);
  if (last != "Model" || !inputs || !outputs) return std::nullopt;
  likely_dialect_ = Dialect::keras;
  Module* model =
      make_functional(steps_in(inputs->object), steps_in(outputs->object), /*is_keras=*/true);
  if (const Argument* trainable = find_argument(arguments, "trainable"))
    set_member(*model, "trainable", trainable->object);
  return model;
}

/// Tensors that come from no other: inputs, weights, constants and random ones.
std::optional<Object> Reader::call_source(const std::string& name, const Arguments& arguments) {
  const std::string_view last = last_part(name);
  if (is_among(last, "Input InputLayer placeholder")) {
    likely_dialect_ = last == "placeholder" ? Dialect::tf : Dialect::keras;
    call::Syntax syntax{name};
    add_arguments(syntax, arguments);
    // Only a network's input is checked. A label or a flag may have any type.
    const bool is_image = last != "placeholder" || (!syntax.arguments.empty() &&
                                                    strings::contains(to_string(syntax), "float"));
    const std::optional<call::DeclaredInput> declared =
        is_image ? call::declared_by(syntax) : std::nullopt;
    return make_input("", std::move(syntax), declared ? declared->sizes : std::vector<int64_t>());
  }
  const Argument* first = find_argument(arguments, "initial_value data value", 0);
  if (!first) first = find_argument(arguments, "shape size");
  if (name == "tf.get_variable") {
    const Argument* initial = find_argument(arguments, "initializer");
    Module* weights =
        make_weights(initial ? initial->object : Object(), find_argument(arguments, "shape", 1));
    if (const Argument* own = find_argument(arguments, "name", 0))
      weights->own_name = variable_scope_ + text_of(own->object);
    return weights;
  }
  if (!first || (prefix_of(name).empty() && last != "Parameter")) return std::nullopt;
  if (name == "tf.Variable" || last == "Parameter") {
    Module* weights = make_weights(first->object, nullptr);
    if (const Argument* own = find_argument(arguments, "name"))
      weights->own_name = variable_scope_ + text_of(own->object);
    if (const Argument* learns = find_argument(arguments, "trainable requires_grad", 1))
      set_member(*weights, "trainable", learns->object);
    return weights;
  }
  const Argument* shape = find_argument(arguments, "shape size", last == "constant" ? kNone : 0);
  const bool is_literal = is_among(last, "tensor as_tensor constant") ||
                          (is_among(last, "Tensor FloatTensor") && first->object.as<List>());
  if (is_literal && (last != "constant" || !shape)) {
    if (first->object.as<Unknown>()) return std::nullopt;
    const Value data = value_of(first->object, first->source);
    // Whole numbers are sizes, as those of a padding are.
    if (first->object.as<Traced>() || (last == "constant" && !has_real(data))) return first->object;
    Module* function = make_module(Module::Kind::function);
    const Setting application = applying(*function, {});
    return emit({"operator.constant", {{"", data}}}, *function, nullptr);
  }
  const bool is_normal = is_among(last, "randn normal random_normal truncated_normal");
  if (!shape ||
      (!is_normal &&
       !is_among(last,
                 "zeros ones constant rand uniform random_uniform empty Tensor FloatTensor")) ||
      (last == "constant" && !first->object.value()) || shape->object.as<Unknown>())
    return std::nullopt;
  Value sizes = value_of(shape->object, shape->source);
  if (sizes.kind != Kind::list) sizes = call::tuple_value({sizes});
  for (size_t i = 1;
       name.starts_with("torch") && i < arguments.size() && arguments[i].keyword.empty(); ++i)
    sizes.items.push_back(value_of(arguments[i].object, arguments[i].source));
  const auto number = [&](std::string_view keyword, size_t place, double fallback) {
    const Argument* given =
        find_argument(arguments, keyword, name.starts_with("tf") ? place : kNone);
    return given && given->object.value() ? given->object.value()->real : fallback;
  };
  double low = last == "constant" ? first->object.value()->real : last == "ones" ? 1 : 0;
  double high = low;
  if (last.ends_with("uniform") || last == "rand")
    std::tie(low, high) = std::pair(number("minval", 1, 0), number("maxval", 2, 1));
  if (is_normal) {
    // The even spread that has the same deviation.
    const double reach = std::sqrt(3.0) * std::abs(number("stddev", 2, 1));
    std::tie(low, high) = std::pair(number("mean", 1, 0) - reach, number("mean", 1, 0) + reach);
  }
  sizes = settled(std::move(sizes));
  std::vector<int64_t> known;
  known.reserve(sizes.items.size());
  for (const Value& size : sizes.items)
    known.push_back(size.kind == Kind::integer && size.integer >= 0 ? size.integer : -1);
  return make_input(
      "",
      {name, {{"shape", sizes}, {"low", call::real_value(low)}, {"high", call::real_value(high)}}},
      std::move(known));
}

Module* Reader::make_weights(const Object& initial, const Argument* shape) {
  Module* weights = make_module(Module::Kind::weights);
  weights->syntax = {"operator.weights"};
  std::vector<call::Argument>& arguments = weights->syntax.arguments;
  const Step* step = initial.as<Traced>() ? &trace_.steps[step_of(initial)] : nullptr;
  if (step && step->is_sample()) {
    arguments = step->syntax.arguments;
    if (is_among(last_part(step->syntax.name), "zeros ones constant rand uniform random_uniform"))
      return weights;
  } else if (initial.value() && call::is_number(*initial.value()) && !shape) {
    arguments = {
        {"shape", call::tuple_value({})}, {"low", *initial.value()}, {"high", *initial.value()}};
    return weights;
  } else {
    // The range of Keras's plain RandomUniform.
    arguments = {{"shape", {}}, {"low", call::real_value(-0.05)}, {"high", call::real_value(0.05)}};
    if (shape) arguments[0].value = settled(value_of(shape->object, shape->source));
    if (const auto known = step ? trace_.shape_of(step_of(initial), dialect()) : std::nullopt;
        known && !shape) {
      arguments[0].value = call::tuple_value({});
      for (const int64_t size : *known)
        arguments[0].value.items.push_back(call::integer_value(size));
    }
  }
  weights->is_approximated = arguments[0].value.kind != Kind::none;
  return weights;
}

/// Those that change no value, or tell a fact about the set-up.
std::optional<Object> Reader::call_helper(const std::string& name, const Arguments& arguments) {
  const std::string_view last = last_part(name);
  if (is_among(name, "torch.cuda.is_available torch.jit.is_scripting torch.jit.is_tracing"))
    return call::truth_value(false);
  if (name == "torch.cuda.device_count") return call::integer_value(0);
  if (name == "tf.image_data_format") return make_string("channels_last");
  if (arguments.empty()) return std::nullopt;
  const Argument& first = arguments[0];
  const bool sets_layout = is_among(last, "set_image_data_format set_image_dim_ordering");
  if ((sets_layout && !strings::contains(first.source, "last") &&
       !strings::contains(first.source, "tf")) ||
      (is_among(last, "set_global_policy set_default_dtype set_floatx") &&
       !strings::contains(first.source, "float32"))) {
    stray_.emplace(line_,
                   fmt::format("{:.60}({:.60}) changes what each layer does. Take it out{}", last,
                               first.source,
                               sets_layout ? ", and give the layers data_format='channels_first'"
                                           : ": networks run in float32"));
  }
  if (name == "tf.argmax" && !in_model()) {
    return make(Unknown{Unknown::Kind::failure, "argmax",
                        "the indices of tf.argmax cannot be used in a network", line_});
  }
  if (const Argument* predictions =
          last == "EstimatorSpec" ? find_argument(arguments, "predictions", 1) : nullptr) {
    std::vector<Traced*> tensors;
    collect_tensors(predictions->object, tensors);
    return tensors.empty() ? predictions->object : make_list({tensors.begin(), tensors.end()});
  }
  if (name == "tf.get")
    return first.object.value() ? make_layer("keras.layers.Activation", {first}) : first.object;
  if (is_among(name, "tf.shape tf.int_shape")) return attribute(as_tensor(first.object), "shape");
  if (name == "tf.cast" && arguments.size() > 1 &&
      strings::contains(arguments[1].source, "float32"))
    return first.object;
  if (name == "tf.cast" && first.object.value()) return call_on_numbers("int", {first});
  if (name == "tf.stack" && first.object.as<List>()) {
    const std::vector<Object>& items = first.object.as<List>()->items;
    if (std::any_of(items.begin(), items.end(), [](const Object& item) { return item.value(); }))
      return first.object;
  }
  if (is_among(name,
               "torch.Size tf.TensorShape tf.identity tf.convert_to_tensor torch.autograd.Variable "
               "Variable torch.compile torch.jit.script") ||
      last.ends_with("DataParallel"))
    return first.object;
  // These pass their input on, outside training.
  if (name.starts_with("keras.layers.") || prefix_of(name).empty() || prefix_of(name) == "layers") {
    if (!is_among(last,
                  "RandomFlip RandomRotation RandomZoom RandomTranslation RandomContrast "
                  "RandomBrightness GaussianNoise GaussianDropout"))
      return std::nullopt;
    Arguments kept{{"", make_string("linear")}};
    if (const Argument* shape = find_argument(arguments, "input_shape")) kept.push_back(*shape);
    Module* layer = make_layer("keras.layers.Activation", kept);
    layer->syntax.untrainable = fmt::format("{}, which it stands for", last);
    assume(fmt::format("{} passes its input on, as it does outside training.", last));
    return layer;
  }
  return std::nullopt;
}

std::optional<Object> Reader::call_layer_function(const std::string& name,
                                                  const Arguments& arguments) {
  const Argument* input = find_argument(arguments, "inputs", 0);
  if (!input) return std::nullopt;
  const bool is_of_tf = prefix_of(name) == "tf.layers" || name == "tf.contrib.layers.flatten";
  const bool is_of_keras =
      is_among(prefix_of(name), "keras.layers layers") ||
      (prefix_of(name).empty() && input->object.as<List>() && dialect() != Dialect::torch);
  if (!is_of_tf && !is_of_keras) return std::nullopt;
  using Table = std::span<const LayerFunction>;
  for (const LayerFunction& function : is_of_tf ? Table(kOfTfLayers) : Table(kOfKeras)) {
    if (function.name != last_part(name)) continue;
    const std::vector<std::string_view> parameters = strings::words(function.parameters, " ");
    Arguments settings;
    for (size_t i = 0; i < arguments.size(); ++i) {
      Argument argument = arguments[i];
      if (&arguments[i] == input || argument.object.is(Kind::none) ||
          (argument.keyword == "reuse" && argument.object.value() &&
           argument.object.value()->text == "False"))
        continue;
      if (argument.keyword.empty() && i > parameters.size())
        fail("{}: write the keyword of {:.60}", name, argument.source);
      if (argument.keyword.empty()) argument.keyword = parameters[i - 1];
      settings.push_back(std::move(argument));
    }
    if (function.name == "dropout" && !find_argument(settings, "rate"))
      settings.push_back({"rate", call::real_value(0.5)});
    Module* layer = make_layer(fmt::format("keras.layers.{}", function.layer), settings);
    if (!variable_scope_.empty() && layer->own_name.empty()) {
      layer->own_name = variable_scope_ + std::string(function.name);
      if (const int earlier = scoped_names_[layer->own_name]++)
        layer->own_name += fmt::format("_{}", earlier);
    }
    return apply(*layer, {{"", input->object, input->source}});
  }
  return std::nullopt;
}

Object Reader::call_unknown(const std::string& name, const Arguments& arguments,
                            const Expression& call) {
  const bool is_known_place = prefix_of(name).empty() || call::is_known_prefix(prefix_of(name));
  const std::string reason =
      name.starts_with("self.")
          ? fmt::format("the text does not show what {:.60} is. Give the whole class", name)
      : is_known_place || call::meant_name(name)
          ? call::unknown_name(name)
          : fmt::format(
                "{:.60} is no function or layer that Transom knows. Put its source into the text, "
                "or {}",
                name, kPythonWay);
  constexpr size_t kWorkOfTypoSearch = 100;
  spend(kWorkOfTypoSearch + call.source.size() / kBytesOfWork);
  std::vector<Traced*> tensors;
  for (const Argument& argument : arguments) collect_tensors(argument.object, tensors);
  const bool only_reports = name.starts_with("logg") || name.starts_with("warnings.") ||
                            strings::contains(name, "summary") ||
                            strings::contains(name, "print") || strings::contains(name, "assert");
  if (!tensors.empty() && !only_reports) fail("{}", reason);
  // These change a layer in place, and give its weights other names.
  if (strings::contains(name, "prune") || strings::contains(name, "parametriz") ||
      is_among(last_part(name), "weight_norm spectral_norm fuse_modules"))
    stray_.emplace(line_, reason);
  return make(Unknown{Unknown::Kind::result,
                      std::string(call.source.substr(0, call::kMaxCallLength)), reason, line_,
                      name});
}

}  // namespace transom::source
