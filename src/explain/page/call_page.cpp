#include "explain/page/explorer.hpp"
#include "explain/page/html.hpp"
#include "explain/page/maps.hpp"
#include "explain/page/page.hpp"
#include "page_assets.hpp"

namespace transom::explaining {
namespace {

// Below this side, the grids show every number and a picture adds nothing.
constexpr int64_t kSmallestPictureSide = 16;
constexpr int64_t kSmallestVolumeSide = 8;
// For the input's maps, and as much for the output's: 32 at the finest that a page draws.
constexpr int64_t kMapBytes = 32 * 128 * 128;

// The frames that explorer.js fills.
constexpr std::string_view kExplorer = R"(<section id="explorer">
<p class="hint">Point at or tab to an output to light its window, or an input to see what it feeds. Arrow keys move too.</p>
<div class="controls">
<button id="play" type="button">Play</button>
<label>Output <select id="output-channel"></select></label>
</div>
<p id="readout" role="status" tabindex="0"></p>
<div class="panels"><div id="input-maps"></div><div id="outputs"></div></div>
<p id="legend" class="hint"></p>
</section>
)";
constexpr std::string_view kMaps = R"(<section id="maps"><h2>Feature maps</h2></section>)";

/// The first sample with its channels first, or as one row if it has no spatial axes.
Tensor maps_of(const Tensor& tensor, const Sample& sample) {
  if (tensor.elements() == 0) return Tensor::empty({0, 1, 1});
  const int count = sample.spatial_axes;
  if (!sample.axes &&
      (tensor.rank() < 3 || (tensor.rank() != count + 1 && tensor.rank() != count + 2)))
    return (tensor.rank() > 1 ? tensor.slice(0, 0, 1) : tensor)
        .to(DType::float32)
        .reshape({1, 1, -1});
  const Tensor first = (sample.axes ? tensor : as_ndhwc(tensor, sample.layer->layout, count))
                           .slice(0, 0, 1)
                           .to(DType::float32);
  const ImageAxes size = name_axes(first.shape(), Layout::nhwc, kMaxSpatialAxes);
  if (first.elements() == size.channels) return first.reshape({1, 1, -1});
  return first.permute({0, 4, 1, 2, 3})
      .reshape(order_axes(size, Layout::nchw, count, /*batched=*/false));
}

/// Empty unless the maps could be a photo.
std::string photo_html(const Tensor& maps, std::string_view id, std::string_view name) {
  const Shape& shape = maps.shape();
  if (shape.rank() != 3 || (shape[0] != 1 && shape[0] != 3) || std::min(shape[1], shape[2]) < 2)
    return "";
  return picture_html(maps, id, fmt::format("{}, {}x{}", name, shape[1], shape[2]));
}

}  // namespace

std::string page_of(const CallStudy& study) {
  Document page{.title = study.call.text(), .style = kCallStyle};
  const std::string facts = facts_html(facts_of(study));
  const std::optional<Sample> sample = run_sample(study);
  if (!sample) {
    page.body = facts + hint_html("The values are too many, or too few, to show.");
    return page.html();
  }

  const Tensor input = maps_of(sample->input, *sample);
  const Tensor output = maps_of(sample->output, *sample);
  const std::string grids = sample->axes ? explorer_json(study, *sample) : "";
  const ImageAxes size = name_axes(input.shape(), Layout::nchw, input.rank() - 1);
  const bool is_large = (input.rank() == 2 ? size.width : std::min(size.height, size.width)) >=
                        (input.rank() == 4 ? kSmallestVolumeSide : kSmallestPictureSide);
  const bool has_maps = is_large || grids.empty();
  // A count from 1 makes a dull picture, so there the numbers come first.
  const bool is_photo = is_large && study.input.values.defined();
  std::string notes;
  for (const std::string& note : sample->notes) notes += hint_html(note);
  const std::string explorer(grids.empty() ? "" : kExplorer);
  page.body = explorer + notes;
  if (is_photo) {
    page.body =
        fmt::format(R"(<div class="cards">{}{}</div>{}{}{}{})", photo_html(input, "photo", "Input"),
                    photo_html(output, "result", "Output"), notes, kMaps,
                    grids.empty() ? "" : "<h2>The numbers</h2>", explorer);
  }
  page.body += facts;
  if (has_maps && !is_photo) page.body += kMaps;
  page.script = kCallScript;
  page.json = json_object({{"grids", grids},
                           {"input", has_maps ? maps_json(input, kMapBytes) : ""},
                           {"output", has_maps ? maps_json(output, kMapBytes) : ""}});
  return page.html();
}

}  // namespace transom::explaining
