#include "dialects/call/signature.hpp"

#include <algorithm>

#include "dialects/arguments.hpp"
#include "runtime/fail.hpp"

namespace transom::call {
namespace {

bool has_expression(const Value& value) {
  return value.kind == Value::Kind::expression ||
         std::any_of(value.items.begin(), value.items.end(), has_expression);
}

}  // namespace

Dialect Signature::dialect() const {
  if (declaration.starts_with("keras.")) return Dialect::keras;
  return declaration.starts_with("tf.") ? Dialect::tf : Dialect::torch;
}

bool Signature::is_layer() const {
  return declaration.starts_with("nn.") || declaration.starts_with("keras.");
}

std::string Bound::text() const {
  const std::string full = to_string(syntax);
  return is_shorthand ? full.substr(full.find('.') + 1) : full;
}

bool Bound::names_bias() const {
  return !signature->is_layer() && value("bias").kind == Value::Kind::expression;
}

bool Bound::runs_alone() const {
  // Keras's Flatten first moves the channels to the end, which no `Layer` does.
  const bool transposes = signature->name() == "keras.layers.Flatten" && layout() == Layout::nchw;
  return signature->resolve != nullptr && !transposes;
}

const Bound::Slot* Bound::slot(std::string_view name) const {
  const auto found = std::find_if(slots.begin(), slots.end(),
                                  [&](const Slot& candidate) { return candidate.name == name; });
  return found == slots.end() ? nullptr : &*found;
}

const Value& Bound::value(std::string_view name) const {
  static const Value none;
  const Slot* found = slot(name);
  if (found && found->argument) return syntax.arguments[*found->argument].value;
  return found && found->fallback ? *found->fallback : none;
}

Bound Bound::with(std::string_view name, const Value& changed) const {
  Bound copy = *this;
  std::optional<size_t>& argument = copy.slots[slot(name) - slots.data()].argument;
  if (!argument) {
    argument = syntax.arguments.size();
    copy.syntax.arguments.push_back({std::string(name), {}});
  }
  copy.syntax.arguments[*argument].value = changed;
  return copy;
}

void Bound::refuse(std::string_view name, std::string_view wanted) const {
  fail("{}: {} must be {}, but got {:.80}{}", signature->name(), name, wanted,
       to_string(value(name)),
       has_expression(value(name)) ? ". The text does not give its value: write it, or set it above"
                                   : "");
}

int64_t Bound::integer(std::string_view name) const {
  if (value(name).kind != Value::Kind::integer) refuse(name, "a whole number");
  return value(name).integer;
}

int64_t Bound::positive(std::string_view name) const {
  if (integer(name) < 1) refuse(name, "at least 1");
  return integer(name);
}

double Bound::real(std::string_view name) const {
  const Value& number = value(name);
  if (number.kind != Value::Kind::integer && number.kind != Value::Kind::real) {
    refuse(name, "a number");
  }
  return number.real;
}

bool Bound::flag(std::string_view name) const {
  const Value& truth = value(name);
  if (truth.kind != Value::Kind::boolean && truth.kind != Value::Kind::integer) {
    refuse(name, "True or False");
  }
  return truth.integer != 0;
}

std::string Bound::word(std::string_view name) const {
  const Value& found = value(name);
  if (found.kind != Value::Kind::string && found.kind != Value::Kind::expression) {
    refuse(name, "a string");
  }
  return unquoted(found);
}

Ints Bound::ints(std::string_view name, std::optional<int64_t> any_first) const {
  constexpr std::string_view kWanted = "a whole number or a list of up to six";
  const Value& found = value(name);
  if (found.kind == Value::Kind::none) return {};
  if (found.kind == Value::Kind::integer) return found.integer;
  if (found.kind != Value::Kind::list || found.items.size() > size_t{2} * kMaxSpatialAxes)
    refuse(name, kWanted);
  Ints numbers;
  for (const Value& item : found.items) {
    const bool is_number = item.kind == Value::Kind::integer;
    if (any_first && numbers.empty() && std::ssize(found.items) == spatial_axes() + 2 &&
        (!is_number || item.integer == -1)) {
      numbers.push_back(*any_first);
    } else if (is_number) {
      numbers.push_back(item.integer);
    } else {
      refuse(name, kWanted);
    }
  }
  return numbers;
}

Shape Bound::positive_sizes(std::string_view name, int count) const {
  const Ints sizes = ints(name);
  if ((sizes.size() != 1 && sizes.size() != count) ||
      *std::min_element(sizes.begin(), sizes.end()) < 1) {
    constexpr std::array kWanted{"a positive number",
                                 "a positive number, or two for height and width",
                                 "a positive number, or three for depth, height and width"};
    refuse(name, kWanted.at(count - 1));
  }
  return broadcast_to_axes(sizes, count);
}

Layout Bound::layout() const {
  if (signature->dialect() == Dialect::torch) return Layout::nchw;
  if (is_none("data_format")) return Layout::nhwc;
  return is_among(word("data_format"), "NCW NCHW NCDHW channels_first") ? Layout::nchw
                                                                        : Layout::nhwc;
}

std::optional<int> Bound::named_axes() const {
  if (const std::optional<int> count = axes_in_name(syntax.name)) return count;
  if (!signature->follows_rank) return std::nullopt;
  constexpr std::array kWords{"linear NWC NCW", "bilinear NHWC NCHW", "trilinear NDHWC NCDHW"};
  const std::string said = unquoted(value(slot("mode") ? "mode" : "data_format"));
  for (int count = 1; count <= kMaxSpatialAxes; ++count) {
    if (is_among(said, kWords[count - 1])) return count;
  }
  return std::nullopt;
}

int Bound::spatial_axes(const Shape& input) const {
  const int count = input.rank() - 2;
  const bool follows = signature->follows_rank && count >= 1 && count <= kMaxSpatialAxes;
  return named_axes().value_or(follows ? count : 2);
}

std::optional<int> axes_in_name(std::string_view name) {
  name = last_part(name);
  for (size_t i = 0; i + 1 < name.size(); ++i) {
    const int count = name[i] - '0';
    if (count >= 1 && count <= kMaxSpatialAxes && (name[i + 1] | ' ') == 'd') return count;
  }
  return std::nullopt;
}

}  // namespace transom::call
