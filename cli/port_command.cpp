#include "commands.hpp"
#include "output.hpp"
#include "output_file.hpp"

namespace transom::cli {
namespace {

/// A shape is not filled with values, as it may be larger than memory.
Shape weight_shape(const Call& call, const SubjectOptions& options) {
  const std::optional<Shape> shape = shape_argument(options.weights);
  if (shape && (shape->rank() == input_rules(call).spatial_axes + 2 || !call.takes_images()))
    return *shape;
  return weights_for(call, options).shape();
}

void port_call(const Call& call, const CommandOptions& options, PortTarget target) {
  print_notes(call.notes());
  if (options.input.text.empty())
    throw UsageError("INPUT is required for a call: a file, typed numbers or a shape such as 5x5");
  const Shape weights = weight_shape(call, options.subject);
  const Shape input = input_shape(options.input.located(), input_rules(call, weights));
  print_result(port(call, input, weights, target));
}

Shape shape_to_port(const Network& network, const InputArgument& input) {
  if (!input.text.empty()) return input_shape(input.located(), input_rules(network));
  if (const std::optional<Shape> shape = known_input_shape(network, card_of(network)))
    return *shape;
  fail("the model does not say what input it takes: add an INPUT, such as the shape {}",
       network.layout() == Layout::nchw ? "1x3x224x224" : "1x224x224x3");
}

void port_model(const Network& network, const InputArgument& input, const PortOptions& options) {
  print_notes(network.notes());
  const PortedModel ported = port(network, shape_to_port(network, input), options.target);
  print_notes(ported.notes);
  if (options.folder.empty()) {
    print_result(ported.code);
    return print_message("To write this file together with its weights, add -o DIR.\n");
  }
  const std::filesystem::path folder = options.folder;
  for (const std::string_view file : {kPortedCode, kPortedWeights})
    output_guard().check_unread(folder / file);
  write_port(folder, ported.code, to_npz(ported.weights), options.overwrite);
  print_message("wrote {} and {}\n{}\n", (folder / kPortedCode).string(),
                (folder / kPortedWeights).string(), ported.summary);
}

}  // namespace

void port_command(const CommandOptions& options, const PortOptions& porting) {
  const std::variant<Call, Network> subject = read_for_port(options.subject.what, porting.target);
  const Call* call = std::get_if<Call>(&subject);
  if (call && porting.folder.empty() && porting.target != PortTarget::keras)
    return port_call(*call, options, porting.target);
  const Network network = call ? Network::parse(call->text()) : std::get<Network>(subject);
  port_model(configured(network, options.subject), options.input, porting);
}

}  // namespace transom::cli
