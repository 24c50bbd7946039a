// One tensor: its histogram, and a heat map or a grid of filters.
import { count, figure, h, shapeText } from "./dom.js";

const [NEGATIVE, ZERO, POSITIVE, NOT_FINITE] = [[33, 102, 172], [247, 247, 247], [217, 95, 2], [0, 0, 0]];

export function tensorDetail({ tensor, picture }) {
  const { stats, histogram } = tensor;
  const counts = `${count(stats.zeros, "zero")}, ${stats.nan} NaN, ${stats.inf} Inf`;
  const head = [h("h2", { class: "name" }, stats.name), h("div", { class: "faint" }, `${stats.dtype} ${shapeText(stats.shape)} ${tensor.about}`)];
  if (!histogram || !stats.shape.length) return [...head, h("p", { class: "name" }, JSON.stringify(tensor.values).slice(0, 2000))];
  const isFilters = picture.index.startsWith(":,:,0");
  const limit = Math.max(Math.abs(picture.stats.min), Math.abs(picture.stats.max)) || 1;
  const title = isFilters ? "Filters, for the first input channel" : "Values";
  return [
    ...head,
    h("div", { class: stats.nan || stats.inf ? "flag" : "faint" }, counts),
    h("h3", {}, "Histogram"),
    bars(histogram),
    ends(stats.min, stats.max),
    h("h3", {}, title, !isFilters && picture.index && ` at [${picture.index}]`),
    heatMap(isFilters ? filterGrid(picture.values) : asRows(picture.values), limit, title),
    h("div", { class: "scale" }),
    ends(-limit, 0, limit),
  ];
}

const ends = (...values) => h("div", { class: "ends" }, values.map((value) => h("span", {}, figure(value))));

function bars({ edges, counts }) {
  const tallest = Math.max(...counts);
  const bar = (number, index) =>
    h("div", {
      style: `height: ${(100 * number) / tallest}%; min-height: ${number ? 1 : 0}px`,
      title: `${figure(edges[index])} to ${figure(edges[index + 1])}: ${number}`,
    });
  return h("div", { class: "histogram", role: "img", "aria-label": "Histogram" }, counts.map(bar));
}

function asRows(values) {
  if (Array.isArray(values[0])) return values;
  const width = values.length > 128 ? Math.ceil(Math.sqrt(values.length)) : values.length;
  return Array.from({ length: Math.ceil(values.length / width) }, (_, row) => values.slice(row * width, (row + 1) * width));
}

// From values[y][x][filter] to rows of pixels, with a gap between filters.
function filterGrid(values) {
  const [height, width, filters] = [values.length + 1, values[0].length + 1, values[0][0].length];
  const across = Math.ceil(Math.sqrt(filters));
  const pixel = (y, x) => values[y % height]?.[x % width]?.[Math.floor(y / height) * across + Math.floor(x / width)];
  return Array.from({ length: Math.ceil(filters / across) * height - 1 }, (_, y) =>
    Array.from({ length: across * width - 1 }, (_, x) => pixel(y, x)),
  );
}

function heatMap(rows, limit, title) {
  const canvas = h("canvas", { width: rows[0].length, height: rows.length, role: "img", "aria-label": title });
  const image = new ImageData(canvas.width, canvas.height);
  rows.forEach((row, y) =>
    row.forEach((value, x) => {
      if (value === undefined) return;
      const [share, far] = [Math.abs(value) / limit, value < 0 ? NEGATIVE : POSITIVE];
      const colour = typeof value === "string" ? NOT_FINITE : ZERO.map((near, channel) => near + share * (far[channel] - near));
      image.data.set([...colour, 255], 4 * (y * canvas.width + x));
    }),
  );
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
