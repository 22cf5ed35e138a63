const body = $("ranks").tBodies[0];
const rows = [...body.rows];
const heads = [...$("ranks").tHead.rows[0].cells];

function sortBy(column) {
  const head = heads[column];
  const turned = { ascending: "descending", descending: "ascending" }[head.getAttribute("aria-sort")];
  const order = turned ?? head.dataset.first ?? "ascending";
  for (const each of heads) each.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", order);
  const value = (row) => row.cells[column]?.dataset.value ?? "";
  const compare = column === 1 ? (a, b) => a.localeCompare(b, "en", { numeric: true }) : (a, b) => a - b;
  const sign = order === "ascending" ? 1 : -1;
  // Rows with no figure stay last, whichever way the others go.
  const known = rows.filter((row) => value(row) !== "").sort((a, b) => sign * compare(value(a), value(b)));
  body.append(...known, ...rows.filter((row) => value(row) === ""));
}
heads.forEach((head, column) => head.querySelector("button")?.addEventListener("click", () => sortBy(column)));

$("filter").oninput = $("learning").onchange = () => {
  const words = $("filter").value.toLowerCase().split(/\s+/);
  const named = (row) => words.every((word) => row.dataset.words.toLowerCase().includes(word));
  for (const row of rows) row.hidden = !named(row) || !["", row.dataset.learning].includes($("learning").value);
  const shown = rows.filter((row) => !row.hidden).length;
  $("shown").textContent = shown < rows.length ? `${shown} of ${rows.length} rows` : "";
};

const pairs = JSON.parse($("pairs").textContent);

function showPair() {
  const chosen = [$("baseline").selectedIndex, $("candidate").selectedIndex];
  const line = (tag, cells) => element("tr", {}, cells.map((textContent) => element(tag, { textContent })));
  $("pair").replaceChildren(
    line("th", ["", ...chosen.map((index) => pairs.names[index])]),
    ...pairs.rows.map(([label, ...cells]) => line("td", [label, ...chosen.map((index) => cells[index])])),
  );
  const beyond = `Beyond the first ${pairs.limit} entries, the page has verdicts against the leader only. ` +
    "For this pair, run cleanslide compare on their result files.";
  const [summary, ...lines] = pairs.verdicts[chosen] ?? [chosen[0] === chosen[1] ? "Choose two different entries." : beyond];
  $("verdict").replaceChildren(
    element("p", { className: "finding", textContent: summary }),
    element("ul", {}, lines.map((textContent) => element("li", { textContent }))),
  );
}

if (pairs.names) {
  for (const [id, first] of [["baseline", 1], ["candidate", 0]]) {
    $(id).append(...pairs.names.map((name) => new Option(name)));
    $(id).selectedIndex = first;
    $(id).onchange = showPair;
  }
  showPair();
}
