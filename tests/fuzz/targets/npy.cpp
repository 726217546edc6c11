#include "fuzz/tensors.hpp"
#include "io/formats.hpp"

namespace transom::fuzz {

void try_input(std::string_view bytes) {
  const Tensor tensor = parse_npy(as_bytes(bytes));
  show(tensor);
  const Tensor read = accepted([&] {
    return parse_npy(as_bytes(npy_header(tensor.dtype(), tensor.shape()).append(bytes_of(tensor))));
  });
  require(have_same_bits(tensor, read), "an array reads back the same");
}

}  // namespace transom::fuzz
