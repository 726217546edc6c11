#include "kernels/cpu/conv/chain.hpp"

#include "geometry/validate.hpp"
#include "graph/operators/convolution.hpp"
#include "graph/operators/rules.hpp"
#include "kernels/cpu/conv/blocked_conv.hpp"
#include "ops/images.hpp"

namespace transom::graph {

template <>
struct Rules<Chain> {
  /// Every chain has a convolution, and all have the same layout.
  static Layout layout_of(const Chain& op) {
    return std::find_if(op.stages->begin(), op.stages->end(),
                        [](const Node& stage) { return stage.as<Convolution>() != nullptr; })
        ->as<Convolution>()
        ->layout;
  }

  /// Joins a word for each stage and what that stage took in.
  static std::string join(const Chain& op, std::vector<std::string> words) {
    for (size_t i = 0; i < words.size(); ++i) words[i] += describe_intake((*op.stages)[i]);
    return fmt::format("{}", fmt::join(words, ", "));
  }

  static std::string describe(const Chain& op, NodeRef node) {
    std::vector<std::string> words;
    for (const Node& stage : *op.stages) words.push_back(graph::describe({node.graph, stage}));
    return fmt::format("Chain[{}]", join(op, std::move(words)));
  }

  static ResultTypes infer(const Chain& op, NodeRef node) {
    const Node& last = op.stages->back();
    return definition_of(last.op).infer({node.graph, last});
  }

  static Cost cost(const Chain& op, NodeRef node) {
    Cost total;
    for (const Node& stage : *op.stages) total = total + cost_of({node.graph, stage});
    return total;
  }

  static LayoutNeeds layout(const Chain& op, NodeRef /*node*/, const KernelOptions& /*options*/) {
    return {.order = channels_last(4, layout_of(op), 2), .takes_strided_output = true};
  }

  static Kernel kernel(const Chain& op, NodeRef node, const KernelOptions& options) {
    const Layout layout = layout_of(op);
    /// A stage's operands among the chain's inputs, and the shape that they broadcast to.
    struct Place {
      size_t begin, end;
      Shape shape;
    };
    std::vector<Place> places;
    std::vector<std::shared_ptr<const cpu::BandStage>> stages;
    std::vector<std::string> names;
    for (size_t end = 1; const Node& stage : *op.stages) {
      const NodeRef own{node.graph, stage};
      const Shape& shape = own.output().shape;
      std::vector<PostOp> steps = stage.post_ops;
      if (const std::optional<PostOp> step = as_post_op(stage.op)) {
        steps.insert(steps.begin(), *step);
        stages.push_back(cpu::elementwise_stage(permuted(shape, node.node.order), steps));
        names.emplace_back(name_of(*step));
      } else {
        validate("Conv", *stage.as<Convolution>());
        const auto convolution = plan_convolution(*stage.as<Convolution>(), own, options);
        stages.push_back(convolution);
        names.push_back(convolution->algorithm());
      }
      end += stage.inputs.size() - 1;
      places.push_back({end - count_operands(steps), end, shape});
    }
    return {fmt::format("in bands ({})", join(op, std::move(names))),
            [=, chain = cpu::Chain(std::move(stages))](const Operands& t) {
              std::vector<cpu::PostOperands> operands(places.size());
              for (size_t i = 0; i < places.size(); ++i) {
                for (size_t input = places[i].begin; input < places[i].end; ++input) {
                  operands[i].push_back(image_view<const float>(
                      nhwc_view(broadcast(t.inputs[input], places[i].shape), layout, 2)));
                }
              }
              chain.run(image_view<const float>(nhwc_view(t.inputs[0], layout, 2)), operands,
                        image_view<float>(nhwc_view(t.outputs[0], layout, 2)), t.workspace);
            }};
  }

  static void differentiate(const Chain& /*op*/, Backprop& /*g*/) {
    fail("layers that run in bands have no gradient");
  }
};

template const Operator& definition<Chain>();

}  // namespace transom::graph
