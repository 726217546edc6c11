// What both pages share: their data, and the drawing of feature maps. Text from the data goes into
// the page through `textContent` alone.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

const SAMPLES = ["signal", "image", "volume"];

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const range = (count) => Array.from({ length: count }, (_, index) => index);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const rounded = (value, digits = 2) => String(Number(value.toPrecision(digits)));

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  if (className) element.className = className;
  return element;
}

function addButton(parent, text, className, onClick) {
  const button = add(parent, "button", text, className);
  button.type = "button";
  button.addEventListener("click", onClick);
  return button;
}

// The maps of one layer, as maps.cpp writes them. A map's `index` counts among those that the page
// has, and `channels[index]` is its number in the layer. A cell may stand for a block of values.
// Of a volume, the page has the `planes` of these numbers, and `plane` counts among them.
class Maps {
  static NOT_FINITE = -128;

  constructor({ size, planes = [0], steps, channels, scales, levels }) {
    [this.count, ...this.sizes] = size;
    [this.depth, this.height, this.width] = [1, 1, ...this.sizes].slice(-3);
    Object.assign(this, { planes, steps, channels, scales, plane: Math.floor(planes.length / 2) });
    [this.isSignal, this.isVolume] = [this.sizes.length === 1, this.sizes.length === 3];
    this.rows = Math.ceil(this.height / steps[0]);
    this.columns = Math.ceil(this.width / steps[1]);
    this.levels = Int8Array.from(atob(levels), (letter) => letter.charCodeAt(0));
  }

  get isRow() {
    return this.count === 1 && this.height === 1 && this.sizes.length === 2;
  }

  // Among the planes that the page has, the nearest to the one of this number.
  planeNear(number) {
    const distances = this.planes.map((other) => Math.abs(other - number));
    return distances.indexOf(Math.min(...distances));
  }

  // From -1 to 1, as a share of the map's largest magnitude.
  share(index, row, column, plane = this.plane) {
    const level = this.levels[((index * this.planes.length + plane) * this.rows + row) * this.columns + column];
    return level === Maps.NOT_FINITE ? NaN : level / 127;
  }

  value(index, row, column) {
    return this.share(index, row, column) * this.scales[index];
  }
}

// Between colours that are evenly spaced from 0 to 1.
function blend(colours, share) {
  const place = clamp(share, 0, 1) * (colours.length - 1);
  const first = Math.min(Math.floor(place), colours.length - 2);
  return colours[first].map((from, i) => from + (colours[first + 1][i] - from) * (place - first));
}

// Blue and orange stay apart for the colour-blind.
const SIGNED = [[8, 60, 130], [70, 150, 215], [247, 247, 245], [240, 135, 50], [140, 35, 5]];
const signedColour = (share) => (Number.isNaN(share) ? [220, 0, 220] : blend(SIGNED, (share + 1) / 2));

// `colourAt` gives red, green, blue and perhaps opacity, or nothing for a gap.
function paint(canvas, rows, columns, colourAt) {
  Object.assign(canvas, { width: columns, height: rows });
  const pixels = new ImageData(columns, rows);
  for (let cell = 0; cell < rows * columns; cell++) {
    const colour = colourAt(Math.floor(cell / columns), cell % columns);
    if (colour) pixels.data.set([colour[0], colour[1], colour[2], colour[3] ?? 255], 4 * cell);
  }
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

// A bar for each cell, up or down from a line at 0.
function paintSignal(canvas, maps, index) {
  const HEIGHT = 49;
  const shares = range(maps.columns).map((column) => maps.share(index, 0, column));
  const finite = shares.filter(Number.isFinite);
  const [top, bottom] = [Math.max(0, ...finite), Math.min(0, ...finite)];
  const rowOf = (share) => Math.round(((top - share) / (top - bottom || 1)) * (HEIGHT - 1));
  return paint(canvas, HEIGHT, maps.columns, (row, column) => {
    const share = shares[column];
    if ((row - rowOf(0)) * (row - rowOf(share)) > 0) return signedColour(0);
    return signedColour(Math.sign(share || 1) * 0.3 + 0.7 * share);
  });
}

const paintMap = (canvas, maps, index, plane = maps.plane) =>
  maps.isSignal
    ? paintSignal(canvas, maps, index)
    : paint(canvas, maps.rows, maps.columns, (row, column) => signedColour(maps.share(index, row, column, plane)));

// Keeps the proportions, unless that would leave a mere line.
function setSize(element, maps, longestSide) {
  const side = Math.max(maps.height, maps.width);
  const width = Math.max(maps.width / side, 1 / 8);
  element.style.width = `${longestSide * width}px`;
  if (maps.isSignal) element.style.height = "2.5rem";
  else element.style.aspectRatio = width / Math.max(maps.height / side, 1 / 8);
}

// One channel on a line of its own: a signal in full width, or a volume plane by plane.
function addSeries(parent, maps, index, caption) {
  const figure = add(parent, "figure", "", `series ${SAMPLES[maps.sizes.length - 1]}`);
  add(figure, "figcaption", caption);
  maps.planes.forEach((number, plane) => {
    const frame = add(figure, "div");
    const canvas = paintMap(add(frame, "canvas"), maps, index, plane);
    if (maps.isSignal) return;
    canvas.style.aspectRatio = clamp(maps.width / maps.height, 1 / 4, 4);
    add(frame, "span", `plane ${number}`);
  });
  return figure;
}

function addColourKey(parent) {
  const key = add(parent, "p", "", "hint key");
  key.append("negative");
  paint(add(key, "canvas"), 1, 41, (_, column) => signedColour(column / 20 - 1));
  key.append("positive");
}

function describeChoice(maps) {
  const size = maps.isSignal ? counted(maps.width, "cell") : maps.sizes.join("x");
  const all = counted(maps.count, "map");
  const which = maps.channels.length < maps.count ? `${maps.channels.length} of ${all}` : all;
  const choice = which === all ? "" : ", picked for their contrast";
  const block = (maps.isSignal ? maps.steps.slice(1) : maps.steps).join("x");
  const blocks = maps.steps[0] * maps.steps[1] > 1 ? `, drawn as means of ${block} cells` : "";
  const planes = maps.planes.length < maps.depth ? ` The page has ${maps.planes.length} of the ${maps.depth} planes.` : "";
  return `${which} of ${size}${choice}${blocks}. Each has its colours scaled to its own largest value.${planes}`;
}

// For values without a height and a width: a bar each, up or down by its sign.
function addBars(parent, maps) {
  const HEIGHT = 80;
  const shares = range(maps.columns).map((column) => maps.share(0, 0, column));
  const finite = shares.filter(Number.isFinite);
  const [top, bottom] = [Math.max(0, ...finite), Math.min(0, ...finite)];
  const rowOf = (share) => Math.round(((top - share) / (top - bottom || 1)) * (HEIGHT - 1));
  const barWidth = maps.columns <= 128 ? 6 : 1;
  const canvas = paint(add(parent, "canvas", "", "bars"), HEIGHT, maps.columns * barWidth, (row, x) => {
    const share = shares[Math.floor(x / barWidth)];
    if (x % barWidth === 5) return null;
    if (Number.isNaN(share)) return signedColour(share);
    const isInside = (row - rowOf(0)) * (row - rowOf(share)) <= 0;
    return isInside ? signedColour(share < 0 ? -0.55 : 0.55) : null;
  });
  canvas.style.maxWidth = `${maps.columns * 40}px`;
  const extremes = `from ${rounded(bottom * maps.scales[0])} to ${rounded(top * maps.scales[0], 3)}`;
  const bar = maps.steps[1] > 1 ? `a bar for the mean of each ${maps.steps[1]}` : "a bar each";
  add(parent, "p", `${counted(maps.width, "value")}, ${bar}, on a scale ${extremes}.`, "hint");
}
