// Networks, their ports and explanations. All keep their tensors, so they get copies.

#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <deque>

#include "arguments.hpp"
#include "arrays.hpp"
#include "bindings.hpp"
#include "exchange.hpp"
#include "transom/error.hpp"
#include "transom/explain.hpp"
#include "transom/inputs.hpp"
#include "transom/port.hpp"

namespace transom::python {
namespace {

using nb::handle;

Tensor copy_of(const char* op, const char* name, handle array, bool keep_whole_numbers = false) {
  return Arrays(op, {{name, array, true}}, {keep_whole_numbers, /*ignore_gradients=*/true}).copy(0);
}

/// `weights` is None, a dict of arrays, or the path of a safetensors file as bytes.
NetworkOptions network_options(const Reader& read, handle weights, handle seed, handle exact) {
  NetworkOptions options{.seed = read.seed(seed).value_or(0), .exact = read.flag("exact", exact)};
  if (nb::isinstance<nb::bytes>(weights)) {
    options.weights = read_safetensors(nb::borrow<nb::bytes>(weights).c_str());
  } else if (!weights.is_none()) {
    NamedTensors& named = options.weights.emplace();
    for (const auto [key, array] : nb::cast<nb::dict>(weights)) {
      const std::string name = read.text("each name in weights", key);
      named.tensors[name] = copy_of(read.op, name.c_str(), array);
    }
  }
  return options;
}

NetworkOptions load_options(handle weights, handle seed, handle exact, handle threads) {
  const Reader read{"load"};
  NetworkOptions options = network_options(read, weights, seed, exact);
  if (const std::optional<int64_t> count = read.optional_integer("threads", threads)) {
    options.context.threads = static_cast<int>(std::clamp<int64_t>(*count, INT_MIN, INT_MAX));
  }
  return options;
}

Network load_network(handle path, handle weights, handle seed, handle exact, handle threads) {
  return load(nb::cast<nb::bytes>(path).c_str(), load_options(weights, seed, exact, threads));
}

Network load_content(handle content, handle weights, handle seed, handle exact, handle threads) {
  const auto bytes = nb::cast<nb::bytes>(content);
  return load_bytes({bytes.c_str(), bytes.size()}, load_options(weights, seed, exact, threads));
}

Network parse_network(handle text, handle source, handle weights, handle seed, handle exact,
                      handle threads) {
  return Network::parse(nb::cast<std::string>(text), nb::cast<std::string>(source))
      .with(load_options(weights, seed, exact, threads));
}

/// Lets Python handle signals between layers, so that Ctrl-C raises `KeyboardInterrupt`. It also
/// calls `poll`, unless that is None, which may raise to end the run.
class SignalCheck {
 public:
  explicit SignalCheck(handle poll) : poll_(poll) {}

  void operator()() {
    const Clock::time_point now = Clock::now();
    if (now - last_ < kInterval) return;
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!poll_.is_none()) poll_();
    last_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;
  // It feels immediate, and taking the lock from a busy thread may take 5 ms each time.
  static constexpr std::chrono::milliseconds kInterval{100};

  handle poll_;
  Clock::time_point last_ = Clock::now();
};

struct Inputs {
  explicit Inputs(const nb::list& values) {
    for (const handle value : values) {
      tensors.push_back(
          arrays.emplace_back("model", std::initializer_list<ArrayArgument>{{"input", value}})[0]);
    }
  }

  std::deque<Arrays> arrays;
  std::vector<Tensor> tensors;
};

/// The outputs are the kind of array that the first input is. Only the main thread gets signals.
nb::object run_network(const Network& network, const nb::list& values, bool in_main_thread,
                       handle poll) {
  const Inputs inputs(values);
  std::function<void()> between_layers;
  if (in_main_thread || !poll.is_none()) between_layers = SignalCheck(poll);
  return inputs.arrays.at(0).run([&] { return network.run(inputs.tensors, between_layers); });
}

/// Text from a file need not be UTF-8.
nb::str text_of(const std::string& text) {
  return nb::steal<nb::str>(
      checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace")).release());
}

nb::list texts_of(const std::vector<std::string>& texts) {
  nb::list all;
  for (const std::string& text : texts) all.append(text_of(text));
  return all;
}

nb::dict dict_of(const std::map<std::string, std::string>& metadata) {
  nb::dict entries;
  for (const auto& [key, value] : metadata) entries[text_of(key)] = text_of(value);
  return entries;
}

/// The name, shape and type of each. A free size is its name, or None.
template <const std::vector<Port>& (Network::*kPorts)() const>
nb::list ports(const Network& network) {
  nb::list all;
  for (const Port& port : (network.*kPorts)()) {
    nb::list sizes;
    for (int axis = 0; const int64_t size : port.shape.value_or(Shape())) {
      const auto name = port.size_names.find(axis++);
      if (size >= 0) {
        sizes.append(size);
      } else {
        sizes.append(name == port.size_names.end() ? nb::none()
                                                   : nb::object(text_of(name->second)));
      }
    }
    all.append(nb::make_tuple(text_of(port.name),
                              port.shape ? nb::object(nb::tuple(sizes)) : nb::none(),
                              port.is_boolean ? "bool" : std::string(name_of(port.dtype))));
  }
  return all;
}

/// Under the names of ONNX Runtime's `ModelMetadata`.
nb::dict file_info(const Network& network) {
  const FileInfo info = network.file_info();
  nb::dict fields = dict_of({{"producer_name", info.producer},
                             {"domain", info.domain},
                             {"description", info.description},
                             {"graph_name", info.graph_name},
                             {"graph_description", info.graph_description}});
  fields["version"] = info.version.value_or(INT64_MAX);
  fields["custom_metadata_map"] = dict_of(info.metadata);
  return fields;
}

/// Returns the members of `Card`, in order.
nb::tuple card(const Network& network) {
  const ModelCard card = card_of(network);
  const std::optional<ImageSize>& size = card.image_size;
  return nb::make_tuple(size ? nb::object(nb::make_tuple(size->height, size->width)) : nb::none(),
                        card.channels > 0 ? card.channels : network.input_channels(),
                        nb::tuple(nb::cast(card.mean)), nb::tuple(nb::cast(card.deviation)),
                        nb::tuple(texts_of(card.class_names)));
}

/// Returns the batch, and what was done to the pictures that the caller may not expect.
nb::tuple prepare(const Network& network, handle pixels, bool imagenet) {
  const Arrays arrays("prepare", {{"pixels", pixels}});
  std::vector<std::string> notes;
  const nb::object batch = arrays.run([&] {
    return prepare_pictures(arrays[0], input_rules(network), {.imagenet = imagenet},
                            [&](const std::string& note) { notes.push_back(note); });
  });
  return nb::make_tuple(batch, notes);
}

nb::tuple tuple_of(const Shape& shape) {
  nb::list sizes;
  for (const int64_t size : shape) sizes.append(size);
  return nb::tuple(sizes);
}

nb::tuple output_shape(const Network& network, handle input_shape) {
  return tuple_of(network.output_shape(Reader{"output_shape"}.ints("input_shape", input_shape)));
}

nb::list output_shapes(const Network& network, const nb::list& values) {
  nb::list shapes;
  for (const Shape& shape : network.output_shapes(Inputs(values).tensors))
    shapes.append(tuple_of(shape));
  return shapes;
}

nb::object input_shape(const Network& network) {
  const std::optional<Shape> shape = known_input_shape(network, card_of(network));
  return shape ? nb::object(tuple_of(*shape)) : nb::none();
}

nb::dict copies_of(const NamedTensors& named) {
  nb::dict arrays;
  for (const auto& [name, tensor] : named.tensors) arrays[name.c_str()] = to_numpy(tensor.clone());
  return arrays;
}

nb::dict state_dict(const Network& network, handle input_shape) {
  return copies_of(network.state_dict(Reader{"state_dict"}.ints("input_shape", input_shape)));
}

/// Arrays and metadata. Names stay bytes, so that they come back as they were.
nb::tuple pickled(const NamedTensors& named) {
  const auto bytes_of = [](const std::string& text) { return nb::bytes(text.data(), text.size()); };
  nb::dict arrays, metadata;
  // NumPy has no bfloat16, and a network's weights become float32 in any case.
  for (const auto& [name, tensor] : named.tensors) {
    arrays[bytes_of(name)] =
        to_numpy(tensor.dtype() == DType::bfloat16 ? tensor.to(DType::float32) : tensor);
  }
  for (const auto& [key, value] : named.metadata) metadata[bytes_of(key)] = bytes_of(value);
  return nb::make_tuple(arrays, metadata);
}

NamedTensors unpickled(handle state) {
  const auto string_of = [](handle value) {
    const auto bytes = nb::cast<nb::bytes>(value);
    return std::string(bytes.c_str(), bytes.size());
  };
  NamedTensors named;
  for (const auto [name, array] : nb::cast<nb::dict>(state[0]))
    named.tensors[string_of(name)] = copy_of("pickle", "weights", array);
  for (const auto [key, value] : nb::cast<nb::dict>(state[1]))
    named.metadata[string_of(key)] = string_of(value);
  return named;
}

nb::tuple get_state(const Network& network) {
  const NetworkOptions& options = network.options();
  return nb::make_tuple(pickled(take_apart(network)),
                        options.weights ? nb::object(pickled(*options.weights)) : nb::none(),
                        options.seed, options.exact, options.context.threads);
}

void set_state(Network& network, const nb::tuple& state) {
  NetworkOptions options = load_options(nb::none(), state[2], state[3], state[4]);
  if (!state[1].is_none()) options.weights = unpickled(state[1]);
  new (&network) Network(put_together(unpickled(state[0]), std::move(options)));
}

/// Returns the members of `PortedModel`, in order.
nb::tuple port_network(const Network& network, handle input_shape, bool to_torch) {
  const PortedModel ported = port(network, Shape(Reader{"port"}.ints("input", input_shape)),
                                  to_torch ? PortTarget::torch : PortTarget::keras);
  nb::list inputs;
  for (const Shape& shape : ported.inputs) inputs.append(tuple_of(shape));
  return nb::make_tuple(ported.code, copies_of(ported.weights), inputs, ported.summary,
                        ported.notes, tuple_of(ported.moved_ranks));
}

void write_ported(const nb::bytes& folder, const std::string& code, const nb::bytes& npz,
                  bool overwrite) {
  write_port(folder.c_str(), code, {npz.c_str(), npz.size()}, overwrite);
}

/// A tuple is a shape.
Operand operand(const Reader& read, const char* name, handle value,
                bool keep_whole_numbers = false) {
  if (value.is_none()) return {};
  if (nb::isinstance<nb::tuple>(value)) return Shape(read.ints(name, value));
  return copy_of(read.op, name, value, keep_whole_numbers);
}

std::unique_ptr<Explanation> explain_text(handle what, handle input, handle weights, handle bias,
                                          handle indices, handle at, handle seed, handle exact,
                                          handle labels) {
  const Reader read{"explain"};
  const std::variant<Call, Network> subject = nb::isinstance<Network>(what)
                                                  ? nb::cast<Network>(what)
                                                  : read_call_or_network(read.text("call", what));
  const bool is_state_dict =
      nb::isinstance<nb::dict>(weights) || nb::isinstance<nb::bytes>(weights);
  if (const auto* network = std::get_if<Network>(&subject)) {
    if (!(is_state_dict || weights.is_none()) || !bias.is_none() || !indices.is_none() ||
        !at.is_none()) {
      throw Error(
          "explain: a network takes its weights as a state dict or a file, and no bias, indices "
          "or at");
    }
    NetworkOptions settings = network_options(read, weights, seed, exact);
    if (!settings.weights) settings.weights = network->options().weights;
    // A loaded model has its settings already.
    const bool keeps_settings = nb::isinstance<Network>(what);
    const Network configured = keeps_settings ? *network : network->with(std::move(settings));
    NetworkExplainOptions options;
    for (const handle name : labels) options.class_names.emplace_back(read.text("labels", name));
    if (!input.is_none()) return explain(configured, operand(read, "input", input), options);
    const std::optional<Shape> shape = known_input_shape(configured, card_of(configured));
    if (!shape)
      throw TypeError("explain: the model does not know its input: give an array or a shape");
    return explain(configured, *shape, options);
  }
  if (input.is_none()) throw TypeError("explain: input must be an array or a shape, but is None");
  if (nb::len(labels) > 0) throw Error("explain: labels name the classes of a network");
  if (is_state_dict) throw TypeError("explain: the weights of one call are an array or a shape");
  const Call& call = std::get<Call>(subject);
  const Operand x = operand(read, "input", input, call.is_max_pooling());
  std::optional<OutputCell> cell;
  if (!at.is_none()) cell = output_cell(call, x.shape, read.ints("at", at));
  return explain(call, x,
                 {.weights = operand(read, "weights", weights),
                  .bias = copy_of(read.op, "bias", bias),
                  .indices = copy_of(read.op, "indices", indices),
                  .at = cell,
                  .exact = read.flag("exact", exact),
                  .seed = read.seed(seed).value_or(0)});
}

}  // namespace

void bind_networks(nb::module_& module) {
  nb::class_<Network>(module, "Network")
      .def("run", run_network, nb::arg(), nb::arg(), nb::arg().none())
      .def("inputs", ports<&Network::inputs>)
      .def("outputs", ports<&Network::outputs>)
      .def("file_info", file_info)
      .def("card", card)
      .def("notes", [](const Network& self) { return texts_of(self.notes()); })
      .def("stopped_at", &Network::stopped_at)
      .def("__getstate__", get_state)
      .def("__setstate__", set_state)
      .def("output_shapes", output_shapes)
      .def("prepare", prepare)
      .def("output_shape", output_shape)
      .def("known_input_shape", input_shape)
      .def("has_channels_last", [](const Network& self) { return self.layout() == Layout::nhwc; })
      .def("state_dict", state_dict)
      .def("port", port_network);
  define(module, "load", load_network);
  define(module, "load_bytes", load_content);
  define(module, "parse", parse_network);
  module.def("write_port", write_ported);

  const nb::call_guard<Unlocked> unlocked;
  nb::class_<Explanation>(module, "Explanation")
      .def(
          "text", [](const Explanation& self) { return self.text(); }, unlocked)
      .def("json", &Explanation::json, unlocked)
      .def("html", &Explanation::html, unlocked);
  define(module, "explain", explain_text);
}

}  // namespace transom::python
