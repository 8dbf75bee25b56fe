// The dialogs that send requests, and the one that follows a log.
const MOST_LOG_CHARACTERS = 400_000;
const REPLY_MS = 15_000;
let replyTimer = null;
const log = { trial: null, end: 0, text: "" };

function connectDialogs() {
  byId("change-budget").addEventListener("click", openBudget);
  byId("change-range").addEventListener("click", openRanges);
  byId("finish").addEventListener("click", openFinish);
  byId("reply").addEventListener("click", () => showReply(""));
  byId("cancel").addEventListener("click", () => byId("form-dialog").close());
  byId("close-log").addEventListener("click", () => byId("log-dialog").close());
}

// `request` is given the text of the fields that were changed, by name.
function openForm({ title, help, fields = [], verb, request }) {
  const inputs = fields.map(newInput);
  byId("form-title").textContent = title;
  byId("form-help").textContent = help;
  byId("fields").replaceChildren(...fields.map(({ label, hint }, index) =>
    element("label", {}, element("span", {}, label), inputs[index], element("span", { className: "quiet" }, hint ?? ""))));
  showReply("");
  byId("refusal").textContent = "";
  byId("submit").textContent = verb;
  const before = inputs.map((input) => input.value);
  document.querySelector("#form-dialog form").onsubmit = (event) => {
    event.preventDefault();
    const changed = inputs.filter((input, index) => input.value !== before[index]);
    send(request(Object.fromEntries(changed.map((input) => [input.name, input.value]))));
  };
  byId("form-dialog").showModal();
}

function newInput({ name, value, choices }) {
  if (!choices) return element("input", { name, value: value ?? "", autocomplete: "off" });
  const own = choices.some(({ typed }) => typed === value) ? [] : [{ typed: value ?? "", shown: value ?? "" }];
  const select = element("select", { name }, ...[...own, ...choices].map(({ typed, shown }) => new Option(shown, typed)));
  select.value = value ?? "";
  return select;
}

async function send(request) {
  byId("submit").disabled = true;
  try {
    const headers = { "Content-Type": "application/json" };
    const answer = await ask("requests", {}, { method: "POST", headers, body: JSON.stringify(request) });
    byId("form-dialog").close();
    showReply(answer.text);
    refreshSoon();
  } catch (error) {
    byId("refusal").textContent = error instanceof Refusal ? error.message : "The page's server did not answer.";
  }
  byId("submit").disabled = false;
}

// It goes after a while, or as soon as the search's state has changed.
function showReply(text) {
  byId("reply").replaceChildren(...(text ? withCode(text) : []));
  clearTimeout(replyTimer);
  if (text) replyTimer = setTimeout(showReply, REPLY_MS, "");
}

function openStop(row) {
  openForm({
    title: `Stop ${row.label}?`,
    help: `${row.price_of_stop} It ends now, and cannot go on later.`,
    verb: row.price_of_stop ? "Stop it all the same" : "Stop it",
    request: () => ({ kind: "stop run", name: row.name }),
  });
}

function openFinish() {
  openForm({
    title: "Finish the search?",
    help: "Nothing new starts. Running trials end in their own time; then come the confirmation and the results.",
    verb: "Finish",
    request: () => ({ kind: "finish" }),
  });
}

function openCopy(row) {
  const label = ({ key, when }) => (when ? `${key} (when ${when})` : key);
  openForm({
    title: `Try trial ${row.number} with changes`,
    help: "It starts as soon as a worker is free. A number may lie outside its range.",
    fields: search.overview.settings.space.map((param) =>
      ({ name: param.key, label: label(param), value: row.settings[param.key]?.typed, choices: param.choices })),
    verb: "Try it",
    request: (values) => ({ kind: "add", like: row.number, values }),
  });
}

// A field holds the value that the waiting requests will give it, and says so.
function withWaiting(fieldsOf) {
  const now = new Map(fieldsOf(search.overview.settings_now).map(({ name, value }) => [name, value]));
  return fieldsOf(search.overview.settings).map((field) => {
    const before = now.get(field.name);
    return field.value === before ? field : { ...field, hint: `This waits for a driver. Until then it is ${before ?? "not set"}.` };
  });
}

function openBudget() {
  const labels = { trainings: "Trainings in all", trials: "Trials", epochs: "Epochs", time_limit: "Time (seconds, or 90m, 2h)", concurrency: "Trials at once" };
  openForm({
    title: "Change the budget",
    help: "Each is for the whole search. The first that is reached stops new trials. Empty is the default.",
    fields: withWaiting(({ budget }) => Object.entries(labels).map(([key, label]) => ({ name: `search.${key}`, label, value: budget[key] }))),
    verb: "Change it",
    request: (values) => ({ kind: "set", values }),
  });
}

function openRanges() {
  const fieldsOf = ({ key, low, high, choices }) => (choices
    ? [{ name: `space.${key}.choices`, label: `${key}: choices`, value: `[${choices.map(({ typed }) => typed).join(", ")}]` }]
    : Object.entries({ low, high }).map(([end, value]) => ({ name: `space.${key}.${end}`, label: `${key}: ${end}`, value })));
  openForm({
    title: "Change a range",
    help: "Earlier trials stay, and still teach the sampler.",
    fields: withWaiting(({ space }) => space.flatMap(fieldsOf)),
    verb: "Change it",
    request: (values) => ({ kind: "set", values }),
  });
}

function openLog(row) {
  Object.assign(log, { trial: row.name, end: 0, text: "" });
  byId("log-title").textContent = `logs/${row.name}.log`;
  byId("log").textContent = "";
  byId("log-dialog").showModal();
  refreshSoon();
}

async function refreshLog() {
  if (!byId("log-dialog").open) return;
  const { trial, end } = log;
  const part = await ask("log", { trial, start: end });
  if (trial !== log.trial || end !== log.end) return;
  const box = byId("log");
  const isAtTheEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 20;
  const before = part.start === end ? log.text : "[…]\n";
  Object.assign(log, { text: (before + part.text).slice(-MOST_LOG_CHARACTERS), end: part.end });
  const text = log.text + part.last_line;
  if (text !== box.textContent) box.textContent = text;  // or a selection would be lost
  if (isAtTheEnd) box.scrollTop = box.scrollHeight;
}
