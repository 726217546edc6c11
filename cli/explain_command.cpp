#include <unistd.h>

#include <cstdlib>

#include "commands.hpp"
#include "output.hpp"
#include "runtime/fail.hpp"
#include "transom/files.hpp"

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
Operand input_operand(const std::string& argument, const InputRules& rules) {
  if (shape_argument(argument)) return input_shape(argument, rules);
  return load_input(argument, rules);
}

Operand weights_operand(const Call& call, const SubjectOptions& options) {
  const std::optional<Shape> shape = shape_argument(options.weights);
  if (shape && (shape->rank() == 4 || !call.takes_images())) return *shape;
  return weights_for(call, options);
}

std::unique_ptr<Explanation> explanation_of(const CommandOptions& options,
                                            const std::optional<OutputCell>& at) {
  const SubjectOptions& subject = options.subject;
  const std::variant<Call, Network> what = read_call_or_network(subject.what);
  if (const auto* call = std::get_if<Call>(&what)) {
    if (options.timed) fail("--time is for the layers of a network; `transom bench` times a call");
    ExplainOptions given{.weights = weights_operand(*call, subject),
                         .at = at,
                         .exact = subject.exact,
                         .seed = subject.seed};
    if (!subject.bias.empty()) given.bias = load_bias(subject.bias, subject.seed);
    if (!subject.indices.empty()) given.indices = load_indices(subject.indices, call->layout());
    return explain(*call, input_operand(options.input, input_rules(what, given.weights.shape)),
                   given);
  }
  if (at) fail("--at marks a window of one call; give the layer's line in place of the network");
  const Network network = configured(std::get<Network>(what), subject);
  return explain(network, input_operand(options.input, input_rules(network, {})), options.timed);
}

}  // namespace

void explain_command(const CommandOptions& options, const std::optional<OutputCell>& at,
                     const std::string& html_file) {
  std::optional<AtomicFile> page;
  if (!html_file.empty()) {
    check_is_no_source(html_file, {options.subject.what, options.input, options.subject.weights});
    page.emplace(html_file);
  }
  const std::unique_ptr<Explanation> explanation = explanation_of(options, at);
  if (page) page->write(explanation->html());
  print_result(options.json ? explanation->json() : explanation->text(wants_colour()));
  if (page) page->commit();
}

void port_command(const CommandOptions& options, PortTarget target) {
  const Call call = parse_for_port(options.subject.what, target);
  const Shape weights = weights_operand(call, options.subject).shape;
  print_result(port(call, input_shape(options.input, input_rules(call, weights)), weights, target));
}

}  // namespace transom::cli
