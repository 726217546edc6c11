#include "commands.hpp"
#include "output.hpp"
#include "output_file.hpp"

namespace transom::cli {
namespace {

Shape shape_to_export(const Network& network, const std::string& given) {
  if (!given.empty()) {
    if (!parse_shape(given)) fail("--shape takes a shape such as 1x3x32x32, but got '{}'", given);
    return input_shape(given, input_rules(network));
  }
  const ModelCard card = card_of(network);
  if (!card.image_size || card.channels == 0) {
    fail("the weights do not say what input they were trained on: add --shape, such as 1x3x32x32");
  }
  const auto [height, width] = *card.image_size;
  return network.layout() == Layout::nchw ? Shape{1, card.channels, height, width}
                                          : Shape{1, height, width, card.channels};
}

}  // namespace

void export_command(const CommandOptions& options, const std::string& file) {
  const Network network = load_trained(options.subject);
  if (!network.options().weights && lower_case(options.subject.what).ends_with(".onnx")) {
    fail("{} is an ONNX graph already; export takes a checkpoint, or a .net file with --weights",
         options.subject.what);
  }
  PendingFile exported(claim_output(file, {".onnx", ""}));
  const Shape shape = shape_to_export(network, options.input.text);
  const std::string bytes = to_onnx(network, shape);
  exported.open().write(bytes);
  exported.open().commit();
  print_message("wrote {}: {} -> {}, with any batch size\n", file, to_string(shape),
                to_string(network.output_shape(shape)));
}

}  // namespace transom::cli
