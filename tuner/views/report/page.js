function draw() {
  const style = getComputedStyle(document.documentElement);
  const colour = (name) => style.getPropertyValue(`--${name}`).trim();
  document.querySelectorAll(".plot").forEach((element, index) => {
    const themed = (key, value) => (key === "color" ? colour(value) : value);
    const { data, layout } = JSON.parse(JSON.stringify(figures[index]), themed);
    for (const axis of [layout.xaxis, layout.yaxis]) {
      Object.assign(axis, { gridcolor: colour("grid"), zeroline: false });
    }
    layout.yaxis.automargin = "left";
    layout.xaxis.showgrid = !layout.shapes?.length;  // or grid lines would pass for rungs
    Plotly.react(element, data, {
      ...layout,
      paper_bgcolor: colour("paper"),
      plot_bgcolor: colour("paper"),
      font: { color: colour("ink"), family: "system-ui, sans-serif" },
      margin: { l: 50, r: 10, t: layout.yaxis.type === "category" ? 10 : 45, b: 55 },
      legend: { orientation: "h", y: 1, yanchor: "bottom" },
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",  // a finger must still scroll the page
    }, { responsive: true, displayModeBar: false });
  });
}
draw();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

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
