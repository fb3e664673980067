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
  const { width, height } = drawing.viewBox.baseVal;
  const gap = count <= 16 ? 10 : 2, caption = count <= 16 ? 16 : 0;
  let best = { pe: 0 };
  for (let across = 1; across <= count; across++) {
    const down = Math.ceil(count / across);
    const pe = Math.min((width / across - gap) / array.cols, (height / down - gap - caption) / array.rows);
    if (pe > best.pe) best = { pe, across, gap, caption };
  }
  return best;
}

function show(index) {
  const layer = layers[index];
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
    if (caption) draw("text", { class: "middle", x: x + width / 2, y: y + height + 13 }, state);
  });
  picker.selectedIndex = index;
  document.getElementById("why").textContent = layer.text;
  for (const mark of document.querySelectorAll("[data-layer]")) {
    mark.classList.toggle("chosen", Number(mark.dataset.layer) === index);
  }
}

picker.addEventListener("change", () => show(picker.selectedIndex));
document.addEventListener("click", (event) => {
  const mark = event.target.closest("[data-layer]");
  if (mark) show(Number(mark.dataset.layer));
});
// First, the layer on the arrays that loses most.
const weight = (layer) => (layer.rows.some(Boolean) ? layer.lost : -1);
show(layers.reduce((worst, layer, index) => (weight(layer) > weight(layers[worst]) ? index : worst), 0));
