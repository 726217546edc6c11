#include "fuzz/tensors.hpp"
#include "io/formats.hpp"
#include "transom/tensor_files.hpp"

namespace transom::fuzz {

void try_input(std::string_view bytes) {
  const NamedTensors named = parse_safetensors(as_bytes(bytes));
  const NamedTensors read = accepted([&] {
    const std::filesystem::path path = as_file("", "copy.safetensors");
    write_safetensors(path, named);
    return read_safetensors(path);
  });
  require(read.metadata == named.metadata, "metadata reads back the same");
  require(read.tensors.size() == named.tensors.size(), "no tensor is lost");
  for (const auto& [name, tensor] : named.tensors) {
    show(tensor);
    require(have_same_bits(tensor, read.tensors.at(name)), "a tensor reads back the same");
  }
}

}  // namespace transom::fuzz
