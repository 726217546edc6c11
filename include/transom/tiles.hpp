#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "transom/image.hpp"
#include "transom/network.hpp"

// Runs a network that turns an image into an image on one of any size, in bounded memory.

namespace transom {

/// A rectangle of an image.
struct Box {
  int64_t top = 0;
  int64_t left = 0;
  ImageSize size;
};

/// A view of that part of a height x width x channels tensor.
Tensor part_in(const Tensor& image, const Box& box);

/// A batch of one image, with four axes or with three and no channels, as a view with the axes
/// height, width and channels.
Tensor channels_last(const Tensor& batch, Layout layout);

/// Whether no layer flattens an image, for an input of this shape.
bool is_fully_convolutional(const Network& network, const Shape& input);

/// A network with one input made ready for images of one size, whatever size it declares. Only its
/// first output is computed. It is immutable, so any number of threads may run it at once.
class TiledPlan {
 public:
  enum class Method : uint8_t {
    /// In one piece.
    whole,
    /// Each tile sees all that its results depend on, so they are those of the whole image.
    exact,
    /// The network looks at all of its input, or takes one size only. Tiles overlap, and fade into
    /// each other. Integers are not blended, but come from the nearer tile.
    blended,
  };

  /// `side` is that of a tile in the input, without the margins of exact tiles. With 0, there are
  /// tiles only if the size or the memory calls for them. An image whose size the layers do not
  /// take is mirrored beyond its bottom and right edges, and the result is cut back.
  TiledPlan(const Network& network, const Shape& input, int64_t side = 0);

  Method method() const;
  /// How many the result is made of.
  int64_t tiles() const;
  const Shape& output_shape() const;
  ImageSize output_size() const;

  /// Gets the share of the work that is done, and may throw to end the run.
  using Progress = std::function<void(double)>;

  Tensor operator()(const Tensor& input, const Progress& on_progress = {}) const;

  /// For one image that is never held whole as floats.
  struct Stream {
    /// That part of the input as a batch of one. It may be asked for several times.
    std::function<Tensor(const Box&)> read;
    /// Gets each part of the result once, with its channels last. The memory is then reused.
    std::function<void(const Box&, const Tensor&)> write;
    /// Optional.
    Progress on_progress;
  };
  void run(const Stream& stream) const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace transom
