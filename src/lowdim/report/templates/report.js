// A user's text reaches the page only through textContent, and never reaches Plotly from here.
const CONFIG = { responsive: true, displayModeBar: false };
const RAMP = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"];
const MOST_CARD_LINES = 16;
const REACH = 20; // pixels from a point
const isTouch = matchMedia("(pointer: coarse)").matches;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function shade(share) {
  const at = Math.min(3, Math.floor(4 * share));
  return `color-mix(in srgb, ${RAMP[at + 1]} ${100 * (4 * share - at)}%, ${RAMP[at]})`;
}

function drawChart(holder, block) {
  // On a phone, a drag must scroll the page.
  const layout = { ...block.plotly.layout, dragmode: isTouch ? false : "zoom" };
  const [first] = block.plotly.data;
  if (holder.offsetWidth < 420) {
    layout.font.size = 10;
    if (first.type === "heatmap") first.showscale = false;
    if (first.type === "image") holder.style.minHeight = `${(layout.height = Math.max(60, layout.height / 2.5))}px`;
  }
  return Plotly.newPlot(holder, block.plotly.data, layout, CONFIG);
}

// Plain SVG, so that the map does not wait for Plotly, which takes a second or two to load.
function drawMap(holder, block) {
  const [colour, layout, key, points, card] = [".colour", ".layout", ".key", ".points", ".card"].map(
    (name) => holder.querySelector(name),
  );
  const { columns, palette } = block;
  const rest = palette.length - 1;
  const atlas = block.images && Object.assign(new Image(), { src: block.images.url });
  const shape = (tag) => points.appendChild(document.createElementNS(points.namespaceURI, tag));
  const dots = block.rows.map(() => shape("circle"));
  const box = shape("rect");
  let picked = null; // the one label that is shown in full
  let spans, places, dragStart; // the part of the layout in view, and the points' shares of the frame

  for (const name of new Set(columns.map((column) => column.group))) {
    const group = Object.assign(element("optgroup"), { label: name });
    columns.forEach((column, at) => {
      if (column.group === name) group.append(new Option(column.name, at, false, column.place === block.first));
    });
    colour.append(group);
  }
  for (const name of Object.keys(block.layouts)) layout.append(new Option(name));

  function swatch(background, className) {
    const mark = element("i", "", className);
    mark.style.background = background;
    return mark;
  }

  function drawKey(column, classes) {
    const { labels } = column;
    key.replaceChildren();
    if (column.is_scale) {
      const ramp = (from) => swatch(`linear-gradient(to right, ${RAMP.slice(from, from + 3)})`, "ramp");
      const [low, middle, high] = [0, labels.length >> 1, labels.length - 1].map((at) => element("span", labels[at]));
      key.append(low, ramp(0), middle, ramp(2), high);
    }
    for (const at of [...new Set(classes)].filter((at) => at >= 0).sort((a, b) => a - b)) {
      const others = column.is_scale || labels.length <= rest ? "missing" : "other";
      const button = element("button", at < rest ? labels[at] : `(${others})`);
      button.prepend(swatch(palette[at]));
      button.setAttribute("aria-pressed", picked === at);
      button.onclick = () => draw(picked === at ? null : at);
      key.append(button);
    }
  }

  function draw(label = null) {
    picked = label;
    const column = columns[colour.value];
    const classes = column.ids.map((id) => (id < 0 ? rest : column.is_scale ? -1 : Math.min(id, rest)));
    classes.forEach((at, row) => {
      dots[row].style.fill = at < 0 ? shade(column.ids[row] / (column.labels.length - 1)) : palette[at];
      dots[row].style.fillOpacity = picked === null || picked === at ? 0.8 : 0.07;
    });
    drawKey(column, classes);
    card.hidden = true;
  }

  function place(within = null) {
    const [x, y] = block.layouts[layout.value];
    const axes = [x, y.map((at) => -at)]; // SVG counts downwards
    spans =
      within ??
      axes.map((values) => {
        const [low, high] = [Math.min(...values), Math.max(...values)];
        return [low - (0.03 * (high - low) || 1), high + (0.03 * (high - low) || 1)];
      });
    places = axes.map((values, axis) => values.map((at) => (at - spans[axis][0]) / (spans[axis][1] - spans[axis][0])));
    dots.forEach((dot, row) => {
      dot.setAttribute("class", "point");
      dot.setAttribute("r", dots.length > 1000 ? 3 : 4);
      dot.setAttribute("cx", `${100 * places[0][row]}%`);
      dot.setAttribute("cy", `${100 * places[1][row]}%`);
    });
    card.hidden = true;
  }

  function pointed(event) {
    const frame = points.getBoundingClientRect();
    return [(event.clientX - frame.left) / frame.width, (event.clientY - frame.top) / frame.height];
  }

  function show(event) {
    const [across, down] = pointed(event);
    const { width: room, height: depth } = points.getBoundingClientRect();
    const gaps = places[0].map((x, at) => Math.hypot((x - across) * room, (places[1][at] - down) * depth));
    const row = gaps.indexOf(Math.min(...gaps));
    if ((card.hidden = gaps[row] > REACH)) return;
    card.replaceChildren(element("b", `row ${block.rows[row].toLocaleString("en")}`));
    if (atlas) {
      const { across, width, height } = block.images;
      const canvas = Object.assign(element("canvas"), { width, height });
      canvas.getContext("2d").drawImage(atlas, -(row % across) * width, -Math.floor(row / across) * height);
      card.append(canvas);
    }
    if (block.texts) card.append(Object.assign(element("p", block.texts[row]), { dir: "auto" }));
    const shown = new Set([columns[colour.value], ...columns.filter((column) => column.group !== "code")]);
    for (const column of [...shown].slice(0, MOST_CARD_LINES)) {
      const line = element("div", column.labels[column.ids[row]] ?? "(missing)");
      line.prepend(element("span", `${column.name} `, "quiet"));
      card.append(line);
    }
    const beside = (at, size, most) => Math.max(0, at + 14 + size < most ? at + 14 : at - 14 - size);
    card.style.left = "0"; // its width depends on the room that it has
    card.style.left = `${beside(places[0][row] * room, card.offsetWidth, room)}px`;
    card.style.top = `${beside(places[1][row] * depth, card.offsetHeight, depth)}px`;
  }

  function drag(event) {
    const ends = pointed(event).map((at, axis) => [at, dragStart?.[axis] ?? at].sort((a, b) => a - b));
    const [[left, right], [top, bottom]] = ends;
    const sizes = { x: left, y: top, width: right - left, height: bottom - top };
    for (const [name, size] of Object.entries(sizes)) box.setAttribute(name, `${100 * size}%`);
    return ends;
  }

  draw();
  place();
  colour.onchange = () => draw();
  layout.onchange = points.ondblclick = () => place();
  points.onclick = show;
  points.onpointerdown = (event) => {
    if (event.pointerType !== "mouse" || event.button) return; // a finger's drag scrolls the page
    dragStart = pointed(event);
    points.setPointerCapture(event.pointerId);
  };
  points.onpointermove = (event) => (dragStart ? drag(event) : event.pointerType === "mouse" && show(event));
  points.onpointerleave = (event) => (card.hidden ||= event.pointerType === "mouse");
  points.onpointerup = (event) => {
    const ends = drag(event);
    dragStart = null;
    drag(event);
    if (ends.every(([from, to]) => to - from > 0.02)) {
      place(spans.map(([low, high], axis) => ends[axis].map((at) => low + at * (high - low))));
    }
  };
  addEventListener("pointerdown", () => (card.hidden = true), true);
}

async function drawAll(kind, draw) {
  for (const holder of document.querySelectorAll(`[data-draw=${kind}]`)) {
    await draw(holder, JSON.parse(document.getElementById(`${holder.id}-data`).textContent));
    await new Promise((resume) => setTimeout(resume)); // lets the page be read and scrolled meanwhile
  }
}

(async () => {
  await drawAll("map", drawMap);
  await new Promise((resume) => {
    requestAnimationFrame(() => setTimeout(resume));
    setTimeout(resume, 500); // a hidden tab paints nothing
  });
  document.body.append(element("script", document.getElementById("plotly").textContent));
  await drawAll("chart", drawChart);
  document.body.dataset.drawn = "all";
})();
