#include "transom/call.hpp"

#include <algorithm>

#include "dialects/call/checks.hpp"
#include "runtime/integer_math.hpp"

namespace transom {

using call::Family;

Call Call::parse(std::string_view text, std::optional<Dialect> likely) {
  return Call(std::make_shared<const call::Bound>(call::bind(call::parse_call(text), {likely})));
}

std::string Call::name() const {
  return bound_->syntax.name;
}

std::string Call::text() const {
  return bound_->text();
}

Dialect Call::dialect() const {
  return bound_->signature->dialect();
}

Layout Call::layout() const {
  return bound_->layout();
}

bool Call::is_layer() const {
  return bound_->signature->is_layer();
}

bool Call::takes_images() const {
  const std::optional<call::DeclaredInput>& declared = bound_->declared_input;
  return bound_->signature->family < Family::features && !(declared && declared->sizes.size() == 2);
}

bool Call::is_max_pooling() const {
  return bound_->signature->family == Family::max_pooling;
}

std::optional<WeightLayout> Call::weight_layout() const {
  const Family family = bound_->signature->family;
  if (family == Family::depthwise) return WeightLayout::hwcm;
  if (family > Family::depthwise && family != Family::dense) return std::nullopt;
  return dialect() == Dialect::torch ? WeightLayout::oihw : WeightLayout::hwio;
}

bool Call::names_bias() const {
  return bound_->names_bias();
}

std::optional<int64_t> Call::input_channels(const Shape& weights) const {
  for (const char* name : {"in_channels", "num_features", "num_channels"}) {
    if (bound_->value(name).integer > 0) return bound_->value(name).integer;
  }
  const int rank = bound_->spatial_axes() + 2;
  if (const auto& declared = bound_->declared_input;
      declared && std::ssize(declared->sizes) == rank) {
    const int64_t channels = declared->sizes[layout() == Layout::nchw ? 1 : rank - 1];
    if (channels > 0) return channels;
  }
  if (weights.rank() != rank || !weight_layout()) return std::nullopt;
  const bool is_torch = dialect() == Dialect::torch;
  if (bound_->signature->family == Family::transposed) return weights[is_torch ? 0 : rank - 1];
  return checked_mul(weights[is_torch ? 1 : rank - 2],
                     std::max<int64_t>(bound_->value("groups").integer, 1));
}

std::vector<std::string> Call::defaults() const {
  std::vector<std::string> assumed;
  for (const call::Bound::Slot& slot : bound_->slots) {
    if (slot.argument || !slot.fallback || call::is_inert(slot.name)) continue;
    // Its None only means the usual layout.
    if (slot.name == "data_format") continue;
    assumed.push_back(slot.name + "=" + to_string(*slot.fallback));
  }
  return assumed;
}

const std::vector<std::string>& Call::notes() const {
  return bound_->notes;
}

void Call::check_trainable() const {
  if (bound_->training_fault.empty()) return;
  fail("{}: training cannot obey {}. Remove it to train the layer without it", name(),
       bound_->training_fault);
}

void Call::check_seedable() const {
  if (bound_->seeding_fault.empty()) return;
  fail(
      "{}: seeded weights cannot follow {}. Give weights, or write one such as 'glorot_uniform', "
      "'he_normal', 'zeros', Constant(value) or RandomNormal(mean, stddev), without a seed",
      name(), bound_->seeding_fault);
}

std::vector<Layer> Call::resolve(const Shape& input, const Shape& weights) const {
  if (input.rank() == 0) fail("{}: the input must have axes, but it is a scalar", name());
  if (!bound_->runs_alone()) fail<call::NotOneCall>("{} runs only as a layer of a network", name());
  input.elements();
  call::check_declared_input(*bound_, input);
  if (weights.rank() > 0 && !weight_layout()) fail("{} takes no weights", name());
  std::vector<Layer> layers = bound_->signature->resolve(*bound_, {input, weights});
  for (const Layer& layer : layers) {
    layer.output.elements();
    for (const Parameter& parameter : layer.parameters) parameter.shape.elements();
  }
  if (weights.rank() > 0 && weights != layers[0].parameters[0].shape) {
    fail("{}: the weights must be {} for the input {}, but they are {}", name(),
         to_string(layers[0].parameters[0].shape), to_string(input), to_string(weights));
  }
  return layers;
}

}  // namespace transom
