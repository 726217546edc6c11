// NumPy's and PyTorch's arrays are read directly. transom/_arrays.py prepares everything else.

#include "arrays.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "exchange.hpp"
#include "transom/error.hpp"

namespace transom::python {

void Source::refuse_type() const {
  const nb::str dtype(helper("one_line")(nb::getattr(value, "dtype", nb::str("of a type"))));
  throw TypeError(fmt::format(
      "{}: {} is {}, which is not supported; convert it to float32 or another of float16, "
      "bfloat16, float64, int8 to int64 and uint8 to uint32",
      op, name, dtype.c_str()));
}

nb::object helper(const char* name) {
  return nb::module_::import_("transom._arrays").attr(name);
}

Arrays::Arrays(const char* op, std::initializer_list<ArrayArgument> arguments, ArrayRules rules) {
  const bool direct = std::all_of(arguments.begin(), arguments.end(), [](const ArrayArgument& a) {
    return is_numpy(a.value) || (a.optional && a.value.is_none()) || is_torch(a.value);
  });
  nb::object prepared;
  if (!direct) {
    nb::dict named;
    for (const ArrayArgument& argument : arguments) {
      if (!argument.optional || !argument.value.is_none()) named[argument.name] = argument.value;
    }
    prepared = helper("prepare")(op, named, rules.keep_whole_numbers);
  }

  for (size_t i = 0; i < arguments.size(); ++i) {
    const ArrayArgument& argument = arguments.begin()[i];
    if (argument.value.is_none()) continue;
    const nb::object value = direct ? nb::borrow(argument.value) : prepared[argument.name];
    const Source source{op, argument.name, value};
    if (is_numpy(value)) {
      tensors_[i] = from_numpy(source, owners_[i]);
    } else if (is_torch(value)) {
      if (!rules.ignore_gradients) refuse_gradient(source);
      tensors_[i] = from_torch(source, owners_[i]);
      if (i > 0) continue;
      kind_ = Kind::torch;
      if (tensors_[0].device().is_cpu()) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): Python holds a stream as its address.
      stream_ = reinterpret_cast<void*>(nb::cast<uintptr_t>(helper("torch_stream")(value)));
    } else {
      owners_[i] = helper("export")(value, reinterpret_cast<uintptr_t>(stream_));
      tensors_[i] = from_capsule(source, owners_[i]);
      if (i > 0 || tensors_[0].device().is_cpu()) continue;
      kind_ = Kind::other_gpu;
      first_ = value;
    }
  }
}

Tensor Arrays::copy(size_t index) const {
  const Tensor& tensor = tensors_[index];
  if (!tensor.defined()) return {};
  const CudaStreamScope scope(stream_);
  return tensor.device().is_cpu() ? tensor.clone() : tensor.to(Device::cpu());
}

nb::object Arrays::to_python(Tensor&& tensor) const {
  if (kind_ == Kind::numpy) return to_numpy(std::move(tensor));
  if (kind_ == Kind::torch) return to_torch(std::move(tensor));
  return helper("like")(first_, to_capsule(std::move(tensor)));
}

nb::object Arrays::to_python(std::vector<Tensor>&& tensors) const {
  nb::list arrays;
  for (Tensor& tensor : tensors) arrays.append(to_python(std::move(tensor)));
  return arrays;
}

nb::object Arrays::to_python(ValuesAndIndices&& pair) const {
  return nb::make_tuple(to_python(std::move(pair.values)), to_python(std::move(pair.indices)));
}

}  // namespace transom::python
