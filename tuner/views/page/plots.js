// Draws the figures of plots/*.py. The first stands under the answer, and the others follow its tables.
function drawPlots(figures, rows) {
  const curves = rows.map((row) => row.curve).filter(Boolean);
  const [first, others] = document.querySelectorAll(".plots");
  return Promise.all([drawInto(first, figures.slice(0, 1), curves), drawInto(others, figures.slice(1), curves)]);
}

// Reuses what it drew there before.
function drawInto(container, figures, curves) {
  while (container.children.length > figures.length) {
    Plotly.purge(container.lastElementChild.querySelector(".plot"));
    container.lastElementChild.remove();
  }
  // All frames first: a plot takes the width that it finds, and each new one could change that.
  const frames = figures.map((_, index) => container.children[index] ?? container.appendChild(newFrame()));
  return Promise.all(figures.map((figure, index) => {
    const [title, note] = frames[index].querySelectorAll("figcaption span");
    title.textContent = `${figure.title} `;
    note.textContent = figure.note;
    return drawPlot(frames[index].querySelector(".plot"), figure, curves);
  }));
}

function newFrame() {
  const frame = document.createElement("figure");
  frame.innerHTML = '<figcaption><span></span><span class="quiet"></span></figcaption><div class="plot"></div>';
  return frame;
}

function drawPlot(element, figure, curves) {
  const style = getComputedStyle(document.documentElement);
  const colour = (name) => style.getPropertyValue(`--${name.replace(" ", "-")}`).trim();
  const themed = (key, value) => (key === "color" ? colour(value) : value);
  const { data, layout } = JSON.parse(JSON.stringify(figure), themed);
  const traces = data.flatMap((trace) => (trace.takes ? withPoints(trace, figure, curves) : trace));
  for (const axis of [layout.xaxis, layout.yaxis]) {
    Object.assign(axis, { gridcolor: colour("grid"), zeroline: false, exponentformat: "e" });
  }
  layout.yaxis.automargin = "left";
  layout.xaxis.showgrid = !layout.shapes?.length;  // or grid lines would pass for rungs
  return Plotly.react(element, traces, {
    ...layout,
    uirevision: figure.title,  // a zoom outlasts new data
    paper_bgcolor: colour("paper"),
    plot_bgcolor: colour("paper"),
    font: { color: colour("ink"), family: "system-ui, sans-serif" },
    margin: { l: 50, r: 10, t: layout.yaxis.type === "category" ? 10 : 45, b: 55 },
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",  // a finger must still scroll the page
  }, { responsive: true, displayModeBar: false });
}

// A curve of one point has no line, so those get a trace of marks beside the trace of lines.
function withPoints({ takes, ...trace }, figure, curves) {
  const isTaken = (curve) => Object.entries(takes).every(([key, value]) => curve[key] === value);
  const taken = curves.filter((curve) => curve.values[figure.curve] && isTaken(curve));
  const isALine = (curve) => curve.values[figure.curve].filter((value) => value !== null).length > 1;
  const groups = { lines: taken.filter(isALine), markers: taken.filter((curve) => !isALine(curve)) };
  return Object.entries(groups).filter(([, group]) => group.length).map(([mode, group], index) => ({
    ...trace,
    mode,
    legendgroup: trace.name,
    showlegend: index === 0,
    x: group.flatMap((curve) => [...curve.epochs, null]),
    y: group.flatMap((curve) => [...curve.values[figure.curve], null]),
    customdata: group.flatMap((curve) => Array(curve.epochs.length + 1).fill(curve.number)),
    hovertemplate: `trial %{customdata}, ${figure.layout.xaxis.title.text} %{x}: %{y}`,
  }));
}
