#include <algorithm>
#include <map>

#include "dialects/call/checks.hpp"
#include "dialects/call/initializers.hpp"
#include "runtime/fail.hpp"

// Gives each argument of a call to a parameter of its signature, as Python would.

namespace transom::call {
namespace {

std::vector<Bound::Slot> read_slots(const Signature& signature) {
  std::vector<Bound::Slot> slots;
  for (const Argument& parameter : parse_call(signature.declaration).arguments) {
    if (parameter.keyword.empty()) {
      slots.push_back({parameter.value.text});
    } else {
      slots.push_back({parameter.keyword, parameter.value});
    }
  }
  return slots;
}

const std::vector<Bound::Slot>& slots_of(const Signature& signature) {
  thread_local std::map<const Signature*, std::vector<Bound::Slot>> known;
  const auto found = known.find(&signature);
  return found != known.end() ? found->second : known[&signature] = read_slots(signature);
}

/// Older and newer names of one parameter. They hold where the signature lacks the name as typed.
constexpr std::string_view kTfAliases[] = {
    "input value x features logits tensor input_tensor images a t",
    "filters filter",
    "dilations rate",
    "output_dtype Targmax",
    "negative_slope alpha",
    "keepdims keep_dims",
    "perm axes",
    "axis reduction_indices"};
/// PyTorch takes NumPy's names too.
constexpr std::string_view kTorchAliases[] = {"dim axis", "keepdim keepdims"};

std::optional<size_t> slot_named(const Signature& signature, std::string_view keyword) {
  const std::vector<Bound::Slot>& slots = slots_of(signature);
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].name == keyword) return i;
  }
  using Aliases = std::span<const std::string_view>;
  const bool is_torch = signature.dialect() == Dialect::torch;
  for (size_t i = 0; !(is_torch && signature.is_layer()) && i < slots.size(); ++i) {
    for (const std::string_view aliases : is_torch ? Aliases(kTorchAliases) : Aliases(kTfAliases)) {
      if (is_among(keyword, aliases) && is_among(slots[i].name, aliases)) return i;
    }
  }
  return std::nullopt;
}

/// Keywords that the framework's functions or layers take beside those of the signature. No
/// operator reads them; settings.cpp does.
bool is_setting(std::string_view keyword, Dialect dialect) {
  if (dialect == Dialect::tf) return is_among(keyword, "name use_cudnn_on_gpu");
  return dialect == Dialect::keras &&
         (is_among(keyword, "name dtype trainable input_shape input_dim batch_input_shape") ||
          keyword.ends_with("_regularizer") || keyword.ends_with("_constraint"));
}

bool takes_keywords(const Signature& signature, const Syntax& syntax) {
  return std::all_of(syntax.arguments.begin(), syntax.arguments.end(), [&](const Argument& given) {
    return given.keyword.empty() || slot_named(signature, given.keyword) ||
           is_setting(given.keyword, signature.dialect());
  });
}

/// The signatures that the name may mean. Keywords decide between two layers, but not between two
/// functions, which differ in layout.
std::vector<const Signature*> meanings(const Syntax& syntax) {
  std::vector<const Signature*> found = signatures_named(syntax.name);
  if (found.size() == 2 && found[0]->is_layer()) {
    const bool first_fits = takes_keywords(*found[0], syntax);
    if (first_fits != takes_keywords(*found[1], syntax)) return {found[first_fits ? 0 : 1]};
  }
  return found;
}

bool is_input_width(std::string_view parameter) {
  return is_among(parameter, "in_channels in_features num_features");
}

[[noreturn]] void refuse_keyword(const Bound& call, const std::string& keyword) {
  std::vector<std::string_view> names;
  names.reserve(call.slots.size());
  for (const Bound::Slot& slot : call.slots) names.push_back(slot.name);
  const std::string_view name = call.signature->name();
  for (const std::string_view group :
       {"kernel_size ksize pool_size", "p rate", "bias use_bias",
        "dilation dilations dilation_rate", "dim axis", "weight filters filter",
        "out_channels filters", "out_features units", "padding border_mode", "stride strides"}) {
    for (const std::string_view own : names) {
      if (is_among(keyword, group) && is_among(own, group))
        fail("{} has no argument {:.60}. Its name for that is {}", name, keyword, own);
    }
  }
  if (const std::optional<size_t> best = closest(keyword, names))
    fail("{} has no argument {:.60}. Did you mean {}?", name, keyword, names[*best]);
  fail("{} has no argument {:.60}. It is {}", name, keyword, call.signature->declaration);
}

/// Gives every argument a slot. Positional ones begin at `first_slot`.
void assign(Bound& call, size_t first_slot) {
  const Signature& signature = *call.signature;
  call.slots = slots_of(signature);
  size_t next = first_slot;
  for (size_t i = 0; i < call.syntax.arguments.size(); ++i) {
    const Argument& argument = call.syntax.arguments[i];
    std::optional<size_t> slot;
    if (argument.keyword.empty()) {
      // A literal where a tensor belongs means that the tensors were left out.
      while (next < call.slots.size() && is_tensor(call, call.slots[next].name) &&
             argument.value.kind != Value::Kind::expression) {
        ++next;
      }
      if (next >= call.slots.size()) {
        fail("{}: too many positional arguments. It is {}", signature.name(),
             signature.declaration);
      }
      slot = next++;
    } else {
      slot = slot_named(signature, argument.keyword);
      if (!slot && is_setting(argument.keyword, signature.dialect())) continue;
      if (!slot) refuse_keyword(call, argument.keyword);
    }
    if (call.slots[*slot].argument) {
      fail("{}: {} is given twice", signature.name(), call.slots[*slot].name);
    }
    call.slots[*slot].argument = i;
  }
}

const Bound::Slot* first_missing(const Bound& call) {
  for (const Bound::Slot& slot : call.slots) {
    if (!slot.argument && !slot.fallback && !is_tensor(call, slot.name) &&
        !is_input_width(slot.name)) {
      return &slot;
    }
  }
  return nullptr;
}

void assign_arguments(Bound& call, bool in_network) {
  const std::vector<Argument>& arguments = call.syntax.arguments;
  const auto positional = std::count_if(arguments.begin(), arguments.end(),
                                        [](const Argument& a) { return a.keyword.empty(); });
  const bool lazy = last_part(call.syntax.name).starts_with("Lazy");
  // `print(model)` gives a lazy layer an input width of 0, which its constructor does not take.
  assign(call, lazy && positional > 0 && arguments[0].value.text != "0" ? 1 : 0);
  const Bound::Slot* missing = first_missing(call);
  if (!missing) return;
  const std::string message = fmt::format("{}: {} is missing. It is {}", call.signature->name(),
                                          missing->name, call.signature->declaration);
  const bool may_shift = is_input_width(call.slots[0].name) && (positional == 1 || in_network) &&
                         missing == &call.slots[positional];
  if (!may_shift) throw Error(message);
  assign(call, 1);
  if (first_missing(call)) throw Error(message);
  // With a prefix it is PyTorch's own layer, and more likely lacks an argument than not.
  if (!prefix_of(call.syntax.name).empty() && !call.lenient) {
    fail("{}. To have {} inferred, write {} without a prefix", message, call.slots[0].name,
         last_part(call.syntax.name));
  }
  call.is_shorthand = true;
}

/// Deals with all that the operator itself will not read.
void check_rest(Bound& call, const BindOptions& options) {
  const std::string untrained = training_fault(call);
  if (call.lenient) {
    if (!untrained.empty())
      call.notes.push_back(fmt::format("Training passes over {}.", untrained));
    return;
  }
  check_operands(call, options.in_network);
  check_settings(call, options);
  call.training_fault = untrained;
  call.seeding_fault = seeding_fault(call);
  if (!call.seeding_fault.empty()) {
    call.notes.push_back(
        fmt::format("Seeded values follow Keras's default, not {}.", call.seeding_fault));
  }
}

}  // namespace

bool is_tensor(const Bound& call, std::string_view parameter) {
  return !call.signature->is_layer() &&
         is_among(parameter, "input x weight filter filters indices");
}

bool is_inert(std::string_view parameter) {
  return is_among(parameter, "name use_cudnn_on_gpu inplace device dtype momentum synchronized") ||
         parameter.ends_with("_initializer");
}

std::optional<Dialect> evident_dialect(const Syntax& syntax) {
  const std::vector<const Signature*> found = meanings(syntax);
  return found.size() == 1 ? std::optional(found[0]->dialect()) : std::nullopt;
}

bool has_keras_context(const Syntax& syntax) {
  return !syntax.adder.empty() || !syntax.input.empty();
}

Bound bind(const Syntax& syntax, const BindOptions& options) {
  const std::vector<const Signature*> found = meanings(syntax);
  if (found.empty()) {
    // As in `x.view(-1, 10)`, a prefix of another kind may be a tensor.
    const bool may_be_method =
        !prefix_of(syntax.name).empty() && !is_known_prefix(prefix_of(syntax.name));
    may_be_method ? fail<NotOneCall>("{}", unknown_name(syntax.name))
                  : fail("{}", unknown_name(syntax.name));
  }
  const std::optional<Dialect> dialect =
      !options.in_network && has_keras_context(syntax) ? Dialect::keras : options.dialect;
  if (found.size() > 1 && !found[0]->is_layer() && !dialect) {
    fail("PyTorch and TensorFlow both have a {}: write {} or {}", syntax.name, found[0]->name(),
         found[1]->name());
  }
  Bound call{dialect && dialect != Dialect::torch ? found.back() : found.front(), syntax};
  call.lenient = options.lenient;
  if (found.size() > 1 && !dialect) {
    call.notes.push_back(fmt::format("{} is read as {}; write {} for Keras's.", syntax.name,
                                     found[0]->name(), found[1]->name()));
  }
  assign_arguments(call, options.in_network);
  call.syntax.name =
      fmt::format("{}.{}", prefix_of(call.signature->name()), last_part(syntax.name));
  check_rest(call, options);
  return call;
}

}  // namespace transom::call
