// Folding and search for the call tree, whose rows are in preorder.
"use strict";
const getElement = (id) => document.getElementById(id);
const total = Number(getElement("tree").dataset.total);

const rows = new Map();
const path = [];
for (const node of getElement("tree").children) {
  path.length = Number(node.getAttribute("aria-level")) - 1;
  const row = { node, parent: path.at(-1), children: [], name: node.lastChild.textContent, width: Number(node.dataset.width) };
  row.parent?.children.push(row);
  path.push(row);
  rows.set(node, row);
}

function renderRows() {
  for (const { node, parent, children, open } of rows.values()) {
    node.hidden = parent !== undefined && (parent.node.hidden || !parent.open);
    if (children.length > 0) node.setAttribute("aria-expanded", open);
  }
}

function expandMatching(predicate) {
  for (const row of rows.values()) row.open = predicate(row);
  renderRows();
}

// Expanding row also expands its chain of single callees, up to the first branch.
function toggleRow(row) {
  row.open = !row.open;
  while (row.open && row.children.length === 1) {
    row = row.children[0];
    row.open = true;
  }
  renderRows();
}

const isHot = (row) => row.width >= total / 10;

function search(query) {
  const matches = createMatcher(query);
  const callers = new Set();
  let matchedWidth = 0;
  for (const row of rows.values()) {
    const match = matches(row.name);
    row.node.classList.toggle("match", match);
    row.counted = match || row.parent?.counted;
    if (!match) continue;
    if (!row.parent?.counted) matchedWidth += row.width;
    for (let caller = row.parent; caller && !callers.has(caller); caller = caller.parent) callers.add(caller);
  }
  getElement("matched").textContent = query ? `Matched: ${((100 * matchedWidth) / (total || 1)).toFixed(2)}%` : "";
  expandMatching(query ? (row) => callers.has(row) : isHot);
}

getElement("tree").addEventListener("click", (event) => {
  const row = rows.get(event.target.closest("li"));
  if (row && getSelection().isCollapsed) toggleRow(row);
});
getElement("expand").addEventListener("click", () => expandMatching(() => true));
getElement("collapse").addEventListener("click", () => expandMatching(() => false));
getElement("search").addEventListener("input", (event) => search(event.target.value));
expandMatching(isHot);
