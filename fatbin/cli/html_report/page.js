"use strict";
// Names come from strangers' files, so they are only ever set as text.

function element(tag, text) {
  const made = document.createElement(tag);
  made.textContent = text;
  return made;
}

function sizeInWords(bytes) {
  for (const [unit, scale] of [["GB", 1e9], ["MB", 1e6], ["kB", 1e3]]) {
    if (bytes >= scale) return `${(bytes / scale).toFixed(1)} ${unit}`;
  }
  return `${bytes} B`;
}

function setUpMatrix() {
  const cells = document.querySelectorAll("#matrix button");
  let open = null;

  function setOpen(cell, isOpen) {
    cell.setAttribute("aria-expanded", isOpen);
    const reasons = document.getElementById(cell.getAttribute("aria-controls"));
    reasons.hidden = !isOpen;
    return reasons;
  }

  function choose(cell) {
    if (open) setOpen(open, false);
    open = cell;
    return setOpen(cell, true);
  }

  for (const cell of cells) {
    cell.addEventListener("click", () => choose(cell).scrollIntoView({ block: "nearest" }));
  }
  const firstFault = document.querySelector("#matrix .fault");
  if (firstFault) choose(firstFault);
}

// Divide a box among some sizes: split them into two runs of about equal weight, across the box's longer side.
function layOut(sizes, box) {
  if (sizes.length < 2) return sizes.map(() => box);
  const total = sizes.reduce((sum, size) => sum + size);
  let count = 1;
  let first = sizes[0];
  while (count < sizes.length - 1 && first + sizes[count] / 2 < total / 2) first += sizes[count++];
  const [position, extent] = box.width > box.height ? ["x", "width"] : ["y", "height"];
  const cut = box[extent] * first / total;
  return [
    ...layOut(sizes.slice(0, count), { ...box, [extent]: cut }),
    ...layOut(sizes.slice(count), { ...box, [position]: box[position] + cut, [extent]: box[extent] - cut }),
  ];
}

// `trail` has the tiles from the root to the one that is shown. Each is [name, size, the tiles inside it].
function drawMap(trail) {
  document.getElementById("trail").replaceChildren(...trail.map(([name, size], depth) => {
    const step = element("button", `${name} (${sizeInWords(size)})`);
    step.disabled = depth === trail.length - 1;
    step.addEventListener("click", () => drawMap(trail.slice(0, depth + 1)));
    return step;
  }));

  const map = document.getElementById("map");
  const [, total, tiles] = trail.at(-1);
  const whole = { x: 0, y: 0, width: map.clientWidth, height: map.clientHeight };
  const boxes = layOut(tiles.map(([, size]) => size), whole);
  map.replaceChildren(...tiles.map((tile, index) => {
    const [name, size, inside] = tile;
    const figures = `${sizeInWords(size)}, ${Math.round(100 * size / total)}%`;
    const button = element("button", "");
    button.append(element("span", name), element("small", figures));
    button.title = `${name}: ${figures}`;
    button.disabled = inside.length === 0;
    button.addEventListener("click", () => drawMap([...trail, tile]));
    const box = boxes[index];
    button.style.left = `${100 * box.x / whole.width}%`;
    button.style.top = `${100 * box.y / whole.height}%`;
    button.style.width = `${100 * box.width / whole.width}%`;
    button.style.height = `${100 * box.height / whole.height}%`;
    button.style.setProperty("--hue", 210 + 47 * index);
    return button;
  }));
}

function setUpMap() {
  const roots = JSON.parse(document.getElementById("maps").textContent);
  const views = document.querySelectorAll("#views button");
  views.forEach((view, index) => view.addEventListener("click", () => {
    for (const other of views) other.setAttribute("aria-pressed", other === view);
    drawMap([roots[index]]);
  }));
  views[0]?.click();
}

setUpMatrix();
setUpMap();
