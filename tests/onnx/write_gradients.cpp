// write_gradients MODEL TENSORS RESULT CHECKPOINT
// Runs one training pass on the tensors "x" and "dy", and writes "y", "dx" and each variable's
// gradient.

#include <iostream>

#include "transom/transom.hpp"

int main(int count, char** arguments) try {
  if (count != 5) return 2;
  transom::Model model(transom::load(arguments[1]));
  const auto given = transom::read_safetensors(arguments[2]).tensors;
  transom::NamedTensors results;
  results.tensors["y"] = model.forward(given.at("x"), {.training = true});
  model.backward(given.at("dy"),
                 results.tensors["dx"] = transom::Tensor::empty(given.at("x").shape()));
  for (const transom::Variable& variable : model.variables()) {
    if (variable.gradient.defined()) results.tensors[variable.name] = variable.gradient;
  }
  transom::write_safetensors(arguments[3], results);
  model.save(arguments[4]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
