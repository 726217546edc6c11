// oneDNN at its best: inference primitives with reordered weights and a scratchpad of their own.
// Changing the layout of inputs and outputs is not timed.

#include <dnnl.hpp>

#include <unordered_map>

#include "native/runner.hpp"

namespace transom::bench {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

memory::desc floats(const memory::dims& dims, Tag tag) {
  return {dims, memory::data_type::f32, tag};
}

class OnednnRunner final : public Runner {
 public:
  OnednnRunner(const Layer& l, bool own_layout)
      : axes_(l.axes),
        input_dims_(l.dims(l.batch, l.in_channels, l.size)),
        output_dims_(l.dims(l.batch, l.out_channels, l.output_size)) {
    attributes_.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const bool pools = l.op == Layer::kMaxPool || l.op == Layer::kAvgPool;
    const dnnl::primitive_desc plan = pools ? pooling(l, own_layout) : convolution(l, own_layout);
    primitive_ = dnnl::primitive(plan);
    algorithm_ = plan.impl_info_str();
    arguments_[DNNL_ARG_SRC] =
        reordered(l.input, floats(input_dims_, channels_last()), plan.src_desc(0));
    arguments_[DNNL_ARG_DST] = memory(plan.dst_desc(0), engine_);
    arguments_[DNNL_ARG_SCRATCHPAD] = memory(plan.scratchpad_desc(), engine_);
    if (pools) return;
    arguments_[DNNL_ARG_WEIGHTS] = reordered(l.weights, given_weights(l), plan.weights_desc(0));
    arguments_[DNNL_ARG_BIAS] =
        reordered(l.bias, floats({l.out_channels}, Tag::x), plan.weights_desc(1));
  }

  void run() override {
    primitive_.execute(stream_, arguments_);
    stream_.wait();
  }

  void read(float* output) override {
    memory nhwc(floats(output_dims_, channels_last()), engine_, output);
    dnnl::reorder(arguments_[DNNL_ARG_DST], nhwc).execute(stream_, arguments_[DNNL_ARG_DST], nhwc);
    stream_.wait();
  }

  std::string algorithm() const override { return algorithm_; }

 private:
  memory::dims each(int64_t value) const { return memory::dims(axes_, value); }
  Tag by_axes(Tag signal, Tag image, Tag volume) const {
    return axes_ == 1 ? signal : axes_ == 2 ? image : volume;
  }
  Tag channels_last() const { return by_axes(Tag::nwc, Tag::nhwc, Tag::ndhwc); }

  /// PyTorch's are row-major, with inputs before outputs if they are transposed.
  static memory::desc given_weights(const Layer& l) {
    memory::dims dims = weight_dims(l);
    const size_t outputs = l.groups > 1 ? 1 : 0;
    const auto transpose = [&](memory::dims& values) {
      if (l.op == Layer::kConvTranspose) std::swap(values[outputs], values[outputs + 1]);
    };
    transpose(dims);
    memory::dims strides(dims.size(), 1);
    for (size_t i = dims.size() - 1; i > 0; --i) strides[i - 1] = strides[i] * dims[i];
    transpose(strides);
    return {weight_dims(l), memory::data_type::f32, strides};
  }

  static memory::dims weight_dims(const Layer& l) {
    memory::dims dims = l.dims(l.out_channels / l.groups, l.in_channels / l.groups, l.kernel);
    if (l.groups > 1) dims.insert(dims.begin(), l.groups);
    return dims;
  }

  dnnl::primitive_desc convolution(const Layer& l, bool own_layout) const {
    const auto make = [&]<class Primitive>(const Primitive& /*kind*/, dnnl::algorithm algorithm) {
      const Tag images = own_layout ? Tag::any : channels_last();
      return dnnl::primitive_desc(typename Primitive::primitive_desc(
          engine_, dnnl::prop_kind::forward_inference, algorithm, floats(input_dims_, images),
          floats(weight_dims(l), Tag::any), floats({l.out_channels}, Tag::x),
          floats(output_dims_, images), each(l.stride), each(l.dilation - 1), each(l.pad),
          each(l.pad), attributes_));
    };
    return l.op == Layer::kConv
               ? make(dnnl::convolution_forward(), dnnl::algorithm::convolution_auto)
               : make(dnnl::deconvolution_forward(), dnnl::algorithm::deconvolution_direct);
  }

  /// Pooling cannot choose a layout, so "own" is the blocked one of its convolutions.
  dnnl::primitive_desc pooling(const Layer& l, bool own_layout) const {
    const bool wide = (static_cast<int>(dnnl::get_effective_cpu_isa()) &
                       dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core;
    const Tag images = !own_layout ? channels_last()
                       : wide      ? by_axes(Tag::nCw16c, Tag::nChw16c, Tag::nCdhw16c)
                                   : by_axes(Tag::nCw8c, Tag::nChw8c, Tag::nCdhw8c);
    const int64_t reach = (l.output_size - 1) * l.stride + (l.kernel - 1) * l.dilation + 1;
    return dnnl::pooling_forward::primitive_desc(
        engine_, dnnl::prop_kind::forward_inference,
        l.op == Layer::kMaxPool ? dnnl::algorithm::pooling_max
                                : dnnl::algorithm::pooling_avg_include_padding,
        floats(input_dims_, images), floats(output_dims_, images), each(l.stride), each(l.kernel),
        each(l.dilation - 1), each(l.pad), each(std::max(l.pad, reach - l.size - l.pad)),
        attributes_);
  }

  memory reordered(const float* data, const memory::desc& given, const memory::desc& wanted) {
    memory from(given, engine_, const_cast<float*>(data));
    memory to(wanted, engine_);
    dnnl::reorder(from, to).execute(stream_, from, to);
    stream_.wait();
    return to;
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  int64_t axes_;
  memory::dims input_dims_;
  memory::dims output_dims_;
  dnnl::primitive_attr attributes_;
  dnnl::primitive primitive_;
  std::unordered_map<int, memory> arguments_;
  std::string algorithm_;
};

}  // namespace

std::unique_ptr<Runner> prepare_onednn(const Layer& layer, const std::string& variant) {
  return std::make_unique<OnednnRunner>(layer, variant == "own");
}

}  // namespace transom::bench
