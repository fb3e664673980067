// Every mark's tip can be read by touch and by keyboard.
for (const figure of document.querySelectorAll("figure[tabindex]")) {
  const marks = [...figure.querySelectorAll("title")].map((title) => title.parentNode);
  let place = -1;
  const read = (index) => {
    marks[place]?.classList.remove("read");
    place = Math.max(0, Math.min(index, marks.length - 1));
    marks[place].classList.add("read");
    figure.querySelector("output").textContent = marks[place].textContent;
    marks[place].dispatchEvent(new Event("read", { bubbles: true }));
  };
  figure.querySelector("svg").addEventListener("click", ({ target, clientX: x, clientY: y }) => {
    if (marks.includes(target)) return read(marks.indexOf(target));
    const distances = marks.map((mark) => {
      const { left, right, top, bottom } = mark.getBoundingClientRect();
      return Math.hypot(Math.max(left - x, 0, x - right), Math.max(top - y, 0, y - bottom));
    });
    read(distances.reduce((nearest, each, index) => (each < distances[nearest] ? index : nearest), 0));
  });
  figure.addEventListener("keydown", (event) => {
    const steps = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: 10, ArrowUp: -10, End: Infinity, Home: -Infinity };
    if (!(event.key in steps) || event.altKey || event.metaKey) return;
    event.preventDefault();
    read(place + steps[event.key]);
  });
}

// A click on a heading sorts by it, largest first, then smallest first, then as it was.
function sortKey(text) {
  const [, digits, suffix] = text.replaceAll(",", "").match(/^([-+]?[\d.]+(?:e[-+]\d+)?)([kMGTPE]?)(?:%|\/\d+)?$/) ?? [];
  return digits ? Number(digits) * 1000 ** ("kMGTPE".indexOf(suffix || " ") + 1) : text === "-" ? -Infinity : text;
}

for (const table of document.querySelectorAll("table")) {
  const rows = [...table.tBodies[0].rows];
  table.tHead.addEventListener("click", ({ target }) => {
    const heading = target.closest("th");
    if (!heading) return;
    const order = { null: "descending", descending: "ascending", ascending: null }[heading.getAttribute("aria-sort")];
    for (const each of table.tHead.rows[0].cells) each.removeAttribute("aria-sort");
    const keyed = rows.map((row) => [sortKey(row.cells[heading.cellIndex].textContent), row]);
    if (order) {
      heading.setAttribute("aria-sort", order);
      const numbers = keyed.every(([key]) => typeof key === "number");
      const rising = (a, b) => (numbers ? (a > b) - (a < b) : `${a}`.localeCompare(`${b}`, "en", { numeric: true }));
      keyed.sort(([a], [b]) => (order === "ascending" ? rising(a, b) : rising(b, a)));
    }
    table.tBodies[0].append(...keyed.map(([, row]) => row));
  });
  const frame = table.parentNode;
  const hint = () => (frame.previousElementSibling.hidden = frame.scrollWidth <= frame.clientWidth);
  new ResizeObserver(hint).observe(frame);
}
