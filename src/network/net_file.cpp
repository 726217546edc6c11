// Binds the calls of an outline, and checks that they make one network.

#include <fmt/ranges.h>

#include <map>
#include <set>

#include "dialects/call/signature.hpp"
#include "dialects/call/tree.hpp"
#include "network/definition.hpp"
#include "network/source/outline.hpp"
#include "runtime/fail.hpp"

namespace transom::network {
namespace {

using call::Family;
using source::Outline;

class NetReader {
 public:
  NetReader(Outline outline, std::string_view source, bool lenient)
      : outline_(std::move(outline)),
        source_(source),
        lenient_(lenient),
        layout_(outline_.dialect.value_or(Dialect::torch) == Dialect::torch ? Layout::nchw
                                                                            : Layout::nhwc) {}

  Definition read() {
    for (const Outline::Layer& layer : outline_.layers) {
      const std::string place = fmt::format("{}, line {}", source_, layer.line);
      try {
        add(layer, place);
      } catch (const Error& error) {
        fail("{}: {}", place, error.what());
      }
    }
    Definition network =
        make_network(outline_.inputs, std::move(layers_), outline_.outputs, layout_);
    // A matrix that is given its channel axis is a batch of signals.
    network.takes_images =
        takes_images_.value_or(true) && !(adds_axis_first_ && network.spatial_axes() == 1);
    network.weight_names = std::make_shared<const WeightNames>(std::move(outline_.weight_names));
    std::map<std::string, std::set<int>> lines;
    for (const auto& [assumption, line] : outline_.assumptions) lines[assumption].insert(line);
    for (const auto& [assumption, where] : lines)
      network.notes.push_back(
          fmt::format("Assumed on line {}: {}", fmt::join(where, ", "), assumption));
    return network;
  }

 private:
  void add(const Outline::Layer& layer, const std::string& place) {
    const bool reads_input = !layer.inputs.empty() && layer.inputs[0] < outline_.inputs.size();
    const Call call(
        std::make_shared<const call::Bound>(call::bind(layer.syntax, {.dialect = outline_.dialect,
                                                                      .in_network = true,
                                                                      .is_first = reads_input,
                                                                      .lenient = lenient_})));
    check_layout(call, layer.line);
    note_assumptions(call, layer);
    // A run state holds a fingerprint of this text, so shorthand keeps its prefix here.
    layers_.push_back({{call}, {layer.name, to_string(call.bound().syntax), place}, layer.inputs});
  }

  void check_layout(const Call& call, int line) {
    const Family family = call.bound().signature->family;
    adds_axis_first_ |=
        layout_line_ == 0 && call::is_among(call::last_part(call.name()), "unsqueeze expand_dims");
    if (!takes_images_ && (family != Family::any_shape || call.bound().declared_input))
      takes_images_ = call.takes_images();
    moves_axes_ |=
        call::is_among(call::lower_case(call::last_part(call.name())), "permute transpose");
    if (family > Family::image) return;
    if (layout_line_ == 0) {
      layout_line_ = line;
      layout_ = call.layout();
    }
    if (call.layout() != layout_ && !moves_axes_) {
      const bool first = call.layout() == Layout::nchw;
      fail("{} takes channels {}, but line {} has them {}: use one framework's layers throughout",
           call.name(), first ? "first" : "last", layout_line_, first ? "last" : "first");
    }
  }

  void note_assumptions(const Call& call, const Outline::Layer& layer) {
    const Family family = call.bound().signature->family;
    std::vector<std::string> notes = call.notes();
    if (layer.printed && (family == Family::max_pooling || family == Family::average_pooling)) {
      std::vector<std::string> defaults = call.defaults();
      // A Sequential cannot run with any other value.
      std::erase(defaults, "return_indices=False");
      if (!defaults.empty())
        notes.push_back(
            fmt::format("{}, which print(model) leaves out.", fmt::join(defaults, ", ")));
    }
    const bool follows_image = !layer.inputs.empty() && gives_image_.contains(layer.inputs[0]);
    if (family <= Family::image
            ? call.layout() == Layout::nchw && call.bound().spatial_axes() > 1
            : family == Family::any_shape && follows_image && !call.name().starts_with("torch."))
      gives_image_.insert(outline_.inputs.size() + layers_.size());
    if (family == Family::dense && follows_image && call.bound().is_none("in_features"))
      notes.emplace_back(
          "the layer works on each row of an image. For whole images, put Flatten() before it.");
    for (std::string& note : notes) outline_.assumptions.emplace_back(std::move(note), layer.line);
  }

  Outline outline_;
  std::string_view source_;
  bool lenient_;
  std::vector<WrittenLayer> layers_;
  Layout layout_;
  std::optional<bool> takes_images_;
  /// The first line that needs a layout; 0 before it.
  int layout_line_ = 0;
  bool moves_axes_ = false;
  bool adds_axis_first_ = false;
  /// The results that are images with their channels first.
  std::set<size_t> gives_image_;
};

}  // namespace

Definition read_net(std::string_view text, std::string_view source, NetText kind) {
  const bool lenient = kind == NetText::trained;
  Outline outline;
  try {
    outline = source::read_outline(text, lenient);
  } catch (const call::ErrorInLine& error) {
    fail("{}, line {}: {}", source, error.line, error.what());
  } catch (const Error& error) {
    fail("{}, {}", source, error.what());
  }
  if (outline.layers.empty() || outline.inputs.empty()) {
    fail(
        "{} has no layers: write one a line, such as Conv2d(32, 3), or give a model's Python "
        "source",
        source);
  }
  Definition network = NetReader(std::move(outline), source, lenient).read();
  network.text = text;
  return network;
}

}  // namespace transom::network
