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
      : input_dims_{l.batch, l.in_channels, l.size, l.size},
        output_dims_{l.batch, l.out_channels, l.output_size, l.output_size} {
    attributes_.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const bool pools = l.op == Layer::kMaxPool || l.op == Layer::kAvgPool;
    const dnnl::primitive_desc plan = pools ? pooling(l, own_layout) : convolution(l, own_layout);
    primitive_ = dnnl::primitive(plan);
    algorithm_ = plan.impl_info_str();
    arguments_[DNNL_ARG_SRC] = reordered(l.input, floats(input_dims_, Tag::nhwc), plan.src_desc(0));
    arguments_[DNNL_ARG_DST] = memory(plan.dst_desc(0), engine_);
    arguments_[DNNL_ARG_SCRATCHPAD] = memory(plan.scratchpad_desc(), engine_);
    if (pools) return;
    const Tag order = l.op == Layer::kConv ? (l.groups > 1 ? Tag::goihw : Tag::oihw)
                                           : (l.groups > 1 ? Tag::giohw : Tag::iohw);
    arguments_[DNNL_ARG_WEIGHTS] =
        reordered(l.weights, floats(weight_dims(l), order), plan.weights_desc(0));
    arguments_[DNNL_ARG_BIAS] =
        reordered(l.bias, floats({l.out_channels}, Tag::x), plan.weights_desc(1));
  }

  void run() override {
    primitive_.execute(stream_, arguments_);
    stream_.wait();
  }

  void read(float* output) override {
    memory nhwc(floats(output_dims_, Tag::nhwc), engine_, output);
    dnnl::reorder(arguments_[DNNL_ARG_DST], nhwc).execute(stream_, arguments_[DNNL_ARG_DST], nhwc);
    stream_.wait();
  }

  std::string algorithm() const override { return algorithm_; }

 private:
  static memory::dims both(int64_t value) { return {value, value}; }

  static memory::dims weight_dims(const Layer& l) {
    memory::dims dims{l.out_channels / l.groups, l.in_channels / l.groups, l.kernel, l.kernel};
    if (l.groups > 1) dims.insert(dims.begin(), l.groups);
    return dims;
  }

  dnnl::primitive_desc convolution(const Layer& l, bool own_layout) const {
    const auto make = [&]<class Primitive>(const Primitive& /*kind*/, dnnl::algorithm algorithm) {
      const Tag images = own_layout ? Tag::any : Tag::nhwc;
      return dnnl::primitive_desc(typename Primitive::primitive_desc(
          engine_, dnnl::prop_kind::forward_inference, algorithm, floats(input_dims_, images),
          floats(weight_dims(l), Tag::any), floats({l.out_channels}, Tag::x),
          floats(output_dims_, images), both(l.stride), both(l.dilation - 1), both(l.pad),
          both(l.pad), attributes_));
    };
    return l.op == Layer::kConv
               ? make(dnnl::convolution_forward(), dnnl::algorithm::convolution_auto)
               : make(dnnl::deconvolution_forward(), dnnl::algorithm::deconvolution_direct);
  }

  /// Pooling cannot choose a layout, so "own" is the blocked one of its convolutions.
  dnnl::primitive_desc pooling(const Layer& l, bool own_layout) const {
    const bool wide = (static_cast<int>(dnnl::get_effective_cpu_isa()) &
                       dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core;
    const Tag images = !own_layout ? Tag::nhwc : wide ? Tag::nChw16c : Tag::nChw8c;
    const int64_t reach = (l.output_size - 1) * l.stride + (l.kernel - 1) * l.dilation + 1;
    return dnnl::pooling_forward::primitive_desc(
        engine_, dnnl::prop_kind::forward_inference,
        l.op == Layer::kMaxPool ? dnnl::algorithm::pooling_max
                                : dnnl::algorithm::pooling_avg_include_padding,
        floats(input_dims_, images), floats(output_dims_, images), both(l.stride), both(l.kernel),
        both(l.dilation - 1), both(l.pad), both(std::max(l.pad, reach - l.size - l.pad)),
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
