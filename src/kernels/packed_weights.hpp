#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace transom {

/// The forms into which one layer's weights have been packed. Plans for other input shapes look
/// here first, so that a layer is packed once for each algorithm that it uses.
class PackedWeights {
 public:
  /// The form under this key, which `pack` makes if there is none. The key says all that the form
  /// depends on besides the weights, so no result depends on what was asked for before.
  template <class Pack>
  std::shared_ptr<const void> get(const std::string& key, const Pack& pack) {
    const auto found = std::find_if(forms_.begin(), forms_.end(),
                                    [&](const Form& form) { return form.key == key; });
    if (found != forms_.end()) {
      std::rotate(found, found + 1, forms_.end());
    } else {
      if (forms_.size() == kMaxForms) forms_.erase(forms_.begin());
      forms_.push_back({key, pack()});
    }
    return forms_.back().data;
  }

  /// Whether a filter is hand-made, once somebody has looked.
  std::optional<bool> hand_made;

 private:
  // Over all sizes of its input, a 3x3 layer mostly uses the direct sums and up to three tiles.
  static constexpr size_t kMaxForms = 4;

  struct Form {
    std::string key;
    std::shared_ptr<const void> data;
  };

  /// The one that was used last comes last.
  std::vector<Form> forms_;
};

}  // namespace transom
