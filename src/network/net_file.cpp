#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "dialects/call/checks.hpp"
#include "network/definition.hpp"
#include "runtime/fail.hpp"

namespace transom::network {
namespace {

using call::Family;

/// The variables that a line reads and assigns. Either may be empty.
struct Link {
  std::string input;
  std::string target;
};

class NetReader {
 public:
  NetReader(std::vector<call::ListedCall> listed, std::string_view source, bool lenient)
      : listed_(std::move(listed)), source_(source), lenient_(lenient) {
    for (size_t i = 0; i < listed_.size() && !dialect_; ++i) {
      dialect_ = call::evident_dialect(listed_[i].syntax);
    }
    if (!dialect_ && !lenient_ && call::has_keras_context(listed_[0].syntax)) {
      dialect_ = Dialect::keras;
    }
    layout_ = dialect_.value_or(Dialect::torch) == Dialect::torch ? Layout::nchw : Layout::nhwc;
  }

  Definition read() {
    for (const call::ListedCall& item : listed_) {
      const std::string origin = fmt::format("{}, line {}", source_, item.line);
      try {
        add(item, origin);
      } catch (const Error& error) {
        fail("{}: {}", origin, error.what());
      }
    }
    Definition network = make_chain(std::move(links_), layout_);
    network.takes_images = takes_images_;
    for (const auto& [assumption, lines] : assumed_) {
      network.notes.push_back(fmt::format("Assumed on line {}: {}", lines, assumption));
    }
    return network;
  }

 private:
  void add(const call::ListedCall& item, const std::string& origin) {
    const auto bound =
        std::make_shared<const call::Bound>(call::bind(item.syntax, {.dialect = dialect_,
                                                                     .in_network = true,
                                                                     .is_first = names_.empty(),
                                                                     .lenient = lenient_}));
    const Call call(bound);
    if (call.weight_layout() && !call.is_layer()) {
      fail("{} has no weights of its own: in a network, write a layer such as Conv2d(32, 3)",
           call.name());
    }
    if (!names_.insert(item.name).second) fail("a second layer is named {}", item.name);
    if (!lenient_) check_chain(*bound, item.line);
    check_layout(call, bound->signature->family, item.line);
    note_assumptions(call, bound->signature->family, item);
    // A run state holds a fingerprint of this text, so shorthand keeps its prefix here.
    links_.push_back({{call}, {item.name, to_string(bound->syntax), origin}});
  }

  /// Pasted Python may name what a layer reads, which must be the result of the layer before it. A
  /// name that nothing assigns is a placeholder, as `x` is in a single call.
  void check_chain(const call::Bound& call, int line) {
    const call::Value* operand = call::input_operand(call);
    const Link link{operand ? operand->text : "", call.syntax.target};
    const Link last = std::exchange(last_link_, link);
    if (names_.size() == 1) {
      first_input_ = link.input;
      for (const call::Syntax& input : call.syntax.input) targets_.insert(input.target);
    } else if (!link.input.empty() && link.input != last.target) {
      // One that overwrites the last result with the first input is a placeholder, not a branch.
      const bool rereads_input =
          link.input == first_input_ && !last.target.empty() && link.target != last.target;
      const bool follows_bare_layer = last.input.empty() && last.target.empty();
      if (rereads_input || (targets_.contains(link.input) && !follows_bare_layer)) {
        fail("it reads {:.60}, not the {:.60} before it. For branches, use an ONNX model",
             link.input, last.target.empty() ? "layer" : last.target);
      }
      if (!last.target.empty()) assume("its input is the result of the layer before it.", line);
    }
    if (link.input.empty() && link.target.starts_with("self.")) {
      assume("each layer runs once, in this order, as the text does not show forward().", line);
    }
    targets_.insert(link.target);
  }

  void check_layout(const Call& call, Family family, int line) {
    if (!input_is_known_ && family != Family::any_shape) {
      takes_images_ = call.takes_images();
      input_is_known_ = true;
    }
    if (family > Family::image) return;
    if (layout_line_ == 0) {
      layout_line_ = line;
      layout_ = call.layout();
    }
    if (call.layout() != layout_) {
      const bool first = call.layout() == Layout::nchw;
      fail("{} takes channels {}, but line {} has them {}: use one framework's layers throughout",
           call.name(), first ? "first" : "last", layout_line_, first ? "last" : "first");
    }
  }

  void note_assumptions(const Call& call, Family family, const call::ListedCall& item) {
    std::vector<std::string> notes = call.notes();
    if (item.printed && (family == Family::max_pooling || family == Family::average_pooling)) {
      std::string defaults;
      for (const std::string& argument : call.defaults()) {
        // A Sequential cannot run with any other value.
        if (argument == "return_indices=False") continue;
        defaults += (defaults.empty() ? "" : ", ") + argument;
      }
      if (!defaults.empty()) notes.push_back(defaults + ", which print(model) leaves out.");
    }
    for (const std::string& note : notes) assume(note, item.line);
  }

  void assume(const std::string& note, int line) {
    std::string& lines = assumed_[note];
    lines += (lines.empty() ? "" : ", ") + std::to_string(line);
  }

  std::vector<call::ListedCall> listed_;
  std::string_view source_;
  bool lenient_;
  std::optional<Dialect> dialect_;
  std::vector<ChainLink> links_;
  Layout layout_;
  bool takes_images_ = true;
  std::set<std::string> names_;
  std::set<std::string> targets_;
  std::string first_input_;
  Link last_link_;
  /// The first line that needs a layout; 0 before it.
  int layout_line_ = 0;
  bool input_is_known_ = false;
  /// The lines that each note holds for.
  std::map<std::string, std::string> assumed_;
};

}  // namespace

Definition read_net(std::string_view text, std::string_view source, NetText kind) {
  const bool lenient = kind == NetText::trained;
  std::vector<call::ListedCall> listed;
  try {
    listed = call::parse_list(text, lenient);
  } catch (const Error& error) {
    fail("{}, {}", source, error.what());
  }
  if (listed.empty()) fail("{} has no layers: write one a line, such as Conv2d(32, 3)", source);
  Definition network = NetReader(std::move(listed), source, lenient).read();
  network.text = text;
  return network;
}

}  // namespace transom::network
