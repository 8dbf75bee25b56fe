// The table of trials. Whatever comes from the search is put in as text, never as HTML.
// A trial keeps its elements while it is shown, so a refresh never takes a button from under a click.
const ROWS_AT_A_TIME = 50;
const table = { rows: [], columns: [], leader: null, most: ROWS_AT_A_TIME, lines: new Map(), sorting: null, buttonsOf: null };

function byId(id) {
  return document.getElementById(id);
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const isUnderWay = (row) => !row.has_ended && row.state !== "paused";
const firstIf = (test) => (a, b) => test(b) - test(a);
const ORDERS = {
  newest: (rows) => rows.reverse().sort((a, b) => a.has_ended - b.has_ended || isUnderWay(b) - isUnderWay(a)),
  best: (rows) => rows
    .sort((a, b) => a.cost - b.cost)
    .sort(firstIf((row) => row.is_finished))
    .sort(firstIf((row) => row.cost !== null))
    .sort(firstIf((row) => row.name === table.leader)),
  column: (rows) => {
    const { column, sign } = table.sorting;
    const cells = rows.map((row) => ({ row, text: column.cell(row)?.typed ?? "" }));
    cells.sort((a, b) => !a.text - !b.text || sign * (a.text - b.text || a.text.localeCompare(b.text)));  // empty ones last
    return cells.map(({ row }) => row);
  },
};

// `buttonsOf` returns the buttons of a trial, given a function that returns its latest row.
function connectTable(buttonsOf = () => []) {
  table.buttonsOf = buttonsOf;
  for (const id of ["order", "filter", "words"]) byId(id).addEventListener("input", drawTable);
  byId("more").addEventListener("click", () => {
    table.most *= 2;
    drawTable();
  });
}

function showTable(rows, { metrics, keys, leader, epoch }) {
  const own = (name, key) => ({ name, cell: (row) => (row[key] === null ? null : { shown: `${row[key]}`, typed: `${row[key]}` }) });
  const columns = [
    own("trial", "number"),
    ...metrics.map((name) => ({ name, cell: (row) => row.scores[name] })),  // first, so that a phone shows them
    own("state", "state"),
    own(`${epoch}s`, "epochs"),
    own(`best ${epoch}`, "best_epoch"),
    ...keys.map((name) => ({ name, cell: (row) => row.settings[name] })),
  ];
  const names = (list) => JSON.stringify(list.map(({ name }) => name));
  if (names(columns) !== names(table.columns)) {
    table.columns = columns;
    table.lines.clear();
    byId("trials").tHead.replaceChildren(element("tr", {}, ...columns.map(newHeading)));
  }
  Object.assign(table, { rows, leader });
  drawTable();
}

function newHeading(column) {
  const sort = () => {
    const isAscending = byId("order").value === "column" && table.sorting.column === column && table.sorting.sign > 0;
    table.sorting = { column, sign: isAscending ? -1 : 1 };
    byId("order").value = "column";
    drawTable();
  };
  return element("th", {}, element("button", { onclick: sort }, column.name));
}

function drawTable() {
  const [order, state, words] = ["order", "filter", "words"].map((id) => byId(id).value.toLowerCase());
  const textOf = (row) => [row.note, ...table.columns.map((column) => column.cell(row)?.shown)].join(" ").toLowerCase();
  const matching = table.rows.filter((row) => (!state || row.state === state) && (!words || textOf(row).includes(words)));
  const shown = ORDERS[order](matching).slice(0, table.most);
  table.lines = new Map(shown.map((row) => [row.name, table.lines.get(row.name) ?? newLine(row)]));
  for (const row of shown) fillLine(table.lines.get(row.name), row);

  const frame = byId("trials");
  const lines = [...table.lines.values()];
  for (const line of [...frame.tBodies].filter((line) => !lines.includes(line))) line.remove();
  lines.forEach((line, index) => frame.tBodies[index] === line || frame.insertBefore(line, frame.tBodies[index] ?? null));
  [...frame.tHead.querySelectorAll("th")].forEach((heading, index) => {
    const isSorted = order === "column" && table.sorting.column === table.columns[index];
    heading.ariaSort = isSorted ? (table.sorting.sign > 0 ? "ascending" : "descending") : null;
  });
  byId("no-match").hidden = matching.length > 0 || table.rows.length === 0;
  byId("why-first").hidden = order !== "best";
  Object.assign(byId("more"), { hidden: shown.length === matching.length, textContent: `Show more of ${matching.length}` });
}

// The note has a line of its own, so that no number of columns can push it out of view.
function newLine(row) {
  const line = element("tbody", { id: row.name, shows: null }, element("tr"));
  const buttons = row.state === "waiting" ? [] : table.buttonsOf(() => line.shows);
  const below = element("div", { className: "below" }, ...buttons, element("span", { className: "note" }));
  line.append(element("tr", {}, element("td", { colSpan: table.columns.length }, below)));
  return line;
}

function fillLine(line, row) {
  line.classList.toggle("leader", row.name === table.leader);
  if (line.shows === row) return;
  line.shows = row;
  line.dataset.state = row.state;
  line.classList.toggle("ended", row.has_ended);
  const cellOf = ({ name, cell }) => element("td", { className: name === "state" ? "state" : "" }, cell(row)?.shown ?? "");
  line.rows[0].replaceChildren(...table.columns.map(cellOf));
  line.querySelector(".note").textContent = row.note;
}
