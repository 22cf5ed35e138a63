const SHEET = 60;
const review = JSON.parse($("review").textContent);
const sheets = Math.max(1, Math.ceil(review.patches.length / SHEET));

// Clicks outlive a reload, where the browser lets a local page store anything.
function stored(action) {
  try { return action(localStorage); } catch { return null; }
}
const excluded = new Set(stored((store) => JSON.parse(store.getItem(review.key))) ?? review.excluded);

function changed() {
  stored((store) => store.setItem(review.key, JSON.stringify([...excluded])));
  $("count").textContent = `${excluded.size} excluded`;
  for (const button of $("sheet").children) button.setAttribute("aria-pressed", excluded.has(button.title));
}

function tile(patch) {
  const quarters = patch.quarters.map((index) => element("img", { src: review.pictures[index], alt: "" }));
  const onclick = () => {
    if (!excluded.delete(patch.line)) excluded.add(patch.line);
    changed();
  };
  return element("button", { title: patch.line, onclick }, [
    element("span", { className: "quarters" }, quarters),
    element("span", { className: "soft", textContent: (patch.likely ? "Likely ink. " : "") + patch.slide }),
  ]);
}

function show(number) {
  $("number").selectedIndex = number;
  $("back").disabled = number === 0;
  $("on").disabled = number === sheets - 1;
  $("sheet").replaceChildren(...review.patches.slice(number * SHEET, (number + 1) * SHEET).map(tile));
  scrollTo(0, 0);
  changed();
}

$("number").append(...Array.from({ length: sheets }, (_, index) => new Option(`Sheet ${index + 1} of ${sheets}`)));
$("number").onchange = () => show($("number").selectedIndex);
$("back").onclick = () => show($("number").selectedIndex - 1);
$("on").onclick = () => show($("number").selectedIndex + 1);
$("likely").onclick = () => {
  for (const patch of review.patches) if (patch.likely) excluded.add(patch.line);
  changed();
};
$("save").onclick = () => {
  const text = review.header + [...excluded].sort().join("");
  // Spreadsheets know UTF-8 only by its mark.
  const file = new Blob([/[^\0-\x7f]/.test(text) ? "\ufeff" : "", text], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "ink.csv" }).click();
};
show(0);
