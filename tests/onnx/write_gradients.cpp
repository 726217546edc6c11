// write_gradients MODEL TENSORS RESULT CHECKPOINT
// Runs one training pass on the tensors "x" and "dy", and writes "y" and each variable's gradient.
// It writes "dx" too, unless there is a tensor called "no_dx".

#include <iostream>

#include "transom/transom.hpp"

int main(int count, char** arguments) try {
  if (count != 5) return 2;
  transom::Model model(transom::load(arguments[1]));
  const auto given = transom::read_safetensors(arguments[2]).tensors;
  transom::NamedTensors results;
  results.tensors["y"] = model.forward(given.at("x"), {.training = true});
  transom::Tensor dx;
  if (!given.contains("no_dx"))
    dx = results.tensors["dx"] = transom::Tensor::empty(given.at("x").shape());
  model.backward(given.at("dy"), dx);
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
