// The panel of the chosen layer: what it does, its filters, its maps, and what one cell sees.

// By the `kind_of` of layers.cpp. The family gives a box its colour.
const KINDS = Object.fromEntries(
  [
    ["input", "plain", "What the network is given. A picture has a channel for each colour."],
    ["convolution", "learned", "Slides each filter over all input channels. A map is strong where the input looks like its filter."],
    ["pointwise", "learned", "Mixes the channels at each position. It does not look at the neighbours."],
    ["depthwise", "learned", "Slides a filter over each channel alone. It does not mix the channels."],
    ["transposed", "learned", "Stamps each filter onto the output, scaled by each input value. With a stride, the maps grow."],
    ["dense", "learned", "Each output is a weighted sum of all the features, with weights of its own."],
    ["maximum", "pooling", "Keeps the largest value of each window: that a feature is there, but not exactly where."],
    ["average", "pooling", "Takes the mean of each window, in each channel alone."],
    ["reduce", "pooling", "Sums up whole axes in one number, such as the mean of each map."],
    ["resize", "pooling", "Changes the size of the maps by repeating or blending their cells."],
    ["sum", "joining", "Adds its inputs cell by cell. A skip connection lets the layers in between learn only a correction."],
    ["combine", "joining", "Combines its inputs cell by cell. In a product, one of them is a gate for the other."],
    ["concat", "joining", "Stacks its inputs, usually their channels, and changes no value."],
    ["relu", "plain", "Makes every negative value 0. Without such a bend, many layers could do no more than one."],
    ["activation", "plain", "Applies one function to each value alone."],
    ["norm", "plain", "Shifts and scales the values, so that the next layer gets them in a steady range."],
    ["scale", "plain", "Combines each value with a fixed or learned number."],
    ["softmax", "plain", "Turns scores into shares that add up to 1, or into their logarithms."],
    ["dropout", "plain", "In training, it makes random values 0. Here it changes nothing."],
    ["padding", "plain", "Adds a border around each map."],
    ["slice", "plain", "Takes a part of its input."],
    ["reshape", "plain", "Arranges the same values in another shape."],
    ["other", "plain", ""],
  ].map(([kind, family, meaning]) => [kind, { family, meaning }]),
);

// The side of a tile in pixels: of the network's largest maps when they are to scale, and enlarged.
const LARGEST_TILE = 144;
const ENLARGED_TILE = 72;

const spanOf = (ends, cell) => ends.slice(2 * cell, 2 * cell + 2);

// Of the cells that see a pixel, the one that lies in the same place of its map.
function cellAt(ends, pixel, pixels) {
  const cells = range(ends.length / 2);
  const seeing = cells.filter((cell) => ends[2 * cell] <= pixel && pixel <= ends[2 * cell + 1]);
  const distance = (cell) => Math.abs((cell + 0.5) / cells.length - (pixel + 0.5) / pixels);
  return (seeing.length ? seeing : cells).reduce((best, cell) => (distance(cell) < distance(best) ? cell : best));
}

// The pixel in the cell's place of the picture, or the nearest that the cell sees.
function pixelAt(ends, cell, pixels) {
  const [first, last] = spanOf(ends, cell);
  const pixel = Math.floor(((cell + 0.5) / (ends.length / 2)) * pixels);
  return last < first ? pixel : clamp(pixel, first, last);
}

// Covers the rows and columns from the first to the last of each pair, among `size`.
function place(element, [top, bottom], [left, right], [height, width]) {
  const percent = (part, whole) => `${(100 * part) / whole}%`;
  element.hidden = bottom < top || right < left;
  element.style.inset = [
    percent(top, height),
    percent(width - 1 - right, width),
    percent(height - 1 - bottom, height),
    percent(left, width),
  ].join(" ");
}

// Tells `choose` of the row and column, among `size`, at a click, a tap or a drag.
function listenForPoints(frame, size, choose) {
  const point = ({ clientX, clientY }) => {
    const box = frame.getBoundingClientRect();
    const shares = [(clientY - box.top) / box.height, (clientX - box.left) / box.width];
    choose(shares.map((share, axis) => clamp(Math.floor(share * size[axis]), 0, size[axis] - 1)));
  };
  frame.addEventListener("pointerdown", point);
  frame.addEventListener("pointermove", (event) => event.buttons === 1 && point(event));
}

// The kernels of one filter side by side, or for a colour picture laid over each other. A signal's
// and a volume's have a line each, on which the planes stand side by side.
function paintFilter(canvas, { kernels, taps, shown: lines }, index, inColour) {
  const planes = taps.length === 3 ? taps[0] : 1;
  const shown = lines * planes;
  const first = index * shown;
  const largest = Math.max(...kernels.scales.slice(first, first + shown)) || 1;
  const share = (kernel, row, column) => kernels.value(first + kernel, row, column) / largest;
  if (inColour) {
    const colourAt = (row, column) => range(3).map((colour) => 128 + 127 * share(colour, row, column));
    return paint(canvas, kernels.rows, kernels.columns, colourAt);
  }
  const ZOOM = 4;
  const across = taps.length === 2 ? Math.ceil(Math.sqrt(shown)) : planes;
  const [height, width] = [kernels.rows * ZOOM + 1, kernels.columns * ZOOM + 1];
  return paint(canvas, Math.ceil(shown / across) * height - 1, across * width - 1, (y, x) => {
    const kernel = Math.floor(y / height) * across + Math.floor(x / width);
    if (y % height === height - 1 || x % width === width - 1 || kernel >= shown) return null;
    return signedColour(share(kernel, Math.floor((y % height) / ZOOM), Math.floor((x % width) / ZOOM)));
  });
}

class LayerPanel {
  constructor(layers, onChoose) {
    Object.assign(this, { layers, onChoose, root: byId("layer"), photo: byId("photo")?.querySelector("img") });
    this.totalMs = layers.reduce((sum, { ms }) => sum + (ms ?? 0), 0);
    const sides = layers.slice(1).flatMap(({ isSpatial, maps }) => (isSpatial ? [maps.height, maps.width] : []));
    const largest = Math.max(1, ...sides);
    this.pixelsOfACell = clamp(4 * largest, ENLARGED_TILE, LARGEST_TILE) / largest;
    this.isEnlarged = false;
    this.input = layers[0].isSpatial && layers[0].maps;
    // How deep in a volume the plane on show lies, from 0 to 1.
    this.depth = 0.5;
    if (this.input) {
      this.size = [layers[0].maps.height, layers[0].maps.width];
      this.pixel = this.size.map((side) => Math.floor(side / 2));
    }
  }

  show(layer) {
    const focused = this.root.contains(document.activeElement) && document.activeElement.id;
    const channel = this.layer?.unit === layer.unit ? this.layer.maps?.channels[this.index] : -1;
    this.index = Math.max(layer.maps?.channels.indexOf(channel) ?? 0, 0);
    this.layer = layer;
    this.updates = [];
    this.root.replaceChildren();
    this.addHeading();
    this.addFigures();
    if (layer.maps?.isVolume) this.addPlanes();
    if (layer.maps && this.input) this.addField();
    if (layer.filters) this.addFilters();
    if (layer.maps) this.addMaps();
    if (layer.matrix) this.addMatrix();
    this.update();
    if (focused) byId(focused)?.focus({ preventScroll: true });
  }

  update() {
    for (const update of this.updates) update();
  }

  addHeading() {
    const { layer, layers } = this;
    const heading = add(this.root, "header");
    add(heading, "h3", layer.summary);
    for (const [text, step] of [["Previous", -1], ["Next", 1]]) {
      const other = layers[layer.index + step];
      const button = addButton(heading, text, "", () => other && this.onChoose(other));
      button.id = text.toLowerCase();
      button.ariaDisabled = !other;
    }
    add(this.root, "p", layer.text ? `${layer.name}: ${layer.text}` : layer.name, "hint written");
    add(this.root, "p", KINDS[layer.kind].meaning);
  }

  describeTime() {
    const { layer } = this;
    const { runsIn } = layer;
    if (!runsIn) return "none of its own";
    const time = `${rounded(runsIn.ms)} ms, ${rounded((100 * runsIn.ms) / (this.totalMs || 1))}% of the run`;
    const others = this.layers.filter((other) => other.runsIn === runsIn && other !== layer);
    const shared = others.length ? `, shared with ${others.map(({ summary }) => summary).join(", ")}` : "";
    return `${time}${shared} (${runsIn.kernel})`;
  }

  addFigures() {
    const { layer } = this;
    const list = add(this.root, "dl");
    const inputs = layer.from.map((source) => this.layers[source].shape);
    const reads = inputs.length > 3 ? counted(inputs.length, "input") : inputs.join(" and ");
    const cost = [
      layer.parameters !== "0" && `${layer.parameters} parameters`,
      layer.multiplyAdds !== "0" && `${layer.multiplyAdds} multiply-adds`,
    ];
    const figures = {
      shape: reads ? `${reads} → ${layer.shape}` : layer.shape,
      cost: layer.parameters && cost.filter(Boolean).join(", "),
      time: layer.kind !== "input" && this.totalMs > 0 && this.describeTime(),
    };
    for (const [name, text] of Object.entries(figures)) {
      if (!text) continue;
      add(list, "dt", name);
      add(list, "dd", text, name);
    }
  }

  addFrame(parent, id, caption) {
    const figure = add(parent, "figure");
    const frame = Object.assign(add(figure, "div", "", "frame"), { id });
    return [frame, add(figure, "figcaption", caption)];
  }

  // The planes of the chosen channel. The one that is chosen here is shown in all the other pictures.
  addPlanes() {
    const { maps } = this.layer;
    add(this.root, "h4", "Choose a plane");
    const tiles = Object.assign(add(this.root, "div", "", "tiles"), { id: "planes" });
    const buttons = maps.planes.map((number) => {
      const button = addButton(tiles, "", "", () => {
        this.depth = (number + 0.5) / maps.depth;
        this.update();
      });
      setSize(add(button, "canvas"), maps, ENLARGED_TILE - 8);
      add(button, "span", `plane ${number}`);
      return button;
    });
    this.updates.push(() => {
      maps.plane = maps.planeNear(this.depth * maps.depth - 0.5);
      buttons.forEach((button, plane) => {
        paintMap(button.firstChild, maps, this.index, plane);
        button.ariaPressed = plane === maps.plane;
      });
    });
  }

  // A copy of the photo, or else the input's first channel, in the plane nearest to `planes()`.
  addInput(frame, caption, planes) {
    if (this.photo) return frame.append(this.photo.cloneNode());
    const { input } = this;
    const canvas = add(frame, "canvas");
    if (input.isVolume) frame.style.aspectRatio = input.width / input.height;
    this.updates.push(() => {
      const plane = input.planeNear(clamp(this.depth * input.depth - 0.5, ...planes()));
      paintMap(canvas, input, 0, plane);
      if (input.isVolume) caption.textContent = `Its receptive field on plane ${input.planes[plane]} of the input`;
    });
  }

  // `spans` are the first and last plane, row and column.
  describeField(spans) {
    const { sizes } = this.input;
    const own = spans.slice(-sizes.length);
    const extents = own.map(([first, last]) => last - first + 1);
    if (extents.some((extent) => extent <= 0)) return this.photo ? "no pixel" : "no input";
    if (extents.join() === sizes.join()) return `the whole ${this.photo ? "picture" : SAMPLES[sizes.length - 1]}`;
    const names = ["planes", "rows", "columns"].slice(-sizes.length);
    const ranges = own.map((span, axis) => `${names[axis]} ${span.join(" to ")}`);
    const list = [ranges.slice(0, -1).join(", "), ranges.at(-1)].filter(Boolean).join(" and ");
    return `${extents.join("x")} ${["cells", "pixels", "voxels"][sizes.length - 1]}: ${list}`;
  }

  // The photo with the receptive field of one cell, beside the map that the cell belongs to.
  addField() {
    const { layer, size } = this;
    const { maps } = layer;
    const [depths, ...ends] = [[0, 0], [0, 0], ...layer.spans].slice(-3);
    const planes = () => spanOf(depths, layer.isSpatial ? maps.plane : 0);
    add(this.root, "h4", "What one cell sees");
    const pair = add(this.root, "div", "", `pair ${SAMPLES[layer.spans.length - 1]}`);
    const [photo, photoCaption] = this.addFrame(pair, "field", "Its receptive field on the input");
    this.addInput(photo, photoCaption, planes);
    const field = add(photo, "div", "", "field");
    const readout = Object.assign(add(this.root, "p", "", "hint"), { id: "seen", role: "status" });
    let cell = ends.map((along, axis) => cellAt(along, this.pixel[axis], size[axis]));
    this.updates.push(() => {
      const spans = ends.map((along, axis) => spanOf(along, cell[axis]));
      place(field, ...spans, size);
      const numbers = [maps.planes[maps.plane], ...cell.map((index, axis) => index * maps.steps[axis])];
      const subject = layer.isSpatial ? `Cell ${numbers.slice(-layer.spans.length)}` : "This layer";
      const seen = this.describeField([planes(), ...spans]);
      const advice = layer.isSpatial ? " Tap or drag on either picture, or use the arrow keys." : "";
      readout.textContent = `${subject} can see ${seen}.${advice}`;
    });
    if (!layer.isSpatial) return;

    const [frame, caption] = this.addFrame(pair, "map", "");
    const canvas = add(frame, "canvas");
    const cells = [maps.rows, maps.columns];
    const marks = [add(photo, "div", "", "mark"), add(frame, "div", "", "mark")];
    if (!maps.isSignal) frame.style.aspectRatio = maps.width / maps.height;
    this.updates.push(() => {
      paintMap(canvas, maps, this.index);
      place(marks[0], ...this.pixel.map((at) => [at, at]), size);
      place(marks[1], ...cell.map((at) => [at, at]), cells);
      const value = rounded(maps.value(this.index, ...cell));
      caption.textContent = `Channel ${maps.channels[this.index]}, about ${value} at the mark`;
    });
    const chooseCell = (chosen) => {
      cell = chosen;
      this.pixel = ends.map((along, axis) => pixelAt(along, cell[axis], size[axis]));
      this.update();
    };
    listenForPoints(frame, cells, chooseCell);
    listenForPoints(photo, size, (pixel) => {
      this.pixel = pixel;
      cell = ends.map((along, axis) => cellAt(along, pixel[axis], size[axis]));
      this.update();
    });
    Object.assign(pair, { tabIndex: 0, role: "group", ariaLabel: "The arrow keys move the cell" });
    pair.addEventListener("keydown", (event) => {
      const arrow = ARROWS[event.key];
      if (!arrow) return;
      event.preventDefault();
      chooseCell(cell.map((index, axis) => clamp(index + arrow[axis], 0, cells[axis] - 1)));
    });
  }

  // A button for each channel, of which Tab visits the chosen one. At first, only as many are on
  // show as fill a few lines.
  addTiles(className, lines, draw) {
    const tiles = add(this.root, "div", "", `tiles ${className}`);
    const buttons = this.layer.maps.channels.map((channel, index) => {
      const button = addButton(tiles, "", "", () => {
        this.index = index;
        this.update();
      });
      draw(add(button, "canvas"), index);
      add(button, "span", channel);
      button.ariaLabel = `channel ${channel}`;
      return button;
    });
    const first = lines * Math.max(buttons.filter(({ offsetTop }) => offsetTop === buttons[0].offsetTop).length, 2);
    let showsAll = buttons.length <= first;
    const more = addButton(this.root, `Show ${buttons.length - first} more`, "more", () => {
      showsAll = true;
      this.update();
      buttons[first].focus();
    });
    tiles.addEventListener("keydown", (event) => {
      const arrow = ARROWS[event.key];
      if (!arrow) return;
      event.preventDefault();
      const next = buttons[this.index + arrow[0] + arrow[1]];
      next?.click();
      next?.focus();
    });
    this.updates.push(() => {
      showsAll ||= this.index >= first;
      more.hidden = showsAll;
      buttons.forEach((button, index) => {
        button.hidden = !showsAll && index >= first;
        button.ariaPressed = index === this.index;
        button.tabIndex = index === this.index ? 0 : -1;
      });
    });
  }

  addMaps() {
    const { maps, isSpatial } = this.layer;
    const heading = add(this.root, "h4", maps.isRow ? "Values" : "Feature maps");
    if (maps.isRow) return addBars(this.root, maps);
    if (maps.isSignal) {
      this.addTiles("maps signal", 4, (canvas, index) => paintMap(canvas, maps, index));
      return add(this.root, "p", describeChoice(maps), "hint");
    }
    const toScale = this.pixelsOfACell * Math.max(maps.height, maps.width);
    if (isSpatial && toScale < ENLARGED_TILE) {
      const label = add(heading, "label");
      const box = Object.assign(add(label, "input"), { type: "checkbox", id: "enlarge", checked: this.isEnlarged });
      label.append(" enlarge");
      box.addEventListener("change", () => {
        this.isEnlarged = box.checked;
        this.show(this.layer);
      });
    }
    const least = this.isEnlarged ? ENLARGED_TILE : 0;
    const side = isSpatial ? clamp(toScale, least, 2 * LARGEST_TILE) : (maps.count > 1 ? 1 : 4) * LARGEST_TILE;
    this.addTiles("maps", 3, (canvas, index) => {
      setSize(paintMap(canvas, maps, index), maps, side);
      if (maps.isVolume) this.updates.push(() => paintMap(canvas, maps, index));
    });
    const scale = isSpatial && side === toScale ? " Their size is to scale with the other layers'." : "";
    add(this.root, "p", describeChoice(maps) + scale, "hint");
    addColourKey(this.root);
  }

  addFilters() {
    const { filters, from } = this.layer;
    const { taps, inputs, shown } = filters;
    const source = this.layers[from[0]];
    const inColour = taps.length === 2 && inputs === 3 && source !== undefined && source.maps.count === 3 && source.unit.index <= 1;
    add(this.root, "h4", "Filters");
    this.addTiles(`filters ${SAMPLES[taps.length - 1]}`, 2, (canvas, index) => paintFilter(canvas, filters, index, inColour));
    const size = taps.length === 1 ? `${taps}-tap` : taps.join("x");
    const order = ["Each kernel is a row. ", "", "Each kernel has a line, with its planes side by side. "][taps.length - 1];
    const parts = inColour
      ? `Its three ${size} kernels are shown as red, green and blue.`
      : inputs === 1
        ? `It is one ${size} kernel.`
        : `It has a ${size} kernel for each of ${inputs} input channels${shown < inputs ? `; these are the first ${shown}` : ""}.`;
    add(this.root, "p", `One filter makes each map. ${parts} ${order}`.trim(), "hint");
  }

  addMatrix() {
    const { size, corner } = this.layer.matrix;
    add(this.root, "h4", "Weights");
    paintMap(add(this.root, "canvas", "", "matrix"), corner, 0).style.width = `${corner.width * 8}px`;
    const part = corner.height < size[0] || corner.width < size[1] ? " This is the top left corner." : "";
    add(this.root, "p", `A row for each of ${size[0]} outputs, and a column for each of ${size[1]} inputs.${part}`, "hint");
  }
}
