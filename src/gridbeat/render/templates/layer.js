const picker = document.getElementById("layer");
const drawing = document.getElementById("pes");

function draw(tag, attributes, text = "") {
  const element = document.createElementNS(drawing.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  drawing.append(element);
}

// The arrangement of processors in rows that makes a PE largest.
function arrange(count) {
  const { width, height } = drawing.getBoundingClientRect();
  const gap = count <= 16 ? 10 : 2, caption = count <= 16 ? 16 : 0;
  let best = { pe: 0, across: 1, gap, caption }; // where there is no room, as in a hidden frame
  for (let across = 1; across <= count; across++) {
    const down = Math.ceil(count / across);
    const pe = Math.min((width / across - gap) / array.cols, (height / down - gap - caption) / array.rows);
    if (pe > best.pe) best = { pe, across, gap, caption };
  }
  return best;
}

function drawPes(layer) {
  const { pe, across, gap, caption } = arrange(layer.rows.length);
  const width = pe * array.cols, height = pe * array.rows;
  drawing.replaceChildren();
  layer.rows.forEach((rows, processor) => {
    const x = (processor % across) * (width + gap);
    const y = Math.floor(processor / across) * (height + gap + caption) + gap;
    draw("rect", { class: "unused", x, y, width, height });
    draw("rect", {
      class: `filled ${layer.kind}`, x, y, width: pe * layer.columns, height: pe * rows,
      "data-pes": rows * layer.columns,
    });
    if (pe >= 2.5) {
      let d = "";
      for (let row = 1; row < array.rows; row++) d += `M${x} ${y + row * pe}h${width}`;
      for (let col = 1; col < array.cols; col++) d += `M${x + col * pe} ${y}v${height}`;
      draw("path", { class: "gaps", d, "stroke-width": pe / 6 });
    }
    const state = rows ? `${rows}x${layer.columns}` : layer.working.includes(processor) ? "vector" : "gated";
    if (caption && width >= 34) draw("text", { class: "middle", x: x + width / 2, y: y + height + 13 }, state);
  });
}

// Within its frame, so that the page itself stays where it is.
function scrollToRow(row) {
  const frame = row.closest(".scroll");
  const { top, bottom } = frame.getBoundingClientRect(), place = row.getBoundingClientRect();
  const heading = frame.querySelector("thead").offsetHeight;
  if (place.top < top + heading || place.bottom > bottom) frame.scrollTop += place.top - (top + bottom) / 2;
}

function show(index) {
  const layer = layers[index];
  drawPes(layer);
  picker.selectedIndex = index;
  history.replaceState({ layer: index }, "");
  document.getElementById("why").textContent = layer.text;
  document.getElementById("no-dot").textContent = layer.dot && `The chosen layer has no dot: ${layer.dot}.`;
  for (const mark of document.querySelectorAll("[data-layer]")) {
    mark.classList.toggle("chosen", Number(mark.dataset.layer) === index);
  }
  const dot = document.querySelector("#roofline .chosen");
  dot?.parentNode.append(dot); // the last is drawn on top
  scrollToRow(document.querySelector("#layers .chosen"));
}

function choose({ target }) {
  const mark = target.closest("[data-layer]");
  if (mark) show(Number(mark.dataset.layer));
}

picker.addEventListener("change", () => show(picker.selectedIndex));
document.addEventListener("read", choose);
document.getElementById("layers").addEventListener("click", choose);
new ResizeObserver(() => drawPes(layers[picker.selectedIndex])).observe(drawing.parentNode);
// After Back, the layer that was chosen. At first, the layer on the arrays that loses most.
const weight = (layer) => (layer.rows.some(Boolean) ? layer.lost : -1);
const worst = layers.reduce((found, layer, index) => (weight(layer) > weight(layers[found]) ? index : found), 0);
const restore = () => show(history.state?.layer in layers ? history.state.layer : worst);
restore();
addEventListener("pageshow", restore);
