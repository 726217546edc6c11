// Text matrices and lists of class names.

#include <cmath>

#include "fuzz/tensors.hpp"
#include "io/class_names.hpp"

namespace transom::fuzz {
namespace {

void require_round_trip(const Tensor& tensor) {
  const std::string text = format_values(tensor, {.digits = 0});
  const std::vector<double> written = tensor.to_vector<double>();
  const std::vector<double> read = accepted([&] { return parse_matrix(text); }).to_vector<double>();
  const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  require(std::equal(written.begin(), written.end(), read.begin(), read.end(), same),
          "printed numbers read back the same");
}

std::string as_saved_on_windows(std::string_view text) {
  std::string saved = "\uFEFF";
  for (const char letter : text) saved += letter == '\n' ? "\r\n" : std::string(1, letter);
  return saved;
}

}  // namespace

void try_input(std::string_view bytes) {
  attempt("class names", [&] {
    for (const std::string& name : parse_class_names(bytes)) require(!name.empty(), "it is named");
  });
  const Tensor tensor = parse_matrix(bytes);
  require(tensor.elements() > 0, "a matrix has numbers");
  show(tensor);
  if (tensor.rank() == 2) require_round_trip(tensor);
  const Tensor saved = accepted([&] { return parse_matrix(as_saved_on_windows(bytes)); });
  require(have_same_bits(tensor, saved), "line ends and a byte-order mark change nothing");
}

}  // namespace transom::fuzz
