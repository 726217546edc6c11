// The page of a network: links the prediction, the strip of sizes, the graph and the layer's panel.

// From dark to bright, with the photo showing through.
const HEAT = [[5, 5, 40, 205], [60, 20, 120, 160], [225, 70, 40, 120], [255, 245, 70, 150]];
// Layers of these kinds that have no kernel take no time. Others are computed by an earlier one's.
const VIEWS = new Set(["input", "reshape", "slice", "concat", "dropout", "padding"]);

function readLayers() {
  const layers = data.layers.map((layer, index) => ({ ...layer, index, readers: [] }));
  for (const layer of layers) {
    for (const source of layer.from) layers[source].readers.push(layer.index);
    if (layer.kind === "depthwise" && !/depthwise/i.test(layer.summary)) layer.summary += " depthwise";
    layer.maps &&= new Maps(layer.maps);
    if (layer.filters) layer.filters.kernels = new Maps(layer.filters.kernels);
    if (layer.matrix) layer.matrix.corner = new Maps(layer.matrix.corner);
    // The layer under whose name this one's time is counted.
    layer.runsIn = layer.kernel ? layer : VIEWS.has(layer.kind) ? null : layers[layer.from.at(-1)]?.runsIn;
  }
  return layers;
}

// For signals and volumes: the first channels of the input, and of an output that is one too.
function addEnds(layers) {
  const outputs = layers.filter(({ isOutput }) => isOutput);
  const output = outputs.find(({ isSpatial }) => isSpatial) ?? {};
  const title = outputs.length > 1 ? `Output of ${output.name}` : "Output";
  for (const [name, { isSpatial, maps }] of [["Input", layers[0]], [title, output]]) {
    if (!isSpatial) continue;
    maps.channels.slice(0, maps.isSignal ? 3 : 1).forEach((channel, index) => {
      const which = maps.count > 1 ? `, channel ${channel} of ${maps.count}` : "";
      addSeries(byId("ends"), maps, index, `${name}${which}: ${maps.sizes.join("x")} cells`);
    });
  }
}

// Both return the function that shows one class's evidence under a caption.
function addEvidenceOnPhoto(maps, margins) {
  const figure = byId("photo").cloneNode(true);
  figure.id = "evidence";
  byId("photo").after(figure);
  const cover = add(figure.querySelector(".frame"), "div", "", "cover");
  cover.style.inset = margins.map((margin) => `${margin}%`).join(" ");
  cover.style.boxShadow = `0 0 0 100vmax rgb(${HEAT[0].slice(0, 3).join(" ")} / ${HEAT[0][3] / 255})`;
  const canvas = add(cover, "canvas");
  return (index, caption) => {
    paint(canvas, maps.rows, maps.columns, (row, column) => blend(HEAT, maps.share(index, row, column) || 0));
    figure.querySelector("figcaption").textContent = figure.querySelector("img").alt = caption;
  };
}

const addEvidenceAsSeries = (maps) => (index, caption) => {
  byId("evidence")?.remove();
  addSeries(byId("ends"), maps, index, caption).id = "evidence";
};

function addEvidence(evidence) {
  const maps = new Maps(evidence.maps);
  const draw = byId("photo") ? addEvidenceOnPhoto(maps, evidence.margins) : addEvidenceAsSeries(maps);
  const buttons = [...byId("classes").querySelectorAll("button")];
  const show = (index) => {
    const name = buttons[index].firstElementChild.textContent;
    draw(index, `${maps.scales[index] > 0 ? "What" : "No part"} spoke for “${name}”`);
    buttons.forEach((button, other) => (button.ariaPressed = other === index));
  };
  buttons.forEach((button, index) => {
    button.disabled = false;
    button.addEventListener("click", () => show(index));
  });
  show(0);
}

// The last layer before each change of size.
function findStages(layers) {
  const MOST_STAGES = 12;
  const stages = [];
  for (const layer of layers.filter(({ isSpatial }) => isSpatial)) {
    const last = stages.at(-1);
    const isSameSize = last?.maps.sizes.join() === layer.maps.sizes.join();
    if (isSameSize && last.kind === "input" && last.maps.count === layer.maps.count) continue;
    if (isSameSize && last.kind !== "input") stages.pop();
    stages.push(layer);
  }
  if (stages.length <= MOST_STAGES) return stages;
  // Branches of different sizes take turns, as in a detector. Each size is then shown once.
  const isFirst = (layer) => layer === stages.find(({ maps }) => maps.sizes[0] === layer.maps.sizes[0]);
  return stages.filter(isFirst).slice(0, MOST_STAGES);
}

function addStages(layers, choose) {
  const stages = findStages(layers);
  if (stages.length < 2) return;
  byId("sizes").hidden = false;
  const sideOf = ({ maps }) => Math.max(maps.height, maps.width);
  const sides = stages.map(sideOf);
  // No stage is taller than 170 pixels, and all fit one line of a desktop's screen.
  const room = 1100 - 72 * stages.length;
  const scale = Math.min(170 / Math.max(...sides), room / sides.reduce((sum, side) => sum + side));
  for (const layer of stages) {
    const { maps } = layer;
    const button = addButton(byId("stages"), "", "", () => {
      choose(layer);
      byId("browser").scrollIntoView();
    });
    const isPhoto = layer.index === 0 && byId("photo");
    const stack = add(button, "span", "", "stack");
    const sheets = isPhoto ? 1 : Math.min(maps.channels.length, Math.ceil(Math.log2(maps.count + 1)));
    stack.style.setProperty("--sheets", sheets);
    for (const index of range(sheets).reverse()) {
      const sheet = isPhoto
        ? stack.appendChild(byId("photo").querySelector("img").cloneNode())
        : paintMap(add(stack, "canvas"), maps, index);
      setSize(sheet, maps, Math.max(scale * sideOf(layer), 4));
      sheet.style.setProperty("--depth", index);
    }
    add(button, "strong", maps.sizes.join("x"));
    add(button, "span", counted(maps.count, "channel"));
  }
}

const layers = readLayers();
const graph = new Graph(layers, choose);
const panel = new LayerPanel(layers, choose);

function choose(layer) {
  graph.choose(layer);
  panel.show(layer);
}

if (byId("ends")) addEnds(layers);
if (data.evidence) addEvidence(data.evidence);
addStages(layers, choose);
choose(layers.find(({ filters }) => filters) ?? layers[1] ?? layers[0]);
