#include "network/onnx/functions.hpp"

#include "io/messages.hpp"
#include "network/onnx/wiring.hpp"

namespace transom::onnx {
namespace {

// Exporters nest functions as deep as the modules, which is under ten.
constexpr int kMaxDepth = 32;
// Names and attributes are copied for each call, so a small file could ask for any memory.
constexpr size_t kMaxCopiedBytes = size_t{256} << 20;

class Inliner {
 public:
  explicit Inliner(Model& model) : model_(model) {}

  void add(NodeProto node, int depth) {
    const auto found = model_.functions.find(node.op);
    if (depth > 0) count(node);
    if (found == model_.functions.end()) return model_.nodes.push_back(std::move(node));
    const Function& function = found->second;
    if (depth == kMaxDepth)
      fail("{}: functions are nested more than {} deep, which is the limit", describe(node),
           kMaxDepth);
    if (node.inputs.size() > function.inputs.size() ||
        node.outputs.size() > function.outputs.size()) {
      fail("{} has more inputs or outputs than its function", describe(node));
    }
    const std::string prefix =
        fmt::format("{:.40}#{}/", node.name.empty() ? node.op : node.name, ++calls_);
    std::map<std::string_view, std::string_view> outer{{"", ""}};
    for (size_t i = 0; i < function.inputs.size(); ++i)
      outer[function.inputs[i]] = i < node.inputs.size() ? std::string_view(node.inputs[i]) : "";
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.outputs[i].empty()) outer.emplace(function.outputs[i], node.outputs[i]);
    }
    copied_bytes_ += outer.size() * sizeof(std::string);
    for (NodeProto inner : function.nodes) {
      for (auto* names : {&inner.inputs, &inner.outputs}) {
        for (std::string& name : *names)
          name = outer.contains(name) ? std::string(outer.at(name))
                                      : fmt::format("{}{}", prefix, name);
      }
      if (!inner.name.empty()) inner.name = prefix + inner.name;
      resolve_attributes(inner, node, function);
      add(std::move(inner), depth + 1);
    }
  }

 private:
  /// An attribute that refers to one which the call lacks, and which has no default, is left out.
  static void resolve_attributes(NodeProto& inner, const NodeProto& call,
                                 const Function& function) {
    for (auto entry = inner.attributes.begin(); entry != inner.attributes.end();) {
      const std::string reference = entry->second.reference;
      const auto& source =
          call.attributes.contains(reference) ? call.attributes : function.defaults;
      if (!reference.empty() && !source.contains(reference)) {
        entry = inner.attributes.erase(entry);
        continue;
      }
      if (!reference.empty()) entry->second = source.at(reference);
      ++entry;
    }
  }

  void count(const NodeProto& node) {
    copied_bytes_ += sizeof(NodeProto) + node.name.size() + node.op.size();
    for (const auto* names : {&node.inputs, &node.outputs}) {
      for (const std::string& name : *names) copied_bytes_ += sizeof(std::string) + name.size();
    }
    for (const auto& [name, value] : node.attributes) {
      copied_bytes_ += sizeof(Attribute) + name.size() + value.text.size() +
                       sizeof(int64_t) * (value.integers.size() + value.reals.size());
    }
    if (model_.nodes.size() < kMaxNodes && copied_bytes_ <= kMaxCopiedBytes) return;
    fail(
        "with its functions written out it has more than {} nodes or {} MiB of them, which is the "
        "limit",
        kMaxNodes, kMaxCopiedBytes >> 20);
  }

  Model& model_;
  size_t calls_ = 0;
  size_t copied_bytes_ = 0;
};

}  // namespace

void inline_functions(Model& model) {
  if (model.functions.empty()) return;
  Inliner inliner(model);
  for (NodeProto& node : std::exchange(model.nodes, {})) inliner.add(std::move(node), 0);
}

}  // namespace transom::onnx
