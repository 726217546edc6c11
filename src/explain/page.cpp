#include "explain/page.hpp"

#include <cmath>

#include "explain/json.hpp"
#include "page_assets.hpp"
#include "runtime/integer_math.hpp"
#include "transom/image.hpp"

namespace transom::explaining {
namespace {

// These keep a page to a few megabytes.
constexpr int64_t kLargestMapSide = 160;
constexpr int64_t kMostMapsOfALayer = 32;
constexpr int64_t kMostMaps = 640;
constexpr int64_t kMostFeatures = 1024;
// Below this side, the grids show every number and a picture adds nothing.
constexpr int64_t kSmallestPictureSide = 16;

std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : text) {
    const bool special = letter == '&' || letter == '<' || letter == '>' || letter == '"';
    html += special ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return html;
}

/// RFC 4648, section 4.
std::string base64(std::string_view bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - i);
    uint32_t group = 0;
    for (size_t j = 0; j < count; ++j)
      group |= uint32_t{static_cast<uint8_t>(bytes[i + j])} << (16 - 8 * j);
    for (size_t j = 0; j < 4; ++j) text += j <= count ? kDigits[group >> (18 - 6 * j) & 63] : '=';
  }
  return text;
}

/// Of one image, 1 x H x W x C, with one channel or three.
std::string picture_html(const Tensor& image, const std::string& caption, Shading shading) {
  const int64_t step = ceil_div(std::max(image.shape()[1], image.shape()[2]), kLargestMapSide);
  const Tensor thinned =
      image.slice(1, 0, image.shape()[1], step).slice(2, 0, image.shape()[2], step);
  const Tensor picture =
      picture_grid(thinned, {.layout = Layout::nhwc, .shading = shading, .gap = 0});
  return fmt::format(
      R"(<figure><img src="data:image/png;base64,{0}" alt="{1}"><figcaption>{1}</figcaption></figure>)",
      base64(encode_png(picture)), caption);
}

/// A bar for each of the first features of the first sample.
std::string features_html(const Tensor& tensor) {
  const Tensor flat = (tensor.rank() > 1 ? tensor.slice(0, 0, 1) : tensor).reshape({-1});
  const std::vector<float> values =
      flat.slice(0, 0, std::min(flat.elements(), kMostFeatures)).to_vector();
  float low = 0;
  float high = 0;
  std::string bars;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values[i])) continue;
    low = std::min(low, values[i]);
    high = std::max(high, values[i]);
    bars += fmt::format("M{} 0h.8v{:.4g}h-.8z", i, -values[i]);
  }
  const size_t best = std::max_element(values.begin(), values.end()) - values.begin();
  return fmt::format(
      R"(<svg class="bars" role="img" aria-label="{0}" viewBox="0 {1} {2} {3}" preserveAspectRatio="none"><path d="{4}"/></svg><p class="hint">{0}</p>)",
      fmt::format("Of {}{}, number {} is the largest: {}",
                  flat.elements() > kMostFeatures ? "the first " : "",
                  counted(values.size(), "value"), best, number(values[best])),
      -high, values.size(), high > low ? high - low : 1, bars);
}

/// The feature maps of the first image, whose tensor has its axes in `layout`.
std::string maps_html(const std::string& title, const Tensor& tensor, Layout layout, int64_t most,
                      bool may_be_picture) {
  std::string html = fmt::format("<h3>{}</h3>", escaped(title));
  if (tensor.elements() == 0) return html;
  if (tensor.rank() != 3 && tensor.rank() != 4) return html + features_html(tensor);
  const Tensor image = as_nhwc(tensor, layout).slice(0, 0, 1);
  const int64_t channels = image.shape()[3];
  html += R"(<div class="maps">)";
  if (may_be_picture && channels == 3) html += picture_html(image, "as RGB", Shading::natural);
  for (int64_t channel = 0; channel < std::min(channels, most); ++channel) {
    html += picture_html(image.slice(3, channel, channel + 1), fmt::format("channel {}", channel),
                         Shading::per_tile);
  }
  html += "</div>";
  if (channels > most)
    html += fmt::format(R"(<p class="hint">The first {} of {} channels.</p>)", most, channels);
  return html;
}

std::string maps_section(const std::string& maps) {
  return R"(<section id="maps"><h2>Feature maps</h2>)"
         R"(<p class="hint">Of the first image. Each map runs from its own smallest value, black, to its largest, white.</p>)" +
         maps + "</section>\n";
}

std::string hint_html(std::string_view text) {
  return fmt::format(R"(<p class="hint">{}</p>)", escaped(text));
}

std::string facts_html(const std::vector<Fact>& facts) {
  std::string html = "<dl>";
  for (const Fact& fact : facts) {
    // Runs of spaces mean columns, which must not wrap.
    const bool aligned = fact.lines[0].starts_with(' ');
    html += fmt::format(R"(<dt{}>{}</dt><dd{}>{}</dd>)", fact.warning ? R"( class="warning")" : "",
                        fact.label, aligned ? R"( class="aligned" tabindex="0")" : "",
                        escaped(strings::join(fact.lines, "\n")));
  }
  return html + "</dl>\n";
}

/// The frame that page.js fills.
std::string explorer_html(const std::string& json) {
  return fmt::format(R"(<section id="explorer" data-grids="{}">
<div class="controls">
<button id="play" type="button">Play</button>
<label>Output <select id="output-channel"></select></label>
<label>Input <select id="input-channel"></select></label>
</div>
<div class="panels">
<div class="panel"><h2>Input</h2><div class="scroll"><table id="input" role="grid" aria-label="Input"></table></div></div>
<div class="panel"><h2>Weights</h2><div class="scroll"><table id="weights" aria-label="Weights"></table></div></div>
<div class="panel"><h2>Output</h2><div class="scroll"><table id="output" role="grid" aria-label="Output"></table></div></div>
</div>
<p id="readout" role="status"></p>
<p id="legend" class="hint"></p>
<p class="hint">Point at or tab to an output to light its window, or an input to see what it feeds. Arrow keys move too.</p>
</section>
<script>{}</script>
)",
                     escaped(json), kPageScript);
}

std::string document(const std::string& title, const std::string& body) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{0}</title>
<style>{1}</style>
</head>
<body>
<main>
<h1>{0}</h1>
{2}</main>
</body>
</html>
)",
                     escaped(title), kPageStyle, body);
}

std::string table_html(const NetworkStudy& study) {
  std::string html = R"(<div class="scroll" tabindex="0"><table id="layers">)";
  const char* tag = "th";
  for (const std::vector<std::string>& row : table_of(study)) {
    html += "<tr>";
    for (const std::string& cell : row) html += fmt::format("<{0}>{1}</{0}>", tag, escaped(cell));
    html += "</tr>\n";
    tag = "td";
  }
  return html + "</table></div>\n";
}

bool is_traceable(const NetworkStudy& study) {
  Count work = 0;
  for (const NetworkRow& row : study.rows) work += row.cost.work();
  const Count values = study.activation_bytes() / sizeof(float) + study.input.shape.elements();
  return is_affordable(values + study.total().weights, work);
}

/// Runs the network on the whole of the study's input.
std::string network_maps_html(const NetworkStudy& study) {
  const Network& network = study.network;
  const Tensor input =
      first_images(study.input, study.input.shape[0], network.layout(), DType::float32);
  const std::vector<Tensor> results = network.trace(input);
  const int64_t layers = std::min(std::ssize(results), kMostMaps);
  const int64_t most = std::min(kMostMaps / std::max<int64_t>(layers, 1), kMostMapsOfALayer);
  std::string maps =
      network.has_weights() ? "" : hint_html("The weights are seeded; --weights gives your own.");
  maps += maps_html("Input", input, network.layout(), most, true);
  for (int64_t i = 0; i < layers; ++i) {
    maps += maps_html(study.rows[i].name + ": " + study.rows[i].text, results[i], network.layout(),
                      most, i + 1 == std::ssize(results));
  }
  if (layers < std::ssize(results)) maps += hint_html(fmt::format("The first {} layers.", layers));
  return maps_section(maps);
}

/// A graph may have other rows for one image than for a batch, as a reshaping can fall away.
NetworkStudy study_first_image(const NetworkStudy& study) {
  const std::optional<Shape>& declared = study.network.inputs()[0].shape;
  Shape shape = study.input.shape;
  if (shape.rank() != 4 || shape[0] <= 1 || (declared && (*declared)[0] > 1)) return study;
  shape[0] = 1;
  const Tensor& values = study.input.values;
  return study_network(study.network, values.defined() ? Operand(values.slice(0, 0, 1)) : shape,
                       /*timed=*/false);
}

}  // namespace

std::string page_of(const CallStudy& study) {
  const std::optional<Sample> sample = run_sample(study);
  const std::string facts = facts_html(facts_of(study));
  if (!sample)
    return document(study.call.text(),
                    facts + hint_html("The values are too many, or too few, to show."));
  const std::string json = sample->axes ? grids_json(study, *sample) : "";
  std::string body = json.empty() ? "" : explorer_html(json);
  for (const std::string& note : sample->notes) body += hint_html(note);
  body += facts;
  if (json.empty() ||
      std::min(sample->input.shape()[1], sample->input.shape()[2]) >= kSmallestPictureSide) {
    const Layout layout = sample->axes ? Layout::nhwc : study.layer().layout;
    body += maps_section(maps_html("Input", sample->input, layout, kMostMapsOfALayer, true) +
                         maps_html("Output", sample->output, layout, kMostMapsOfALayer, true));
  }
  return document(study.call.text(), body);
}

std::string page_of(const NetworkStudy& study) {
  const NetworkStudy shown = study_first_image(study);
  return document(
      fmt::format("{} on {}", counted(study.rows.size(), "layer"), to_string(study.input.shape)),
      table_html(study) + facts_html(facts_of(study)) +
          (is_traceable(shown)
               ? network_maps_html(shown)
               : hint_html("The network is too large to run for its feature maps.")));
}

}  // namespace transom::explaining
