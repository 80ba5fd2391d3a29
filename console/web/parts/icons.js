// Line icons on a grid of 24.

import { svg } from "../dom.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";
const PATHS = {
  overview: "M3 12h4l3-8 4 16 3-8h4",
  topics: "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 17l9 5 9-5",
  groups:
    "M9 4a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7zM2.5 20a6.5 6 0 0 1 13 0M16 4.5a3.5 3.5 0 0 1 0 6M18.5 14.5a6 6 0 0 1 3 5.5",
  transactions: "M4 8h15M15 4l4 4-4 4M20 16H5M9 12l-4 4 4 4",
  letters: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  jobs: "M3 6l2 2 3-4M3 16l2 2 3-4M12 6h9M12 12h9M12 18h9",
  audit: "M6 3h9l4 4v14H6zM10 12h5M10 16h5",
  cluster: "M4 4h16v6H4zM4 14h16v6H4zM8 7v.01M8 17v.01",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM16 16l5 5",
  theme:
    "M12 8a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM12 2v2M12 20v2M2 12h2M20 12h2M5 5l1.4 1.4M17.6 17.6L19 19M5 19l1.4-1.4M17.6 6.4L19 5",
  good: `${RING}M8 12.5l3 3 5-6`,
  critical: `${RING}M12 7.5v5.5M12 16.5v.01`,
  warning: "M12 3.5L22 20H2zM12 10v4M12 17v.01",
  notice: `${RING}M12 11v5.5M12 7.5v.01`,
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
