// Chooses how an image is cut, and fits its size to the layers.

#include <cmath>

#include "network/tiles/methods.hpp"
#include "network/weights.hpp"
#include "runtime/integer_math.hpp"
#include "transom/checkpoint.hpp"
#include "transom/tiles.hpp"

namespace transom {
namespace {

using tiles::ImageAxes;

// Eight halvings, as in pix2pix, which is the deepest of the usual U-Nets.
constexpr int64_t kLargestMultiple = 256;
// An image that needs less runs whole. No values are held beside it, so it may have their memory.
constexpr double kWholeBytes = tiles::kTileBytes + tiles::kHeldBytes;

ImageAxes axes_in(const Shape& batch, Layout layout) {
  const int height = batch.rank() == 4 && layout == Layout::nchw ? 2 : 1;
  return {height, height + 1};
}

ImageSize size_in(const Shape& batch, Layout layout) {
  const ImageAxes axes = axes_in(batch, layout);
  return {batch[axes[0]], batch[axes[1]]};
}

Shape with_size(Shape batch, Layout layout, ImageSize size) {
  const ImageAxes axes = axes_in(batch, layout);
  batch[axes[0]] = size.height;
  batch[axes[1]] = size.width;
  return batch;
}

bool is_proportional(ImageSize from, ImageSize to) {
  const auto divides = [](int64_t a, int64_t b) { return a % b == 0 || b % a == 0; };
  return divides(from.height, to.height) && divides(from.width, to.width) &&
         from.height * to.width == from.width * to.height;
}

/// Exporters write down the size of their example, though the layers mostly take any.
Network with_free_size(const Network& network) {
  const std::optional<Shape>& declared = network.inputs()[0].shape;
  if (!declared || declared->rank() != 4) return network;
  const Shape free = with_size(*declared, network.layout(), {-1, -1});
  if (free == *declared) return network;
  auto definition = std::make_shared<network::Definition>(network.definition());
  definition->inputs[0].shape = free;
  return {std::move(definition), network.options()};
}

/// Fills `part`, which shows the cells from `first` on, beyond the `size` that the image has.
void mirror_along(const Tensor& part, int axis, int64_t first, int64_t size) {
  for (int64_t cell = size; cell < first + part.shape()[axis]; ++cell) {
    const int64_t turn = cell % (2 * size);
    const int64_t source = (turn < size ? turn : 2 * size - 1 - turn) - first;
    part.slice(axis, cell - first, cell - first + 1)
        .copy_from(part.slice(axis, source, source + 1).clone());
  }
}

/// A box that may reach beyond the bottom and the right of an image of `size`.
Tensor read_mirrored(const TiledPlan::Stream& stream, Layout layout, ImageSize size, Box box) {
  const int64_t bottom = box.top + box.size.height;
  const int64_t right = box.left + box.size.width;
  if (bottom <= size.height && right <= size.width) return stream.read(box);
  const int64_t top = std::clamp<int64_t>(2 * size.height - bottom, 0, box.top);
  const int64_t left = std::clamp<int64_t>(2 * size.width - right, 0, box.left);
  const ImageSize real{std::min(bottom, size.height) - top, std::min(right, size.width) - left};
  const Tensor given = stream.read({top, left, real});
  const Tensor all =
      Tensor::empty(with_size(given.shape(), layout, {bottom - top, right - left}), given.dtype());
  const Tensor image = channels_last(all, layout);
  part_in(image, {.size = real}).copy_from(channels_last(given, layout));
  mirror_along(image.slice(0, 0, real.height), 1, left, size.width);
  mirror_along(image, 0, top, size.height);
  const ImageAxes axes = axes_in(all.shape(), layout);
  return all.slice(axes[0], box.top - top, bottom - top)
      .slice(axes[1], box.left - left, right - left);
}

}  // namespace

struct TiledPlan::State {
  State(const Network& given, const Shape& shape, int64_t side)
      : network(with_free_size(given)),
        layout(given.layout()),
        input(shape),
        size(size_in(shape, layout)),
        padded(size) {
    const std::optional<ImageSize> usual = card_of(given).image_size;
    const Shape declared = given.inputs()[0].shape.value_or(Shape{});
    const bool is_fixed = usual && declared.rank() == 4 && size_in(declared, layout) == *usual;
    const std::optional<ImageSize> fitting =
        is_fixed && size != *usual ? fit_like(*usual) : fit(size, [](auto, auto) { return true; });
    if (fitting) {
      padded = *fitting;
      if (plan_for_free_size(side, is_fixed && padded != *usual)) return;
    }
    if (!usual || !result_for(*usual)) {
      fail("tiles need a network that gives an image, but for {} it gives {}", to_string(input),
           to_string(network.output_shape(input)));
    }
    if (side > 0 && ImageSize{side, side} != *usual) {
      fail("`tile` cannot be {}, as the network takes only {}x{}", side, usual->height,
           usual->width);
    }
    blend(*usual);
  }

  network::Lowered lowered(ImageSize at) const {
    Shape one = with_size(input, layout, at);
    one[0] = 1;
    return try_lower(network.definition(), blank_inputs(network.definition(), one));
  }

  /// Nothing unless the layers take that size, and make an image of it.
  std::optional<ImageSize> result_for(ImageSize at) const {
    const network::Lowered trial = lowered(at);
    if (trial.mismatch) return std::nullopt;
    const Shape& shape = trial.output().shape;
    if (shape.rank() < 3 || shape.rank() > 4 || shape[0] != 1 || shape.elements() == 0)
      return std::nullopt;
    return size_in(shape, layout);
  }

  /// The size itself, or else the next multiple of a power of two, that the layers take.
  std::optional<ImageSize> fit(ImageSize least,
                               const std::function<bool(ImageSize, ImageSize)>& suits) const {
    for (int64_t multiple = 1; multiple <= kLargestMultiple; multiple *= 2) {
      const ImageSize at{round_up(least.height, multiple), round_up(least.width, multiple)};
      if (const auto result = result_for(at); result && suits(at, *result)) return at;
    }
    return std::nullopt;
  }

  /// For a model that declares its size. Unless the result grows in step with the input, that size
  /// is written into the layers too.
  std::optional<ImageSize> fit_like(ImageSize usual) const {
    const std::optional<ImageSize> once = result_for(usual);
    const std::optional<ImageSize> twice = result_for({2 * usual.height, 2 * usual.width});
    if (!once || !twice) return std::nullopt;
    return fit(size, [&](ImageSize at, ImageSize result) {
      const auto is_in_step = [&](int64_t ImageSize::*side) {
        const int64_t growth = (*twice).*side - (*once).*side;
        return growth > 0 &&
               (result.*side - (*once).*side) * usual.*side == growth * (at.*side - usual.*side);
      };
      return is_in_step(&ImageSize::height) && is_in_step(&ImageSize::width);
    });
  }

  /// A network that looks at all of its input gets the size that it declares, so with `is_lifted`
  /// only a local one is planned for.
  bool plan_for_free_size(int64_t side, bool is_lifted) {
    network::Lowered all = lowered(padded);
    const double bytes =
        tiles::peak_bytes(all.graph, std::vector<double>(all.graph.values.size(), 1));
    const bool fits =
        side > 0 ? side >= std::max(padded.height, padded.width) : bytes <= kWholeBytes;
    set_output(padded, all.output().shape, all.output().dtype);
    if (fits && !is_lifted) return true;
    bind_weights(all, network.options());
    std::optional<tiles::LocalGraph> local =
        tiles::LocalGraph::follow(freeze(std::move(all)), axes_in(input, layout));
    if (local && local->axes[local->graph.outputs[0]] == axes_in(output, layout)) {
      if (fits) return true;
      std::vector<tiles::Stage> stages = plan_stages(*local, side);
      exact = {std::move(*local), std::move(stages)};
      return true;
    }
    if (is_lifted) return false;
    const double pixels = static_cast<double>(padded.height * padded.width) * kWholeBytes / bytes;
    const int64_t most = side > 0 ? side : std::max<int64_t>(std::llround(std::sqrt(pixels)), 1);
    const std::optional<ImageSize> tile =
        fit({std::min(most, size.height), std::min(most, size.width)}, is_proportional);
    if (tile) blend(*tile);
    return tile || side == 0;
  }

  void blend(ImageSize tile) {
    const network::Lowered one = lowered(tile);
    const ImageSize result = size_in(one.output().shape, layout);
    if (!is_proportional(tile, result)) {
      fail("the network makes {}x{} of {}x{}, so its tiles would not join: give `resize`",
           result.height, result.width, tile.height, tile.width);
    }
    const int64_t unit = std::max<int64_t>(tile.height / result.height, 1);
    padded = {std::max(round_up(size.height, unit), tile.height),
              std::max(round_up(size.width, unit), tile.width)};
    const bool is_local = tiles::LocalGraph::follow(one.graph, axes_in(input, layout)).has_value();
    blended = {{padded.height, tile.height, result.height, is_local},
               {padded.width, tile.width, result.width, is_local}};
    const ImageSize all{blended->down.in_result(padded.height),
                        blended->across.in_result(padded.width)};
    set_output(padded, with_size(one.output().shape, layout, all), one.output().dtype);
    if (padded == tile) blended.reset();
  }

  /// Leaves out of the result what comes from the mirrored edges.
  void set_output(ImageSize at, const Shape& result, DType type) {
    const ImageSize all = size_in(result, layout);
    const auto cut = [&](int64_t ImageSize::*side) {
      return all.*side - (at.*side - size.*side) * all.*side / at.*side;
    };
    output = with_size(result, layout, {cut(&ImageSize::height), cut(&ImageSize::width)});
    output[0] = input[0];
    dtype = type;
  }

  Network network;
  Layout layout;
  Shape input;
  ImageSize size;
  /// With the mirrored edges.
  ImageSize padded;
  Shape output;
  DType dtype = DType::float32;
  std::optional<tiles::ExactTiles> exact;
  std::optional<tiles::BlendedTiles> blended;
};

Tensor part_in(const Tensor& image, const Box& box) {
  return image.slice(0, box.top, box.top + box.size.height)
      .slice(1, box.left, box.left + box.size.width);
}

Tensor channels_last(const Tensor& batch, Layout layout) {
  if (batch.rank() < 3 || batch.rank() > 4 || batch.shape()[0] != 1)
    fail("channels_last: {} is no batch of one image", to_string(batch.shape()));
  const ImageSize size = size_in(batch.shape(), layout);
  const bool turns = batch.rank() == 4 && layout == Layout::nchw;
  return (turns ? batch.permute({0, 2, 3, 1}) : batch).reshape({size.height, size.width, -1});
}

bool is_fully_convolutional(const Network& network, const Shape& input) {
  const graph::Graph graph = lower(network.definition(), input).graph;
  return std::none_of(graph.nodes.begin(), graph.nodes.end(), [&](const graph::Node& node) {
    const graph::NodeRef ref{graph, node};
    if (!node.as<layers::Reshape>() || ref.input().shape.rank() != 4) return false;
    // A pooled image, as in squeeze and excitation, has only its channels left.
    const Shape& from = ref.input().shape;
    return ref.output().shape.rank() <= 2 && std::count(from.begin() + 1, from.end(), 1) < 2;
  });
}

TiledPlan::TiledPlan(const Network& network, const Shape& input, int64_t side) {
  if (side < 0) fail("`tile` must not be negative, but is {}", side);
  if (network.inputs().size() != 1)
    fail("tiles need a network with one input, but it has {}", network.inputs().size());
  if (input.rank() != 4 || input.elements() == 0)
    fail("tiles need a batch of images, but the input is {}", to_string(input));
  const ContextScope scope(network.options().context);
  state_ = std::make_shared<const State>(network, input, side);
}

TiledPlan::Method TiledPlan::method() const {
  return state_->exact ? Method::exact : state_->blended ? Method::blended : Method::whole;
}

int64_t TiledPlan::tiles() const {
  if (const auto& exact = state_->exact)
    return exact->stages.back().counts[0] * exact->stages.back().counts[1];
  if (const auto& blended = state_->blended)
    return std::ssize(blended->down.starts) * std::ssize(blended->across.starts);
  return 1;
}

const Shape& TiledPlan::output_shape() const {
  return state_->output;
}

ImageSize TiledPlan::output_size() const {
  return size_in(state_->output, state_->layout);
}

void TiledPlan::run(const Stream& stream) const {
  const State& state = *state_;
  const ImageSize result = output_size();
  const Stream padded{
      [&](const Box& box) { return read_mirrored(stream, state.layout, state.size, box); },
      [&](Box box, const Tensor& values) {
        box.size = {std::min(box.size.height, result.height - box.top),
                    std::min(box.size.width, result.width - box.left)};
        if (box.size.height > 0 && box.size.width > 0)
          stream.write(box, part_in(values, {.size = box.size}));
      },
      stream.on_progress ? stream.on_progress : [](double) {}};
  if (state.exact) return state.exact->run(state.network.options(), padded);
  if (state.blended) return state.blended->run(state.network, padded);
  const Tensor input = padded.read({.size = state.padded});
  padded.write({.size = result}, channels_last(state.network.run({&input, 1})[0], state.layout));
  padded.on_progress(1);
}

Tensor TiledPlan::operator()(const Tensor& input, const Progress& on_progress) const {
  if (input.shape() != state_->input) {
    fail("TiledPlan: it was made for {}, but the input is {}", to_string(state_->input),
         to_string(input.shape()));
  }
  // Its type is checked, but not its batch: the images run one by one.
  const Port& port = state_->network.inputs()[0];
  network::check_inputs({{port.name, {}, port.dtype}}, {&input, 1});
  const Layout layout = state_->layout;
  const ImageAxes axes = axes_in(input.shape(), layout);
  Tensor result = Tensor::empty(state_->output, state_->dtype);
  for (int64_t image = 0; image < input.shape()[0]; ++image) {
    const Tensor from = input.slice(0, image, image + 1);
    const Tensor to = channels_last(result.slice(0, image, image + 1), layout);
    run({[&](const Box& box) {
           return from.slice(axes[0], box.top, box.top + box.size.height)
               .slice(axes[1], box.left, box.left + box.size.width);
         },
         [&](const Box& box, const Tensor& values) { part_in(to, box).copy_from(values); },
         [&](double share) {
           if (on_progress)
             on_progress((static_cast<double>(image) + share) /
                         static_cast<double>(input.shape()[0]));
         }});
  }
  return result;
}

}  // namespace transom
