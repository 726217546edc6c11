#include "explain/grad_cam.hpp"
#include "explain/page/html.hpp"
#include "explain/page/layers.hpp"
#include "explain/page/maps.hpp"
#include "explain/page/page.hpp"
#include "geometry/samples.hpp"
#include "page_assets.hpp"
#include "transom/error.hpp"

namespace transom::explaining {
namespace {

// Twice as many as the largest networks in use have. Beyond it, a browser grows slow.
constexpr size_t kMostDrawnLayers = 2000;
// Five maps at the finest that a page draws.
constexpr int64_t kEvidenceBytes = 5 * 128 * 128;

// The frames that network.js fills.
constexpr std::string_view kSizes = R"(<section id="sizes" hidden><h2>From size to size</h2>
<p class="hint">The feature maps of each size, to scale. A thicker stack has more channels.</p>
<div id="stages"></div></section>
)";
constexpr std::string_view kBrowser = R"(<section><h2>The layers</h2>
<p class="hint">Data flows downwards, and the lines at the sides skip layers. A dashed frame holds a block that repeats, perhaps in other sizes. The bar under a box is its time. Choose a layer to look inside it.
<label><input type="checkbox" id="unfold"> Unfold the repeats</label></p>
<div id="browser"><nav id="graph" aria-label="Layers"></nav><div id="layer"></div></div></section>
)";

std::string table_html(const NetworkStudy& study) {
  std::string html = R"(<div class="scroll" tabindex="0"><table id="layers">)";
  const char* tag = "th";
  for (const std::vector<std::string>& row : table_of(study)) {
    html += "<tr>";
    for (const std::string& cell : row) html += fmt::format("<{0}>{1}</{0}>", tag, escaped(cell));
    html += "</tr>\n";
    tag = "td";
  }
  return "<details><summary>All layers as a table</summary>" + html + "</table></div></details>\n";
}

/// A graph may have other rows for one image than for a batch, as a reshaping can fall away.
NetworkStudy study_first_image(const NetworkStudy& study) {
  const std::optional<Shape>& declared = study.network.inputs()[0].shape;
  const Shape& shape = study.input.shape;
  if (shape.rank() != study.spatial_axes() + 2 || shape[0] <= 1 ||
      (declared && (*declared)[0] > 1) || !study.further_inputs.empty())
    return study;
  return study_network(study.network, first_image(study.input), {.card = study.card});
}

std::string classes_html(const std::vector<LikelyClass>& classes) {
  std::string html = R"(<div id="answer"><h2>Prediction</h2><ol id="classes">)";
  for (const LikelyClass& likely : classes) {
    html += fmt::format(
        R"(<li><button type="button" style="--share: {0:.1f}%" disabled><span>{1}</span> <span>{0:.1f}%</span></button></li>)",
        100 * likely.probability, escaped(likely.name));
  }
  return html + "</ol></div>";
}

/// How much of the picture, in percent, lies before and after the places of a map's cells. Without
/// padding, a map stands for the middle of the picture alone. Padding shows in shorter spans at the
/// edges, and such a map is taken to cover it all.
std::array<double, 2> margins(const Reach& reach, int64_t pixels) {
  const Span first = reach.spans.front();
  const Span last = reach.spans.back();
  const auto is_like_first = [&](Span span) {
    return !span.empty() && span.last - span.first == first.last - first.first;
  };
  if (first.first >= last.first || first.empty() ||
      !std::all_of(reach.spans.begin(), reach.spans.end(), is_like_first))
    return {};
  const double step = static_cast<double>(last.first - first.first) / (reach.spans.size() - 1);
  const double overlap = (first.last - first.first + 1 - step) / 2;
  return {100 * (first.first + overlap) / pixels,
          100 * (pixels - 1 - last.last + overlap) / pixels};
}

/// The top of the page: what goes in, and what comes out.
class Outcome {
 public:
  Outcome(const NetworkStudy& study, const Trace& trace) : study_(study), trace_(trace) {
    const bool is_given = study.input.values.defined();
    if (const Tensor picture = picture_of(trace, study.card); picture.defined()) {
      figures_ = picture_html(
          picture, "photo",
          fmt::format("{}, {}x{}", is_given ? "What the network sees" : "A made-up input",
                      picture.shape()[1], picture.shape()[2]));
    } else if (trace.fields[trace.graph.inputs[0]].is_spatial()) {
      // A signal or a volume is no photo. network.js draws it from its maps.
      figures_ = R"(<div id="ends"></div>)";
    }
    if (!is_given)
      hints_ += hint_html("The input is made up. Give your own as INPUT to see it go through.");
    if (study.network.inputs().size() > study.further_inputs.size() + 1)
      hints_ += hint_html("The further inputs are zeros; --input gives your own.");
    if (!study.is_trained()) {
      hints_ += hint_html(
          "The weights are seeded, so the network predicts nothing yet; --weights gives your own.");
    }
    if (!study.is_classifier()) {
      add_output();
    } else if (is_given && study.is_trained()) {
      add_prediction();
    }
  }

  std::string html() const {
    return fmt::format("<section id=\"outcome\"><div class=\"cards\">{}</div>{}</section>\n",
                       figures_, hints_);
  }
  const std::string& evidence_json() const { return evidence_; }

 private:
  void add_output() {
    const graph::ValueId output = trace_.graph.outputs[0];
    if (!trace_.fields[output].is_spatial() || study_.spatial_axes() != 2) return;
    const Tensor maps = trace_.maps(output);
    const Shape& shape = maps.shape();
    const bool is_picture = shape[0] == 1 || shape[0] == 3;
    figures_ += picture_html(
        is_picture ? maps : largest_channels(maps), "result",
        fmt::format(
            "Its {}output, {}x{}{}", trace_.graph.outputs.size() > 1 ? "first " : "", shape[1],
            shape[2],
            is_picture ? "" : fmt::format(": a colour for the largest of {} channels", shape[0])));
  }

  void add_prediction() {
    const auto classes = likely_classes(study_, trace_.values[trace_.graph.outputs[0]]);
    if (classes.empty()) {
      hints_ +=
          hint_html("There is no prediction, as the result has NaN. Maps show it in magenta.");
      return;
    }
    figures_ += classes_html(classes);
    if (study_.card.class_names.empty())
      hints_ += hint_html("The model has no class names; --labels gives them.");
    try {
      add_evidence(grad_cam(trace_, classes));
    } catch (const Error& error) {
      hints_ += hint_html(fmt::format("There is no map of what decided, as {}.", error.what()));
    }
  }

  void add_evidence(const GradCam& cam) {
    const ReceptiveField& picture = trace_.fields[trace_.graph.inputs[0]];
    const ReceptiveField& field = trace_.fields[cam.features];
    const bool is_image = study_.spatial_axes() == 2;
    std::string sides;
    if (is_image) {
      const auto [top, bottom] = margins(field.along[0], std::ssize(picture.along[0].spans));
      const auto [left, right] = margins(field.along[1], std::ssize(picture.along[1].spans));
      sides = json_list(std::array{top, right, bottom, left});
    }
    evidence_ = json_object({{"maps", maps_json(cam.maps, kEvidenceBytes)}, {"margins", sides}});
    const Shape& shape = cam.maps.shape();
    const graph::Origin& layer = (*trace_.graph.origins)[trace_.graph.values[cam.features].origin];
    hints_ += hint_html(fmt::format(
        "The {} spoke most for the chosen class. This is Grad-CAM: the {}{} feature maps of the "
        "layer {}, "
        "each weighted by how much it raises the score.",
        is_image ? "bright parts of the second picture" : "darkest parts of the last picture",
        to_string(Shape(std::span(shape.begin() + 1, shape.end()))),
        shape.rank() == 2 ? "-cell" : "", layer.name));
  }

  const NetworkStudy& study_;
  const Trace& trace_;
  std::string figures_;
  std::string hints_;
  std::string evidence_;
};

}  // namespace

std::string page_of(const NetworkStudy& study) {
  const std::string size =
      fmt::format("{} on {}", counted(study.rows.size(), "layer"), to_string(study.input.shape));
  Document page{.title = study.title.empty() ? size : study.title, .style = kNetworkStyle};
  page.body =
      fmt::format("<p id=\"summary\">{}{}, {}</p>\n", study.title.empty() ? "" : size + ", ",
                  counted(study.total().parameters(), "parameter"),
                  counted(study.total().multiply_adds, "multiply-add"));
  if (study.rows.size() > kMostDrawnLayers) {
    page.body +=
        hint_html(fmt::format("A graph of more than {} layers is not drawn.", kMostDrawnLayers));
  } else if (NetworkStudy shown = study_first_image(study); shown.is_runnable()) {
    const ContextScope scope(study.network.options().context);
    const Trace run = trace(shown);
    // A small network's shortest run is steady much sooner than a large one's.
    constexpr Count kWorkASecond = 2e9;
    if (!shown.timed)
      add_times(shown, run.inputs, std::min<double>(shown.total().work() / kWorkASecond, 0.5));
    const Outcome outcome(shown, run);
    if (study.input.shape.rank() == study.spatial_axes() + 2 && study.input.shape[0] > 1)
      page.body += hint_html(
          fmt::format("What follows is of the first {}.", sample_name(study.spatial_axes())));
    page.body += outcome.html().append(kSizes).append(kBrowser);
    page.json =
        json_object({{"layers", layers_json(shown, &run)}, {"evidence", outcome.evidence_json()}});
  } else {
    page.body += hint_html("The values are too many, or too few, to show.").append(kBrowser);
    page.json = json_object({{"layers", layers_json(shown, nullptr)}});
  }
  if (!page.json.empty()) page.script = kNetworkScript;
  std::vector<Fact> facts = facts_of(study);
  // It heads the page.
  std::erase_if(facts, [](const Fact& fact) { return fact.label == "prediction"; });
  page.body += facts_html(facts) + table_html(study);
  return page.html();
}

}  // namespace transom::explaining
