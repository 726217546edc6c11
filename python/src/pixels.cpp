#include "transom/pixels.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "arguments.hpp"
#include "arrays.hpp"
#include "bindings.hpp"
#include "transom/error.hpp"

namespace transom::python {
namespace {

using nb::handle;

constexpr Reader kRead{"prepare_pixels"};

/// `names` are those of the enumerators, in order.
template <class Enum>
Enum choice(const char* name, handle value, std::initializer_list<std::string_view> names) {
  std::string given = kRead.option(name, value);
  for (char& letter : given) letter = std::tolower(static_cast<unsigned char>(letter));
  const auto* found = std::find(names.begin(), names.end(), given);
  if (found == names.end()) {
    throw Error(fmt::format("{}: {} must be one of {}, but is '{}'", kRead.op, name,
                            fmt::join(names, ", "), given));
  }
  return static_cast<Enum>(found - names.begin());
}

std::vector<float> numbers(const char* name, handle list) {
  std::vector<float> values;
  for (const handle value : list) values.push_back(static_cast<float>(kRead.number(name, value)));
  return values;
}

std::optional<ImageSize> image_size(handle value) {
  if (value.is_none()) return std::nullopt;
  const Ints sides = kRead.ints("size", value);
  if (sides.size() != 1 && sides.size() != 2) {
    throw Error(fmt::format("{}: size is one number, or the height and the width", kRead.op));
  }
  return ImageSize{sides[0], sides[sides.size() - 1]};
}

nb::tuple prepare(handle pixels, handle network, handle order, handle model_order, handle size,
                  handle fit, handle crop_share, handle border, handle antialias, handle mean,
                  handle deviation, handle imagenet, handle layout) {
  InputRules rules = network.is_none() ? InputRules() : input_rules(nb::cast<Network&>(network));
  if (!layout.is_none()) {
    rules.layout = choice<bool>("layout", layout, {"nchw", "nhwc"}) ? Layout::nhwc : Layout::nchw;
  }
  const int64_t grey = kRead.integer("border", border);
  if (!std::in_range<uint8_t>(grey)) {
    throw Error(fmt::format("{}: border must be from 0 to 255, but is {}", kRead.op, grey));
  }
  PixelOptions options{
      .order = choice<ChannelOrder>("order", order, {"rgb", "bgr"}),
      .model_order = choice<ChannelOrder>("model_order", model_order, {"rgb", "bgr"}),
      .border = static_cast<uint8_t>(grey),
      .pictures = {image_size(size), numbers("mean", mean), numbers("std", deviation),
                   kRead.flag("imagenet", imagenet)}};
  if (!fit.is_none()) options.fit = choice<Fit>("fit", fit, {"stretch", "crop", "letterbox"});
  if (!crop_share.is_none()) options.crop_share = kRead.number("crop_share", crop_share);
  if (!antialias.is_none()) options.antialias = kRead.flag("antialias", antialias);

  const Arrays arrays(kRead.op, {{"pixels", pixels}});
  Placement at;
  const nb::object input = arrays.run([&] {
    PreparedPixels prepared = prepare_pixels(arrays[0], rules, options);
    at = prepared.placement;
    return std::move(prepared.input);
  });
  return nb::make_tuple(input, nb::make_tuple(at.scale_x, at.scale_y),
                        nb::make_tuple(at.offset_x, at.offset_y));
}

}  // namespace

void bind_pixels(nb::module_& module) {
  define(module, "prepare_pixels", prepare);
}

}  // namespace transom::python
