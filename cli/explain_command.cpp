#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "commands.hpp"
#include "output.hpp"
#include "output_file.hpp"
#include "transom/classes.hpp"

namespace transom::cli {
namespace {

/// https://no-color.org
bool wants_colour() {
  const char* no_colour = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return isatty(STDOUT_FILENO) == 1 && (no_colour == nullptr || *no_colour == '\0') &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

/// A shape stays one, as it may be larger than memory.
Operand input_operand(const InputArgument& input, const InputRules& rules) {
  const std::string argument = input.located();
  if (shape_argument(argument) && !input.options.changes_anything())
    return input_shape(argument, rules);
  return read_input(argument, rules, input.options);
}

/// Without INPUT, the shape that the model knows.
Operand network_input(const Network& network, const InputArgument& input) {
  if (!input.text.empty()) return input_operand(input, input_rules(network));
  InputOptions others = input.options;
  others.pictures = {};
  if (others.changes_anything() || input.download)
    fail("the flags that choose, shuffle or augment images need an INPUT");
  const std::optional<Shape> shape =
      known_input_shape(network, amended(card_of(network), input.options.pictures));
  if (!shape) {
    fail(
        "the model does not know the size of its input: give INPUT, a picture or a shape such as "
        "{}",
        network.layout() == Layout::nchw ? "1x3x224x224" : "1x224x224x3");
  }
  return *shape;
}

Operand weights_operand(const Call& call, const SubjectOptions& options) {
  const std::optional<Shape> shape = shape_argument(options.weights);
  if (shape && (shape->rank() == input_rules(call).spatial_axes + 2 || !call.takes_images()))
    return *shape;
  return weights_for(call, options);
}

std::unique_ptr<Explanation> explain_call(const Call& call, const CommandOptions& options,
                                          const ExplainCommandOptions& view) {
  const SubjectOptions& subject = options.subject;
  if (view.timed) fail("--time is for the layers of a network; `transom bench` times a call");
  if (!subject.further_inputs.empty()) fail("--input is for a network with several inputs");
  if (!options.labels.empty()) fail("--labels names the classes of a network");
  ExplainOptions given{.weights = weights_operand(call, subject),

                       .exact = subject.exact,
                       .seed = subject.seed};
  if (!subject.bias.empty()) given.bias = read_bias(subject.bias, subject.seed);
  if (!subject.indices.empty())
    given.indices = read_indices(subject.indices, call.layout(), input_rules(call).spatial_axes);
  const Operand input = input_operand(options.input, input_rules(call, given.weights.shape));
  try {
    if (view.at) given.at = output_cell(call, input.shape, *view.at);
  } catch (const Error& error) {
    throw UsageError(std::string("--at: ") + error.what());
  }
  return explain(call, input, given);
}

std::unique_ptr<Explanation> explain_network(const Network& network, const CommandOptions& options,
                                             const ExplainCommandOptions& view) {
  if (view.at)
    fail("--at marks a window of one call; give the layer's line in place of the network");
  const Operand first = network_input(network, options.input);
  NetworkExplainOptions given{.timed = view.timed,
                              .card = amended(card_of(network), options.input.options.pictures)};
  if (const std::vector<std::string>& further = options.subject.further_inputs; !further.empty()) {
    given.further_inputs = read_further_inputs(network, further);
    given.further_inputs.erase(given.further_inputs.begin());
  }
  if (!options.labels.empty()) {
    given.class_names = read_class_names(options.labels);
    if (!first.values.defined()) print_note("there is no prediction, as INPUT has no values");
  }
  if (std::error_code absent; std::filesystem::exists(options.subject.what, absent))
    given.title = std::filesystem::path(options.subject.what).filename();
  return explain(network, first, given);
}

void print_graph(const std::variant<Call, Network>& what, const CommandOptions& options,
                 const std::string& stage) {
  if (std::holds_alternative<Call>(what)) fail("--graph is for a network; a call is a single node");
  const Network network = configured(std::get<Network>(what), options.subject);
  print_result(network.graph_text(network_input(network, options.input).shape, stage));
}

}  // namespace

void explain_command(const CommandOptions& options, const ExplainCommandOptions& view) {
  // The explanation has the notes of the call or network among its facts.
  const std::variant<Call, Network> what = read_call_or_network(options.subject.what);
  if (std::holds_alternative<Call>(what) && options.input.text.empty())
    throw UsageError(
        "INPUT is required for a call: a picture, typed numbers or a shape such as 5x5");
  if (!view.graph_stage.empty()) return print_graph(what, options, view.graph_stage);
  const std::unique_ptr<Explanation> explanation =
      std::holds_alternative<Call>(what)
          ? explain_call(std::get<Call>(what), options, view)
          : explain_network(configured(std::get<Network>(what), options.subject), options, view);
  std::optional<PendingFile> page;
  if (!view.html.empty()) {
    page.emplace(claim_output(view.html, {".html", ".htm", ""}));
    const std::string html = explanation->html();
    page->open().write(html);
  }
  print_result(options.json ? explanation->json() : explanation->text(wants_colour()));
  if (page) page->open().commit();
}

}  // namespace transom::cli
