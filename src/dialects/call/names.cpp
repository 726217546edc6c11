// Finds the signatures that a name may mean.

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <utility>

#include "dialects/call/signature.hpp"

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

/// The edits that turn one word into the other, blind to letter case. Two neighbours that have
/// changed places count as one.
size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [&](size_t i, size_t j) { return (a[i] | ' ') == (b[j] | ' '); };
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> last = row;
  for (size_t i = 0; i < a.size(); ++i) {
    const std::vector<size_t> before_last = std::exchange(last, row);
    ++row[0];
    for (size_t j = 0; j < b.size(); ++j) {
      row[j + 1] = std::min({last[j] + (same(i, j) ? 0 : 1), row[j] + 1, last[j + 1] + 1});
      if (i > 0 && j > 0 && same(i, j - 1) && same(i - 1, j))
        row[j + 1] = std::min(row[j + 1], before_last[j - 1] + 1);
    }
  }
  return row.back();
}

/// The spellings of a module, and how the names in it that calls may use begin.
struct Module {
  std::string_view spellings;
  std::string_view prefixes;
};

constexpr std::string_view kBarePrefixes = "nn F torch tf.nn tf keras.layers";
constexpr Module kModules[] = {
    {"tf.nn tensorflow.nn transom.tf", "tf.nn"},
    {"tf tensorflow tf.math", "tf.nn tf"},
    {"tf.image", "tf.image"},
    {"tf.compat.v1.nn tensorflow.compat.v1.nn compat.v1.nn tf1.nn v1.nn", "tf.compat.v1.nn tf.nn"},
    {"F torch.nn.functional nn.functional functional transom.torch", "F"},
    {"torch", "F torch"},
    {"torch.nn", "nn"},
    {"nn", "nn tf.nn"},  // Both frameworks have an `nn`, with no name in common.
    {"keras.layers tf.keras.layers tensorflow.keras.layers layers keras tf.keras", "keras.layers"},
    {"operator", "operator"},
};

/// Empty for a prefix that is no module.
std::string_view prefixes_for(std::string_view prefix) {
  for (const Module& module : kModules) {
    if (is_among(prefix, module.spellings)) return module.prefixes;
  }
  return prefix.empty() ? kBarePrefixes : "";
}

/// The signatures that the rows of the tables stand for.
class Catalogue {
 public:
  Catalogue() {
    for (const auto table :
         {torch_signatures(), torch_spatial_signatures(), tf_signatures(), keras_signatures(),
          keras_spatial_signatures(), activation_signatures(), tensor_signatures()}) {
      for (const Signature& row : table) add_row(row);
    }
  }

  /// By each of its names, with its usual prefix.
  std::map<std::string, const Signature*> by_name;

 private:
  void add_row(const Signature& row) {
    const std::string_view name = row.name();
    const size_t open = name.find('[');
    if (open == std::string_view::npos) return add(row);
    const std::string_view digits = name.substr(open, name.find(']') + 1 - open);
    for (const char digit : digits.substr(1, digits.size() - 2)) {
      const auto spelled = [&](std::string_view pattern) -> std::string_view {
        std::string& text = texts_.emplace_back(pattern);
        for (size_t at = 0; (at = text.find(digits)) != std::string::npos;)
          text.replace(at, digits.size(), 1, digit);
        return text;
      };
      Signature& signature = signatures_.emplace_back(row);
      signature.declaration = spelled(row.declaration);
      signature.synonyms = spelled(row.synonyms);
      add(signature);
    }
  }

  void add(const Signature& signature) {
    by_name[std::string(signature.name())] = &signature;
    for (const std::string_view synonym : split(signature.synonyms))
      by_name[fmt::format("{}.{}", prefix_of(signature.name()), synonym)] = &signature;
  }

  std::deque<std::string> texts_;
  std::deque<Signature> signatures_;
};

const std::map<std::string, const Signature*>& all_signatures() {
  static const Catalogue catalogue;
  return catalogue.by_name;
}

/// Real names that lie one letter from ours, and are no typos of them.
bool is_near_but_real(std::string_view name) {
  return is_among(lower_case(name),
                  "celu glu rrelu rrelu_ crelu tan min max std log2 log1p expm1 rsqrt sub_ "
                  "softmin softmax2d softsign logsigmoid dot cast "
                  "normalize concat_ unstack tanh_ sinh");
}

}  // namespace

std::optional<size_t> closest(std::string_view typed,
                              std::span<const std::string_view> candidates) {
  std::optional<size_t> best;
  size_t best_distance = std::string_view::npos;
  for (size_t i = 0; i < candidates.size(); ++i) {
    // One slip from four letters on, and two from twelve.
    const size_t length = candidates[i].size();
    const size_t allowed = length >= 12 ? 2 : length >= 4 ? 1 : 0;
    if (std::max(length, typed.size()) - std::min(length, typed.size()) > allowed) continue;
    const size_t distance = edit_distance(typed, candidates[i]);
    if (distance < best_distance && distance <= allowed) {
      best = i;
      best_distance = distance;
    }
  }
  return best;
}

bool is_known_prefix(std::string_view prefix) {
  return !prefix.empty() && !prefixes_for(prefix).empty();
}

std::vector<const Signature*> signatures_named(std::string_view dotted_name) {
  const std::string_view prefix = prefix_of(dotted_name);
  const std::string_view name = last_part(dotted_name);
  std::vector<const Signature*> found;
  for (const std::string_view usual : split(prefixes_for(prefix))) {
    const auto entry = all_signatures().find(fmt::format("{}.{}", usual, name));
    if (entry == all_signatures().end()) continue;
    // `tf.nn.max_pool2d` exists, but a bare `max_pool2d` is PyTorch's by common use.
    if (found.empty() || (prefix.empty() && last_part(entry->second->name()) == name))
      found.push_back(entry->second);
  }
  return found;
}

std::optional<std::string> meant_name(std::string_view typed) {
  const std::string_view prefix = prefix_of(typed);
  if (is_near_but_real(last_part(typed))) return std::nullopt;
  for (const std::string_view prefixes : {prefixes_for(prefix), kBarePrefixes}) {
    Words names;
    Words full_names;
    for (const std::string_view usual : split(prefixes)) {
      const std::string start = fmt::format("{}.", usual);
      for (auto entry = all_signatures().lower_bound(start);
           entry != all_signatures().end() && entry->first.starts_with(start); ++entry) {
        const std::string& name = entry->first;
        // A name for other axes is another operator, and no slip.
        const std::optional<int> axes = axes_in_name(typed);
        if (prefix_of(name) != usual || (axes && axes != axes_in_name(name))) continue;
        names.push_back(last_part(name));
        full_names.push_back(name);
      }
    }
    // Of names that are equally near, that for images is the likeliest.
    const auto is_for_images = [](std::string_view name) {
      return axes_in_name(name).value_or(2) == 2;
    };
    std::stable_partition(names.begin(), names.end(), is_for_images);
    std::stable_partition(full_names.begin(), full_names.end(), is_for_images);
    if (const std::optional<size_t> best = closest(last_part(typed), names))
      return std::string(full_names[*best]);
    // Another library may well have a name like ours.
    if (prefixes.empty() && !closest(prefix, Words{"torch", "torch.nn", "tf.nn", "layers"})) break;
  }
  return std::nullopt;
}

std::string unknown_name(std::string_view typed) {
  const std::string start =
      fmt::format("{:.60} is no function or layer that Transom knows.", typed);
  if (const std::optional<std::string> meant = meant_name(typed))
    return fmt::format("{} Did you mean {}?", start, *meant);
  return start +
         " docs/calls.md lists those that it reads. For others, load the model itself in Python "
         "with transom.load(model)";
}

}  // namespace transom::call
