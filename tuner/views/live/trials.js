// The table of trials. A row keeps its elements while it is shown, so a refresh never takes a button from under a click.
const ROWS_AT_A_TIME = 50;
const table = { most: ROWS_AT_A_TIME, lines: new Map(), columns: "" };

const ORDERS = {
  newest: (rows) => rows.reverse().sort((a, b) => a.has_ended - b.has_ended || (a.state === "paused") - (b.state === "paused")),
  best: (rows) => rows.sort((a, b) => (a.cost === null) - (b.cost === null) || a.cost - b.cost),
};

function connectTrials() {
  byId("order").addEventListener("change", showTrials);
  byId("filter").addEventListener("change", showTrials);
  byId("more").addEventListener("click", () => {
    table.most *= 2;
    showTrials();
  });
}

function showTrials() {
  if (!search.overview) return;
  const { metrics, space, leader } = search.overview;
  const keys = space.map(({ key }) => key);
  showHeading(["trial", "", "state", "epochs", ...metrics, ...keys, "note"]);

  const state = byId("filter").value;
  const matching = [...search.rows.values()].filter((row) => !state || row.state === state);
  const shown = ORDERS[byId("order").value](matching).slice(0, table.most);
  table.lines = new Map(shown.map((row) => [row.name, table.lines.get(row.name) ?? newLine(row.name)]));
  for (const row of shown) fillLine(table.lines.get(row.name), row, metrics, keys, row.name === leader);

  const body = document.querySelector("#trials tbody");
  const lines = [...table.lines.values()];
  for (const line of [...body.rows].filter((line) => !lines.includes(line))) line.remove();
  lines.forEach((line, index) => body.rows[index] === line || body.insertBefore(line, body.rows[index] ?? null));
  Object.assign(byId("more"), { hidden: shown.length === matching.length, textContent: `Show more of ${matching.length}` });
  showState();
}

function showHeading(names) {
  if (JSON.stringify(names) === table.columns) return;
  table.columns = JSON.stringify(names);
  table.lines.clear();
  document.querySelector("#trials thead").replaceChildren(element("tr", {}, ...names.map((name) => element("th", {}, name))));
}

function newLine(name) {
  const button = (label, needs, act) => {
    const made = element("button", { className: label.toLowerCase(), onclick: () => act(search.rows.get(name)) }, label);
    made.dataset.needs = needs;
    return made;
  };
  const buttons = [button("Log", "server", openLog), button("Copy", "server", openCopy), button("Stop", "driver", openStop)];
  return element("tr", { id: name }, element("td"), element("td", {}, ...buttons));
}

function fillLine(line, row, metrics, keys, leads) {
  line.classList.toggle("leader", leads);
  if (line.shows === row) return;
  line.shows = row;
  const [number, buttons, ...rest] = line.cells;
  number.textContent = row.number;
  buttons.querySelector(".stop").hidden = row.has_ended;
  rest.forEach((cell) => cell.remove());
  const figures = [row.epochs, ...metrics.map((name) => row.scores[name]), ...keys.map((key) => row.settings[key]?.shown)];
  line.append(
    element("td", { className: row.state }, row.state),
    ...figures.map((text) => element("td", {}, text ?? "")),
    element("td", { className: "reason" }, row.note),
  );
}
