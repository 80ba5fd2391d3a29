// A line chart over time. Its legend reads out the newest values, or those under the pointer.

import { fill, h, svg } from "../dom.js";
import { clock, compact } from "../format.js";
import { card } from "./basics.js";

/**
 * The top of an axis whose middle is a round number too.
 * @param {number} largest
 */
function ceiling(largest) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(largest, 2)));
  return ([2, 4, 6, 8].find((step) => step * magnitude >= largest) ?? 10) * magnitude;
}

/**
 * @param {string} title
 * @param {number[]} times
 * @param {{ label: string, tone: string, values: number[] }[]} series
 */
export function chart(title, times, series) {
  const last = times.length - 1;
  if (last < 1) return card(title, h("p", "chart waiting", "Collecting the first samples…"));
  const top = ceiling(Math.max(...series.flatMap((line) => line.values)));
  /** @param {number} index */
  const x = (index) => ((times[index] - times[0]) / (times[last] - times[0])) * 100;
  const lines = series.map(({ tone, values }) => {
    const points = values.map((value, index) => `${x(index)},${100 - (value / top) * 100}`).join(" ");
    return svg(
      "g",
      { class: tone },
      svg("polygon", { points: `0,100 ${points} 100,100` }),
      svg("polyline", { points }),
    );
  });
  const cursor = svg("path", { class: "cursor" });
  const legend = h("div", "legend");
  const end = h("span");
  /** @param {number} index */
  const readOut = (index) => {
    cursor.setAttribute("d", index === last ? "" : `M${x(index)} 0v100`);
    fill(end, index === last ? "now" : `reading at ${clock(times[index])}`);
    fill(
      legend,
      series.map(({ label, tone, values }) =>
        h("span", {}, h("i", tone), label, h("strong", {}, compact(values[index]))),
      ),
    );
  };
  /** @param {PointerEvent} event */
  const onpointermove = (event) => {
    const { left, width } = plot.getBoundingClientRect();
    readOut(Math.max(0, Math.min(last, Math.round(((event.clientX - left) / width) * last))));
  };
  const plot = svg(
    "svg",
    {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": title,
      onpointermove,
      onpointerleave: () => readOut(last),
    },
    svg("path", { class: "grid", d: "M0 0h100M0 50h100M0 100h100" }),
    lines,
    cursor,
  );
  readOut(last);
  const values = h(
    "div",
    "values",
    [top, top / 2, 0].map((value) => h("span", {}, compact(value))),
  );
  return card(
    title,
    h("div", "chart", legend, values, plot, h("div", "times", h("span", {}, clock(times[0])), end)),
  );
}
