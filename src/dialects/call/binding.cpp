#include <algorithm>
#include <numeric>

#include "dialects/call/checks.hpp"
#include "dialects/call/initializers.hpp"
#include "runtime/fail.hpp"

// Finds the signature that a call names, and gives each argument to a parameter as Python would.

namespace transom::call {
namespace {

using Words = std::vector<std::string_view>;

Words split(std::string_view text) {
  Words words;
  while (!text.empty()) {
    words.push_back(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(words.back().size() + 1, text.size()));
  }
  return words;
}

bool is_among(std::string_view word, std::string_view spaced_words) {
  const Words words = split(spaced_words);
  return std::find(words.begin(), words.end(), word) != words.end();
}

/// Levenshtein's distance, blind to letter case.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t replace = diagonal + ((letter | ' ') == (b[j] | ' ') ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min({replace, row[j] + 1, row[j + 1] + 1});
    }
  }
  return row.back();
}

/// The index of the first of the closest candidates, unless more than a third of it differs.
std::optional<size_t> closest(std::string_view typed, const Words& candidates) {
  std::optional<size_t> best;
  size_t best_distance = std::string_view::npos;
  for (size_t i = 0; i < candidates.size(); ++i) {
    const size_t distance = edit_distance(typed, candidates[i]);
    if (distance < best_distance && distance <= candidates[i].size() / 3 + 1) {
      best = i;
      best_distance = distance;
    }
  }
  return best;
}

/// The spellings of a module, and how the names in it that calls may use begin.
struct Module {
  std::string_view spellings;
  std::string_view prefixes;
};

constexpr Module kModules[] = {
    {"tf.nn tensorflow.nn tf transom.tf", "tf.nn"},
    {"tf.compat.v1.nn tensorflow.compat.v1.nn compat.v1.nn tf1.nn v1.nn", "tf.compat.v1.nn tf.nn"},
    {"F torch.nn.functional nn.functional functional torch transom.torch", "F"},
    {"torch.nn", "nn"},
    {"nn", "nn tf.nn"},  // Both frameworks have an `nn`, with no name in common.
    {"keras.layers tf.keras.layers tensorflow.keras.layers layers keras tf.keras", "keras.layers"},
};

std::string_view prefix_of(std::string_view name) {
  const size_t dot = name.rfind('.');
  return dot == std::string_view::npos ? "" : name.substr(0, dot);
}

/// Everything that a name with this prefix could mean; for no prefix, or an unknown one, all.
std::vector<const Signature*> signatures_in(std::string_view prefix) {
  std::string_view prefixes = "nn F tf.nn keras.layers";
  for (const Module& module : kModules) {
    if (is_among(prefix, module.spellings)) prefixes = module.prefixes;
  }
  std::vector<const Signature*> found;
  for (const std::string_view wanted : split(prefixes)) {
    for (const auto table : {torch_signatures(), tf_signatures(), keras_signatures()}) {
      for (const Signature& signature : table) {
        if (prefix_of(signature.name()) == wanted) found.push_back(&signature);
      }
    }
  }
  return found;
}

std::vector<const Signature*> signatures_named(std::string_view dotted_name) {
  const std::string_view prefix = prefix_of(dotted_name);
  const std::string_view name = last_part(dotted_name);
  const bool known_prefix =
      prefix.empty() || std::any_of(std::begin(kModules), std::end(kModules), [&](Module module) {
        return is_among(prefix, module.spellings);
      });
  std::vector<const Signature*> found;
  if (!known_prefix) return found;
  for (const Signature* signature : signatures_in(prefix)) {
    // `tf.nn.max_pool2d` exists, but a bare `max_pool2d` is PyTorch's by common use.
    const bool synonym = is_among(name, signature->synonyms) && found.empty();
    if (last_part(signature->name()) == name || synonym) found.push_back(signature);
  }
  if (!prefix.empty() && found.size() > 1) found.resize(1);
  return found;
}

[[noreturn]] void refuse_name(const Syntax& syntax) {
  const std::string& typed = syntax.name;
  // As in `tf.nn.relu(tf.nn.conv2d(...) + b)`, where a similar name would be poor advice.
  const std::string first = syntax.arguments.empty() ? "" : syntax.arguments[0].value.text;
  if (const std::string inner = first.substr(0, first.find('('));
      inner != first && !signatures_named(inner).empty()) {
    fail("{:.60} is no function or layer that Transom knows. Give the {}(...) inside it alone",
         typed, inner);
  }
  for (const std::string_view prefix : {prefix_of(typed), std::string_view()}) {
    Words names;
    std::vector<std::string> full_names;
    for (const Signature* signature : signatures_in(prefix)) {
      Words own = split(signature->synonyms);
      own.insert(own.begin(), last_part(signature->name()));
      for (const std::string_view name : own) {
        names.push_back(name);
        full_names.push_back(fmt::format("{}.{}", prefix_of(signature->name()), name));
      }
    }
    if (const std::optional<size_t> best = closest(last_part(typed), names)) {
      fail("{:.60} is no function or layer that Transom knows. Did you mean {}?", typed,
           full_names[*best]);
    }
  }
  fail(
      "{:.60} is no function or layer that Transom knows. It takes 2-D convolution and pooling "
      "from tf.nn, F, nn and Keras, such as tf.nn.conv2d, F.max_pool2d, nn.Conv2d and Conv2D",
      typed);
}

std::vector<Bound::Slot> slots_of(const Signature& signature) {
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

/// Older and newer names of one parameter. They hold where the signature lacks the name as typed.
constexpr std::string_view kTfAliases[] = {"input value x", "filters filter", "dilations rate",
                                           "output_dtype Targmax", "negative_slope alpha"};

std::optional<size_t> slot_named(const std::vector<Bound::Slot>& slots, std::string_view keyword,
                                 Dialect dialect) {
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].name == keyword) return i;
  }
  for (size_t i = 0; dialect != Dialect::torch && i < slots.size(); ++i) {
    for (const std::string_view aliases : kTfAliases) {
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
  const std::vector<Bound::Slot> slots = slots_of(signature);
  return std::all_of(syntax.arguments.begin(), syntax.arguments.end(), [&](const Argument& given) {
    return given.keyword.empty() || slot_named(slots, given.keyword, signature.dialect()) ||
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
  Words names;
  for (const Bound::Slot& slot : call.slots) names.push_back(slot.name);
  std::optional<size_t> best = closest(keyword, names);
  // What the other frameworks call the same thing.
  for (const std::string_view group :
       {"kernel_size ksize pool_size", "p rate", "bias use_bias",
        "dilation dilations dilation_rate", "dim axis", "weight filters filter",
        "out_channels filters", "out_features units"}) {
    for (size_t i = 0; i < names.size(); ++i) {
      if (is_among(keyword, group) && is_among(names[i], group)) best = i;
    }
  }
  const std::string_view name = call.signature->name();
  if (best) fail("{} has no argument {:.60}. Did you mean {}?", name, keyword, names[*best]);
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
      slot = slot_named(call.slots, argument.keyword, signature.dialect());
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
  return is_among(parameter,
                  "name use_cudnn_on_gpu inplace device dtype momentum synchronized align_corners "
                  "recompute_scale_factor") ||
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
  if (found.empty()) refuse_name(syntax);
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
