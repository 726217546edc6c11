#include "transom/explain.hpp"

#include <mutex>

#include "dialects/call/signature.hpp"
#include "explain/json.hpp"
#include "explain/page/page.hpp"
#include "explain/sample.hpp"
#include "runtime/fail.hpp"

namespace transom {
namespace {

using explaining::CallStudy;
using explaining::NetworkStudy;

std::string text_of(const CallStudy& study, bool colour) {
  return styled(study.call.text(), explaining::Style::bold, colour) + "\n\n" +
         format_facts(facts_of(study), colour) + grids_text(study, colour);
}

std::string text_of(const NetworkStudy& study, bool colour) {
  return network_text(study, colour);
}

template <class Study>
class StudyExplanation final : public Explanation {
 public:
  explicit StudyExplanation(Study study) : study_(std::move(study)) {}

  std::string text(bool colour) const override { return text_of(study_, colour); }
  std::string json() const override { return figures_json(study_); }
  std::string html() const override {
    const std::lock_guard lock(mutex_);
    if (page_.empty()) page_ = page_of(study_);
    return page_;
  }

 private:
  Study study_;
  // A page holds times, so it is made once and then stays the same.
  mutable std::mutex mutex_;
  mutable std::string page_;
};

}  // namespace

OutputCell output_cell(const Call& call, const Shape& input, const Shape& numbers) {
  const int count = call.bound().spatial_axes(input);
  if (numbers.rank() != count && numbers.rank() != count + 1) {
    constexpr std::array kPlaces{"column", "row, column", "plane, row, column"};
    fail("the place of an output is ({0}) or ({0}, channel), but got {1}", kPlaces.at(count - 1),
         to_string(Ints(numbers)));
  }
  const ImageAxes place = ImageAxes::of(0, Shape(std::span(numbers.begin(), count)), 0);
  return {count > 1 ? place.height : 0, place.width,
          numbers.rank() > count ? std::optional(numbers[count]) : std::nullopt,
          count > 2 ? place.depth : 0};
}

std::unique_ptr<Explanation> explain(const Call& call, const Operand& input,
                                     const ExplainOptions& options) {
  return std::make_unique<StudyExplanation<CallStudy>>(
      explaining::study_call(call, input, options));
}

std::unique_ptr<Explanation> explain(const Network& network, const Operand& input,
                                     const NetworkExplainOptions& options) {
  return std::make_unique<StudyExplanation<NetworkStudy>>(
      explaining::study_network(network, input, options));
}

std::optional<Shape> known_input_shape(const Network& network, const ModelCard& card) {
  std::optional<Shape> shape = network.inputs()[0].shape;
  const network::Definition& definition = network.definition();
  if (const Call* first = definition.graph.nodes.empty() ? nullptr : definition.call(0);
      !shape && first != nullptr && first->bound().declared_input) {
    shape.emplace();
    for (const int64_t size : first->bound().declared_input->sizes) shape->push_back(size);
  }
  if (card.image_size && (!shape || shape->rank() == 4)) {
    const int64_t channels =
        card.channels > 0 ? card.channels : network.input_channels().value_or(-1);
    const int64_t images = shape ? (*shape)[0] : 1;
    shape = order_axes({images, card.image_size->height, card.image_size->width, channels},
                       network.layout(), 2);
  }
  if (!shape) return std::nullopt;
  if (shape->rank() > 1 && (*shape)[0] < 0) (*shape)[0] = 1;
  const auto is_open = [](int64_t size) { return size < 0; };
  return std::any_of(shape->begin(), shape->end(), is_open) ? std::nullopt : shape;
}

}  // namespace transom
