// IDX, plain and gzipped.

#include "fuzz/tensors.hpp"
#include "io/formats.hpp"
#include "transom/loader.hpp"

namespace transom::fuzz {

void try_input(std::string_view bytes) {
  const Tensor tensor = parse_idx(as_bytes(bytes));
  show(tensor);
  if (size_of(tensor.dtype()) == 1 && format_of(bytes) != Format::gzip) {
    require(bytes.ends_with(bytes_of(tensor)), "the elements are the end of the file");
  }
  attempt("data set", [&] { show(Loader(Dataset(tensor), {.batch_size = 2}).batch(0).images); });
}

}  // namespace transom::fuzz
