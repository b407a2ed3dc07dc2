// Zoom and search for the flame graph. Names are only ever read from and written
// to textContent, so none can become markup.
"use strict";
const getElement = (id) => document.getElementById(id);
const frames = getElement("frames");
const [left, span, inset, glyph] = ["left", "span", "inset", "glyph"].map((key) => Number(frames.dataset[key]));

const boxes = new Map();
for (const node of frames.children) {
  const [title, rect, text] = node.children;
  const [start, width, depth] = node.dataset.box.split(" ").map(Number);
  const tooltip = title.textContent;
  const name = tooltip.slice(0, tooltip.lastIndexOf(" ("));
  boxes.set(node, { node, rect, text, tooltip, name, start, width, depth, end: start + width });
}
const [root] = boxes.values();
let query = "";

const omittablePatterns = JSON.parse(frames.dataset.expendable).map((source) => new RegExp(source, "g"));

// truncateName shortens name to width pixels. From U+2E80 on, characters take two columns.
function truncateName(name, width) {
  const columns = Math.floor(width / glyph);
  if (columns < 3) return "";
  for (const part of omittablePatterns) {
    if (name.length > columns) name = name.replace(part, "");
  }
  let usedColumns = 0, prefix = "";
  for (const character of name) {
    usedColumns += character >= "\u2e80" ? 2 : 1;
    if (usedColumns > columns) return prefix + "…";
    if (usedColumns < columns) prefix += character;
  }
  return name;
}

function zoomTo(focus) {
  const scale = span / focus.width;
  for (const box of boxes.values()) {
    const shown = box.start < focus.end && box.end > focus.start;
    const caller = box.depth < focus.depth;
    box.node.classList.toggle("hidden", !shown);
    box.node.classList.toggle("caller", caller);
    if (!shown) continue;
    const x = caller ? left : left + (box.start - focus.start) * scale;
    const width = caller ? span : box.width * scale;
    box.rect.setAttribute("x", x);
    box.rect.setAttribute("width", width);
    box.text.setAttribute("x", x + inset);
    box.text.textContent = truncateName(box.name, width - 2 * inset);
  }
  getElement("reset").classList.toggle("hidden", focus === root);
}

function search(text) {
  query = text;
  const matches = createMatcher(query);
  // Boxes are in preorder, so a match that starts before countedEnd is already counted.
  let matchedWidth = 0, countedEnd = 0;
  for (const box of boxes.values()) {
    const match = box !== root && matches(box.name);
    box.node.classList.toggle("match", match);
    if (match && box.start >= countedEnd) {
      matchedWidth += box.width;
      countedEnd = box.end;
    }
  }
  getElement("matched").textContent = query ? `Matched: ${((100 * matchedWidth) / root.width).toFixed(2)}%` : "";
}

function promptForQuery() {
  const text = prompt("Search for text, or /a regular expression/. Empty clears.", query);
  if (text !== null) search(text);
}

if (root) {
  const findEventBox = (event) => boxes.get(event.target.closest("g"));
  frames.addEventListener("click", (event) => zoomTo(findEventBox(event)));
  frames.addEventListener("mouseover", (event) => (getElement("details").textContent = findEventBox(event).tooltip));
  frames.addEventListener("mouseout", () => (getElement("details").textContent = ""));
  getElement("reset").addEventListener("click", () => zoomTo(root));
  getElement("search").addEventListener("click", promptForQuery);
  addEventListener("keydown", (event) => {
    if (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
      event.preventDefault();
      promptForQuery();
    } else if (event.key === "Escape") {
      zoomTo(root);
      search("");
    }
  });
  const bar = getElement("bar"), barTop = Number(bar.firstElementChild.getAttribute("y"));
  addEventListener("scroll", () => bar.setAttribute("transform", `translate(0 ${Math.max(0, scrollY - barTop)})`));
  // Framework stacks share a long prefix, so scroll to the frame where they diverge.
  const lastCommonBox = [...boxes.values()].findLast((box) => box.width > 0.8 * root.width);
  lastCommonBox.node.scrollIntoView({ block: "center" });
}
