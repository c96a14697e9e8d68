// The tree viewer. It draws only the rows in view, with one path for each colour.
(function () {
  "use strict";
  const tree = JSON.parse(document.getElementById("tree-data").textContent);
  const { names, parent, x, y, first, last, labels, colourings } = tree;
  const numTips = names.length, root = parent.length - 1;
  const byId = (id) => document.getElementById(id);
  const svg = byId("tree-view"), tooltip = byId("tree-tooltip");
  const INK = "#27313b", FAINT = "#66717d", UNKNOWN = "#b4bcc4", FOUND = "#c8326b";
  const FONT = "Helvetica, Arial, sans-serif", ROW = labels.length ? 24 : 18, MOST_ROWS = 40, TOP = 12, AXIS = 46, LEFT = 26;
  const ruler = document.createElement("canvas").getContext("2d");
  const tipAtRow = [], reach = x.slice();
  for (let tip = 0; tip < numTips; tip++) tipAtRow[y[tip]] = tip;
  for (let node = 0; node < root; node++) reach[parent[node]] = Math.max(reach[parent[node]], reach[node]);

  let view = { top: 0, rows: numTips }, found = [], cursor = -1, frame = null, pending = false, drag = null;
  const checked = (id) => Boolean(byId(id)?.checked);
  const colouring = () => colourings[byId("tree-colour")?.value];
  const number = (value) => String(Number(value.toPrecision(Math.abs(value) >= 1000 ? 6 : 3)));

  function add(to, tag, attributes, text) {
    const element = document.createElementNS(svg.namespaceURI, tag);
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
    if (text !== undefined) element.textContent = text;
    return to.appendChild(element);
  }

  function measure(text, size) {
    ruler.font = `${size}px ${FONT}`;
    return ruler.measureText(text).width;
  }

  function shorten(text, size, room) {
    const width = measure(text, size);
    return width <= room ? text : text.slice(0, Math.floor((text.length * room) / width) - 2) + "…";
  }

  function colourOf(scheme, node) {
    return scheme ? scheme.colours[scheme.index[node]] ?? UNKNOWN : INK;
  }

  // Choose the scales. The horizontal one runs from the ancestor of the tips in view to the deepest of them.
  function measureFrame(shown, width, rowHeight, whole) {
    const start = Math.max(0, Math.ceil(shown.top - 0.5));
    const tips = tipAtRow.slice(start, Math.floor(shown.top + shown.rows - 0.5) + 1);
    let ancestor = tips[0];
    while (last[ancestor] < y[tips.at(-1)] || ancestor < numTips) ancestor = parent[ancestor];
    let low = x[ancestor], high = tips.reduce((most, tip) => Math.max(most, x[tip]), low);
    if (checked("tree-intervals") && tree.intervals[ancestor]) low = Math.min(low, tree.intervals[ancestor][0]);
    if (high <= low) high = low + 1;
    const size = rowHeight >= 8 ? Math.min(12, rowHeight / 1.2) : 0;
    const longest = size ? tips.reduce((most, tip) => Math.max(most, measure(names[tip], size)), 0) : 0;
    const room = whole ? longest : Math.min(longest, 0.45 * width);
    const right = (whole ? width : width - room) - 30;
    return {
      tips, low, high, size, room, right, rowHeight,
      width: whole ? width + room : width,
      bottom: TOP + shown.rows * rowHeight,
      px: (value) => LEFT + ((value - low) / (high - low)) * (right - LEFT),
      py: (row) => TOP + (row + 0.5 - shown.top) * rowHeight,
    };
  }

  function drawAxis(target, { low, high, px, bottom, right }) {
    const rough = (high - low) / Math.max(2, (right - LEFT) / 110), unit = 10 ** Math.floor(Math.log10(rough));
    const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
    add(target, "path", { d: `M${LEFT} ${bottom + 8}H${right}`, stroke: UNKNOWN });
    for (let tick = Math.ceil(low / step); tick * step <= high + 1e-9 * step && tick + 1 > tick; tick++) {
      const at = px(tick * step), text = String(Number((tree.sign * tick * step).toPrecision(10)));
      add(target, "path", { d: `M${at} ${TOP}V${bottom + 12}`, stroke: "#e8ebee" });
      add(target, "text", { x: at, y: bottom + 25, "text-anchor": "middle", fill: FAINT, "font-size": 11 }, text);
    }
    const middle = (LEFT + right) / 2;
    add(target, "text", { x: middle, y: bottom + 41, "text-anchor": "middle", fill: FAINT, "font-size": 11 }, tree.axis);
  }

  // Draw the branches, and return the nodes in view.
  function drawBranches(target, { px, py, bottom, rowHeight }) {
    const scheme = colouring(), paths = new Map(), visible = [];
    const clampX = (value) => Math.max(LEFT - 12, px(value)).toFixed(1);
    const clampY = (value) => Math.min(bottom, Math.max(TOP, value)).toFixed(1);
    const tiny = (node) => (last[node] - first[node] + 1) * rowHeight < 0.2;
    const extend = (colour, piece) => paths.set(colour, (paths.get(colour) ?? "") + piece);
    for (let node = root; node >= 0; node--) {
      const above = parent[node], level = py(y[node]), inView = level >= TOP && level <= bottom;
      if (above >= 0 && tiny(above)) continue;
      if (inView && px(x[node]) >= LEFT - 1) visible.push(node);
      if (above < 0) continue;
      const from = clampY(py(y[above])), to = clampY(level), history = scheme?.histories?.[node];
      if (from !== to && px(x[above]) >= LEFT - 12) {
        extend(colourOf(scheme, above), `M${clampX(x[above])} ${from}V${to}`);
      }
      const end = tiny(node) ? reach[node] : x[node];
      if (!inView || px(end) < LEFT - 12) continue;
      let position = x[above];
      for (const [state, duration] of history ?? []) {
        extend(scheme.colours[state], `M${clampX(position)} ${to}H${clampX((position += duration))}`);
      }
      if (!history) extend(colourOf(scheme, node), `M${clampX(position)} ${to}H${clampX(end)}`);
    }
    const thickness = Math.min(scheme ? 2 : 1.3, 0.8 + rowHeight / 8);
    for (const [stroke, d] of paths) {
      add(target, "path", { d, stroke, fill: "none", "stroke-width": thickness, "stroke-linecap": "square" });
    }
    return visible;
  }

  function drawPie(target, cx, cy, radius, slices, colours) {
    add(target, "circle", { cx, cy, r: radius, fill: UNKNOWN, stroke: "#fff" });
    const point = (turn) => `${cx + radius * Math.sin(2 * Math.PI * turn)} ${cy - radius * Math.cos(2 * Math.PI * turn)}`;
    let turn = 0;
    for (const [state, share] of slices) {
      const start = point(turn), end = point((turn += Math.min(share, 0.999)));
      const d = `M${cx} ${cy}L${start}A${radius} ${radius} 0 ${Number(share > 0.5)} 1 ${end}Z`;
      add(target, "path", { d, fill: colours[state] });
    }
  }

  // Marks and labels, larger clades first. Whatever would cover something already drawn is left out.
  function drawMarks(target, { px, py, tips, size, room, rowHeight, right }, visible) {
    const scheme = colouring(), taken = [], hits = new Set(found);
    const claim = (left, top, width, height) => {
      const clash = (box) => left < box[2] && left + width > box[0] && top < box[3] && top + height > box[1];
      return left >= 0 && !taken.some(clash) && taken.push([left, top, left + width, top + height]);
    };
    for (const tip of size ? tips : []) {
      const left = Math.max(LEFT, px(x[tip])) + 7, level = py(y[tip]), text = shorten(names[tip], size, room);
      const fill = hits.has(tip) ? FOUND : INK;
      add(target, "text", { x: left, y: level + 0.35 * size, "font-size": size, fill }, text);
      taken.push([left, level - 0.6 * size, left + measure(text, size), level + 0.6 * size]);
      if (scheme) add(target, "circle", { cx: left - 7, cy: level, r: size / 3.5, fill: colourOf(scheme, tip) });
    }
    const dots = tips.filter((tip) => hits.has(tip) && !size).map((tip) => `M${px(x[tip])} ${py(y[tip])}h0`);
    add(target, "path", { d: dots.join(""), stroke: FOUND, "stroke-width": 7, "stroke-linecap": "round" });
    const span = (node) => (last[node] - first[node] + 1) * rowHeight;
    const inner = visible.filter((node) => node >= numTips && span(node) >= 14).sort((a, b) => span(b) - span(a));
    for (const node of inner) {
      const at = px(x[node]), level = py(y[node]), interval = checked("tree-intervals") && tree.intervals[node];
      if (interval) {
        const d = `M${Math.max(LEFT, px(interval[0]))} ${level}H${Math.min(right, px(interval[1]))}`;
        add(target, "path", { d, stroke: "#3b82c4", "stroke-opacity": 0.3, "stroke-width": 5 });
      }
      if (scheme?.pies?.[node] && checked("tree-pies") && claim(at - 5, level - 5, 10, 10)) {
        drawPie(target, at, level, 5.5, scheme.pies[node], scheme.colours);
      }
      const text = checked("tree-support") && labels[node], width = text && measure(text, 9.5);
      if (!text || node === root) continue;
      // Above the branch if that is long enough, and otherwise inside the fork unless the rows are dense.
      const places = [[at - 6 - width, level - 13], [at + 6, level - 6]];
      const isShort = at - px(x[parent[node]]) < width + 8;
      if (isShort && !size) continue;
      if (isShort) places.reverse();
      const place = places.find(([left, top]) => claim(left, top, width + 1, 12));
      const halo = { stroke: "#fff", "stroke-width": 2.5, "paint-order": "stroke" };
      if (place) add(target, "text", { x: place[0], y: place[1] + 9.5, "font-size": 9.5, fill: FAINT, ...halo }, text);
    }
  }

  // Draw the key below the axis, and return the height that it takes.
  function drawLegend(target, { bottom, width }) {
    const scheme = colouring();
    if (!scheme) return 0;
    let left = LEFT, top = bottom + AXIS + 8;
    const write = (text, weight) => {
      add(target, "text", { x: left, y: top + 10, "font-size": 12, fill: INK, "font-weight": weight }, text);
      left += measure(text, 12) * (weight === "bold" ? 1.12 : 1) + 12;
    };
    write(shorten(scheme.name, 12, width / 3), "bold");
    if (scheme.range) {
      write(number(scheme.range[0]), "normal");
      for (const fill of scheme.colours) add(target, "rect", { x: (left += 4) - 10, y: top, width: 4.5, height: 12, fill });
      write(number(scheme.range[1]), "normal");
    }
    scheme.states?.slice(0, 100).forEach((state, index) => {
      const text = shorten(state, 12, width / 2);
      if (left + measure(text, 12) + 20 > width) [left, top] = [LEFT, top + 19];
      add(target, "rect", { x: left, y: top, width: 12, height: 12, rx: 3, fill: scheme.colours[index] });
      left += 16;
      write(text, "normal");
    });
    return top + 20 - bottom - AXIS;
  }

  function draw(target, shown, rowHeight, whole) {
    const scales = measureFrame(shown, Math.max(320, svg.parentNode.clientWidth), rowHeight, whole);
    target.replaceChildren();
    target.setAttribute("font-family", FONT);
    drawAxis(target, scales);
    scales.visible = drawBranches(target, scales);
    drawMarks(target, scales, scales.visible);
    const height = scales.bottom + AXIS + drawLegend(target, scales);
    target.setAttribute("viewBox", `0 0 ${scales.width} ${height}`);
    target.setAttribute("width", scales.width);
    target.setAttribute("height", height);
    return scales;
  }

  function redraw() {
    pending = false;
    const height = numTips <= MOST_ROWS ? Math.max(160, numTips * ROW) : Math.min(numTips * ROW, 900);
    frame = draw(svg, view, height / view.rows, false);
    const position = frame.tips.length < numTips ? `${frame.tips.length.toLocaleString("en")} of ` : "";
    byId("tree-status").textContent = `${position}${numTips.toLocaleString("en")} tips.` +
      (frame.size ? "" : " Zoom in to see names.");
  }

  function show(top = view.top, rows = view.rows) {
    rows = Math.min(numTips, Math.max(4, rows));
    view = { top: Math.min(numTips - rows, Math.max(0, top)), rows };
    if (!pending) requestAnimationFrame(redraw);
    pending = true;
  }

  function zoom(factor, share = 0.5) {
    const rows = Math.min(numTips, Math.max(4, view.rows * factor));
    show(view.top + share * (view.rows - rows), rows);
  }

  function locate(event) {
    const box = svg.getBoundingClientRect(), scale = frame.width / box.width;
    return [(event.clientX - box.left) * scale, (event.clientY - box.top) * scale];
  }

  function nodeAt(event) {
    const [left, top] = locate(event);
    let best = -1, nearest = 10;
    for (const node of frame.visible) {
      const start = frame.px(x[node === root ? root : parent[node]]);
      const end = frame.px(x[node]) + (node < numTips && frame.size ? frame.room : 0);
      const distance = Math.hypot(Math.max(start - left, left - end, 0), frame.py(y[node]) - top);
      if (distance < nearest) [best, nearest] = [node, distance];
    }
    return best;
  }

  function describe(node) {
    const lines = [node < numTips ? names[node] : `Ancestor of ${last[node] - first[node] + 1} tips`];
    const text = (value) => (typeof value === "number" ? number(value) : value);
    if (node !== root) lines.push(`branch length: ${number(x[node] - x[parent[node]])}`);
    if (labels[node]) lines.push(`${tree.support}: ${labels[node]}`);
    for (const [key, values] of Object.entries(tree.details)) {
      if (values[node] !== null) lines.push(`${key}: ${[values[node]].flat().map(text).join(" to ")}`);
    }
    const scheme = colouring();
    for (const [state, share] of scheme?.pies?.[node] ?? []) {
      if (share < 0.99) lines.push(`  ${scheme.states[state]}: ${number(share)}`);
    }
    return lines.join("\n");
  }

  svg.addEventListener("pointerdown", (event) => (drag = { start: locate(event)[1], top: view.top, moved: false }));
  svg.addEventListener("pointermove", (event) => {
    const [left, top] = locate(event), dragging = drag && event.buttons;
    if (dragging && (drag.moved ||= Math.abs(top - drag.start) > 4)) show(drag.top - (top - drag.start) / frame.rowHeight);
    const node = dragging ? -1 : nodeAt(event);
    tooltip.hidden = node < 0;
    if (node < 0) return;
    tooltip.textContent = describe(node);
    tooltip.style.top = `${top + 16}px`;
    tooltip.style.left = `${Math.max(0, Math.min(left + 14, frame.width - tooltip.offsetWidth))}px`;
  });
  svg.addEventListener("pointerleave", () => (tooltip.hidden = true));
  svg.addEventListener("click", (event) => {
    const node = drag?.moved ? -1 : nodeAt(event);
    if (node >= numTips) show(first[node], last[node] - first[node] + 1);
  });
  svg.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(event.deltaY > 0 ? 1.25 : 0.8, Math.min(1, (locate(event)[1] - TOP) / (frame.bottom - TOP)));
  }, { passive: false });

  byId("tree-search").addEventListener("input", (event) => {
    const fold = (text) => text.toLowerCase().replaceAll("_", " "), query = fold(event.target.value);
    [found, cursor] = [query ? tipAtRow.filter((tip) => fold(names[tip]).includes(query)) : [], -1];
    byId("tree-found").textContent = query ? `${found.length.toLocaleString("en")} found` : "";
    show();
  });
  byId("tree-search").addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !found.length) return;
    const rows = Math.min(view.rows, MOST_ROWS);
    cursor = (cursor + 1) % found.length;
    byId("tree-found").textContent = `${cursor + 1} of ${found.length.toLocaleString("en")}`;
    show(y[found[cursor]] - Math.floor(rows / 2), rows);
  });
  byId("tree-in").onclick = () => zoom(0.5);
  byId("tree-out").onclick = () => zoom(2);
  byId("tree-reset").onclick = () => show(0, numTips);
  byId("tree-save").onclick = () => saveFigure(svg, "tree-view");
  byId("tree-save-all").onclick = () => {
    const whole = document.createElementNS(svg.namespaceURI, "svg");
    draw(whole, { top: 0, rows: numTips }, 13, true);
    saveFigure(whole, "tree");
  };
  byId("tree-controls").addEventListener("change", () => show());
  window.addEventListener("resize", () => show());
  redraw();
})();
