const draw = () => drawPlots(document.querySelector(".plots"), figures, curves);
if (figures.length) {
  draw();
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
}

const headers = [...document.querySelectorAll("#trials thead th")];
headers.forEach((header, column) => header.addEventListener("click", () => {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  headers.forEach((other) => other.removeAttribute("aria-sort"));
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const body = document.querySelector("#trials tbody");
  const rows = [...body.rows].map((row) => {
    const cell = row.cells[column];
    return { row, number: parseFloat(cell.dataset.order), text: cell.textContent };
  });
  // Empty cells go last either way.
  rows.sort((a, b) => !a.text - !b.text || sign * (a.number - b.number || a.text.localeCompare(b.text)));
  body.append(...rows.map(({ row }) => row));
}));
