#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace transom::bench {

/// A row of layers.csv with its tensors: NHWC images, and weights in PyTorch's order.
/// `Layer` in native.py mirrors it.
struct Layer {
  enum Op : int64_t { kConv, kConvTranspose, kMaxPool, kAvgPool };

  Op op;
  int64_t batch, size, in_channels, out_channels, kernel, stride, pad, dilation, groups, ceil_mode;
  int64_t axes, output_size;
  const float* input;
  const float* weights;
  const float* bias;

  /// These two sizes, and then `each` for every spatial axis.
  std::vector<int64_t> dims(int64_t first, int64_t second, int64_t each) const {
    std::vector<int64_t> sizes{first, second};
    sizes.resize(2 + axes, each);
    return sizes;
  }
};

/// One library, prepared for one layer: weights packed, tensors allocated.
class Runner {
 public:
  virtual ~Runner() = default;
  virtual void run() = 0;
  /// Copies the last result out as NHWC.
  virtual void read(float* output) = 0;
  virtual std::string algorithm() const = 0;
  virtual int64_t scratch_bytes() const { return 0; }
  virtual std::string reason() const { return {}; }
};

/// `variant` is words: "nchw" for that memory order, "float16" or "bfloat16" for that type, "once"
/// for a new plan in every run, "weights" or "input" for that gradient, and last an algorithm to
/// insist on.
std::unique_ptr<Runner> prepare_transom(const Layer& layer, std::string variant);
/// `variant` is "nhwc", or "own" for the layout that oneDNN prefers.
std::unique_ptr<Runner> prepare_onednn(const Layer& layer, const std::string& variant);

/// Independent multiply-adds on all threads, with nothing loaded or stored.
constexpr int64_t kCeilingMultiplyAdds = int64_t{1} << 27;
std::unique_ptr<Runner> prepare_multiply_adds();
/// Reads as many bytes as the layer's input and writes as many as its output, on all threads.
std::unique_ptr<Runner> prepare_streaming(const Layer& layer);

}  // namespace transom::bench
