// The page of one call. The windows and every number come from the library: `axes[1].windows[i]`
// lists the [input cell, kernel tap] pairs that row i of the output reads. A point is a plane, a row and
// a column: an image has one plane, and a signal one row.

// From the weakest to the strongest: a cell has the strongest kind of its plane's, row's and column's.
const KINDS = { input: "", unread: "never read", padding: "padding", overhang: "beyond the edge" };
const STEP_MS = 600;

const factor = (text) => (text.startsWith("-") ? `(${text})` : text);
const isInside = (axis, cell) => ["input", "unread"].includes(axis.kinds[cell]);
const inputLabel = (axis) => (cell) => (isInside(axis, cell) ? cell + axis.first : "");
const isKept = (axis, cell) => cell + axis.firstOutput >= 0 && cell + axis.firstOutput < axis.outputs;
const outputLabel = (axis) => (cell) => (isKept(axis, cell) ? cell + axis.firstOutput : "");

const cellOf = (grid, [plane, row, column]) => grid?.[plane]?.[row]?.[column];
const forCells = (grid, visit) =>
  grid.forEach((rows, plane) =>
    rows.forEach((line, row) => line.forEach((cell, column) => visit(cell, [plane, row, column]))),
  );

// From a list of pairs for each axis, every pair of points, in row-major order.
const combine = ([planes, rows, columns]) =>
  planes.flatMap((plane) =>
    rows.flatMap((row) => columns.map((column) => [0, 1].map((side) => [plane[side], row[side], column[side]]))),
  );

// A table for each plane. Returns the cells, and `labels` numbers them along each axis.
function addGrid(parent, title, className, values, labels = [String, String, String]) {
  const { spatialAxes } = data.grids;
  const panel = add(parent, "div", "", `panel ${className}`);
  add(panel, "h2", title);
  const planes = add(panel, "div", "", "planes scroll");
  return values.map((rows, plane) => {
    const table = add(planes, "table");
    const number = labels[0](plane);
    const name = spatialAxes < 3 ? "" : number === "" ? "outside" : `plane ${number}`;
    if (name) add(table, "caption", name);
    table.ariaLabel = name ? `${title}, ${name}` : title;
    const heading = add(table, "tr");
    if (spatialAxes > 1) add(heading, "th");
    rows[0].forEach((_, column) => add(heading, "th", labels[2](column)));
    return rows.map((line, row) => {
      const tableRow = add(table, "tr");
      if (spatialAxes > 1) add(tableRow, "th", labels[1](row));
      return line.map((value) => add(tableRow, "td", value));
    });
  });
}

// The [output, tap] pairs that read a cell, or a copy of it in the padding.
function readers(axis, cell) {
  const holds = (other) =>
    other === cell || (isInside(axis, cell) && axis.sources[other] === axis.sources[cell]);
  return axis.windows.flatMap((taps, output) =>
    taps.filter(([other]) => holds(other)).map(([, tap]) => [output, tap]),
  );
}

// The grids of each input channel and of the output, with their cells linked.
class Explorer {
  constructor(grids) {
    Object.assign(this, grids);
    this.point = this.axes.map((axis, index) => clamp(grids.start[index], 0, axis.windows.length - 1));
    byId("explorer").classList.toggle("volume", this.spatialAxes === 3);
    this.timer = null;
    this.menu = byId("output-channel");
    this.menu.append(...this.channels.map(({ number }) => new Option(`channel ${number}`)));
    this.menu.selectedIndex = grids.startChannel;
    this.menu.parentElement.hidden = this.channels.length === 1;
    this.menu.addEventListener("change", () => this.draw());
    byId("play").addEventListener("click", () => (this.timer === null ? this.play() : this.pause()));
    this.draw();
    this.drawLegend();
  }

  get channel() {
    return this.channels[this.menu.selectedIndex];
  }

  // `first` is the key of each axis's offset.
  nameOf(point, first = "firstOutput") {
    return point.map((at, axis) => at + this.axes[axis][first]).slice(-this.spatialAxes).join();
  }

  holds(test, point) {
    return this.axes.every((axis, index) => test(axis, point[index]));
  }

  // With `everyCell`, Tab visits each cell. Otherwise it visits each plane, and arrows move within.
  listen(grid, show, everyCell = false) {
    forCells(grid, (cell, point) => {
      const [plane, row, column] = point;
      const choose = () => {
        this.pause();
        show(point);
      };
      cell.closest("table").role = "grid";
      cell.tabIndex = everyCell || row + column === 0 ? 0 : -1;
      cell.addEventListener("pointerenter", choose);
      cell.addEventListener("focus", choose);
      cell.addEventListener("keydown", (event) => {
        const arrow = ARROWS[event.key];
        if (!arrow) return;
        event.preventDefault();
        // Beside a plane's last column lies the next plane's first.
        const width = grid[0][0].length;
        const across = plane * width + column + arrow[1];
        cellOf(grid, [Math.floor(across / width), row + arrow[0], across % width])?.focus();
      });
    });
  }

  addOutputs(parent, title, className, values) {
    const grid = addGrid(parent, title, className, values, this.axes.map(outputLabel));
    forCells(grid, (cell, point) => cell.classList.toggle("cropped", !this.holds(isKept, point)));
    this.listen(grid, (point) => this.showOutput(point), className === "output");
    return grid;
  }

  addInputMap({ name, weights, subtotals }, index) {
    const section = add(byId("input-maps"), "div", "", "input-map");
    const line = add(section, "div", "", "panels");
    const isOnlyOne = this.channels.length === 1 && this.mapCount === 1;
    const title = isOnlyOne ? "Input" : `Input ${name}`;
    const map = { input: addGrid(line, title, "input", this.inputs[name], this.axes.map(inputLabel)) };
    forCells(map.input, (cell, point) => {
      const kinds = this.axes.map((axis, along) => axis.kinds[point[along]]);
      cell.classList.add(Object.keys(KINDS).findLast((kind) => kinds.includes(kind)));
    });
    this.listen(map.input, (point) => this.showInput(index, point));
    if (weights) map.weights = addGrid(line, "Weights", "weights", weights);
    if (subtotals) {
      map.subtotals = this.addOutputs(line, "Subtotal", "subtotals", subtotals);
      map.products = add(section, "p", "", "products");
    }
    return map;
  }

  draw() {
    const { inputMaps, values } = this.channel;
    byId("input-maps").replaceChildren();
    byId("outputs").replaceChildren();
    this.maps = inputMaps.map((map, index) => this.addInputMap(map, index));
    if (inputMaps.length < this.mapCount)
      add(byId("input-maps"), "p", `The first ${inputMaps.length} of ${this.mapCount} channels.`, "hint");
    const title = inputMaps[0]?.subtotals ? "Output: the subtotals added up" : "Output";
    this.output = this.addOutputs(byId("outputs"), title, "output", values);
    byId("outputs").querySelector(".planes").id = "output";
    this.showOutput(this.point);
  }

  clearMarks() {
    for (const cell of document.querySelectorAll("td.lit, td.chosen"))
      cell.classList.remove("lit", "chosen", "winner");
    for (const map of this.maps) map.products?.replaceChildren();
  }

  showOutput(point) {
    this.clearMarks();
    this.point = point;
    cellOf(this.output, point).classList.add("chosen");
    const taps = combine(this.axes.map((axis, index) => axis.windows[point[index]]));
    for (const { input, weights, subtotals, products } of this.maps) {
      const terms = taps.map(([position, tap]) => {
        const pair = [cellOf(input, position), cellOf(weights, tap)].filter(Boolean);
        for (const cell of pair) cell.classList.add("lit");
        return pair.map((cell) => factor(cell.textContent)).join("*");
      });
      if (!subtotals) continue;
      cellOf(subtotals, point).classList.add("chosen");
      products.textContent = `${terms.join(" + ") || "no input"} = ${cellOf(subtotals, point).textContent}`;
    }
    const winner = cellOf(this.channel.winners, point);
    if (winner) cellOf(this.maps[winner[0]]?.input, winner[1])?.classList.add("winner");
    byId("readout").textContent = `Output ${this.nameOf(point)}: ${cellOf(this.channel.arithmetic, point)}`;
  }

  showInput(index, point) {
    const { input, weights, subtotals } = this.maps[index];
    this.clearMarks();
    cellOf(input, point).classList.add("chosen");
    const fed = new Set();
    for (const [output, tap] of combine(this.axes.map((axis, along) => readers(axis, point[along])))) {
      for (const grid of [this.output, subtotals]) cellOf(grid, output)?.classList.add("lit");
      cellOf(weights, tap)?.classList.add("lit");
      if (this.holds(isKept, output)) fed.add(this.nameOf(output));
    }
    const subject = this.holds(isInside, point)
      ? `Input ${this.nameOf(point, "first")} feeds`
      : "This cell outside the input lies in the window of";
    const count = fed.size ? counted(fed.size, "output") : "no output";
    const list = fed.size ? `: ${[...fed].join("; ")}` : "";
    byId("readout").textContent = `${subject} ${count}${this.isPart ? " here" : ""}${list}`;
  }

  advance() {
    const point = [...this.point];
    for (const axis of [2, 1, 0]) {
      point[axis] = (point[axis] + 1) % this.axes[axis].windows.length;
      if (point[axis] > 0) break;
    }
    this.showOutput(point);
  }

  pause() {
    clearInterval(this.timer);
    this.timer = null;
    byId("play").textContent = "Play";
    byId("readout").ariaLive = "polite";
  }

  play() {
    this.timer = setInterval(() => this.advance(), STEP_MS);
    byId("play").textContent = "Pause";
    byId("readout").ariaLive = "off";
    this.advance();
  }

  drawLegend() {
    const legend = byId("legend");
    for (const [kind, name] of Object.entries({ ...KINDS, cropped: "cropped", winner: "the largest" })) {
      if (name && document.querySelector(`#explorer td.${kind}`)) add(legend, "span", name, kind);
    }
    if (this.spatialAxes === 3) legend.append("The planes of a volume lie behind each other, and stand side by side here. ");
    if (this.isPart) legend.append(`Only a part of the ${SAMPLES[this.spatialAxes - 1]} is shown; --at chooses another.`);
  }
}

function addMapsOf(title, json) {
  if (!json) return;
  const maps = new Maps(json);
  add(byId("maps"), "h3", title);
  if (maps.isRow) return addBars(byId("maps"), maps);
  const tiles = add(byId("maps"), "div", "", "tiles");
  // The input and the output have one scale, so that pooling is seen to shrink.
  const largest = Math.max(...[data.input, data.output].flatMap((other) => other?.size.slice(1).slice(-2) ?? []));
  maps.channels.forEach((channel, index) => {
    if (maps.sizes.length !== 2) return addSeries(tiles, maps, index, `channel ${channel}`);
    const figure = add(tiles, "figure");
    const side = Math.max((150 * Math.max(maps.height, maps.width)) / largest, 24);
    setSize(paintMap(add(figure, "canvas"), maps, index), maps, side);
    add(figure, "figcaption", `channel ${channel}`);
  });
  add(byId("maps"), "p", describeChoice(maps), "hint");
}

if (data.grids) new Explorer(data.grids);
if (byId("maps")) {
  addMapsOf("Input", data.input);
  addMapsOf("Output", data.output);
  addColourKey(byId("maps"));
}
