// The pickles of CIFAR.

#include "io/datasets/pickle.hpp"

#include "fuzz/tensors.hpp"

namespace transom::fuzz {

void try_input(std::string_view bytes) {
  const PickledDict dict(as_bytes(bytes));
  for (const std::string_view key : {"data", "labels", "label_names"}) {
    attempt(std::string(key), [&] {
      if (key.ends_with("names")) {
        require(dict.strings(key).size() <= bytes.size(), "each name takes a byte");
      } else {
        const Tensor array = dict.array(key);
        require(array.elements() <= std::ssize(bytes), "each element takes a byte");
        show(array);
      }
    });
  }
}

}  // namespace transom::fuzz
