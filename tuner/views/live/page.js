// Asks for news every second or two, and shows it. Whatever comes from the search is put in as text, never as HTML.
const POLL_MS = 1000;
// Of the time. The browser may share its cores with the trials, so a large search is refreshed less often.
const SHARE_FOR_NEWS = 0.02;
const SHARE_FOR_PLOTS = 0.02;
const MOST_POLL_MS = 2500;

const token = new URLSearchParams(location.search).get("token");
const search = { edition: "", version: 0, rows: new Map(), overview: null, isReachable: false, alarm: "", pollMs: POLL_MS };
const plots = { version: null, dueAt: 0, figures: [] };

function byId(id) {
  return document.getElementById(id);
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function withCode(text) {
  return text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
}

class Refusal extends Error {}

async function ask(route, query = {}, options = {}) {
  const response = await fetch(`${route}?${new URLSearchParams({ ...query, token })}`, options);
  if (response.status === 403) throw new Error("another server has this address now");
  const answer = await response.json();
  if (!response.ok) throw new Refusal(answer.text);
  return answer;
}

async function refresh() {
  try {
    const began = performance.now();
    const news = await ask("news", { edition: search.edition, version: search.version });
    search.isReachable = true;
    if (news.edition !== search.edition) search.rows.clear();
    for (const row of news.rows ?? []) search.rows.set(row.name, row);
    Object.assign(search, { edition: news.edition, version: news.version, overview: news.overview ?? search.overview });
    if (news.overview) {
      showOverview(news.overview);
      showTrials();
    }
    showState();
    search.pollMs = Math.min(MOST_POLL_MS, Math.max(POLL_MS, (performance.now() - began) / SHARE_FOR_NEWS));
    await Promise.all([refreshPlots(), refreshLog()]);
  } catch (error) {
    search.isReachable = false;
    showState(error instanceof Refusal ? error.message : null);
  }
}

async function refreshPlots() {
  const version = `${search.edition} ${search.version}`;
  const isDue = performance.now() > plots.dueAt || !search.overview.is_live;
  if (!window.Plotly || version === plots.version || !isDue) return;
  const isFirst = !plots.figures.length;
  const began = performance.now();
  plots.version = version;
  plots.figures = await ask("figures");
  await draw();
  const isWarmUp = isFirst && search.rows.size < 100;  // Plotly's first plot is slow, whatever it holds
  plots.dueAt = performance.now() + (isWarmUp ? 5000 : (performance.now() - began) / SHARE_FOR_PLOTS);
}

async function draw() {
  const curves = [...search.rows.values()].map((row) => row.curve).filter(Boolean);
  await drawPlots(document.querySelector(".plots"), plots.figures, curves);
  if (plots.figures.length) performance.mark("drawn");
}

function showState(problem) {
  const { is_live, has_ended, is_finishing } = search.overview ?? {};
  const hasDriver = search.isReachable && is_live;
  const isOver = has_ended && !is_live;
  const state = hasDriver ? (is_finishing ? "finishing" : "live") : isOver ? "ended" : "no driver";
  Object.assign(byId("state"), { textContent: state, className: `badge ${state}` });
  if (!hasDriver) byId("time-left").textContent = "";

  const sentences = [];
  if (!hasDriver && !isOver) sentences.push("The driver has gone. The same `tuner run` command goes on from here.");
  if (!search.isReachable) sentences.push("This page is no longer updated. `tuner serve` gives a new link.");
  if (!search.isReachable && isOver) sentences.unshift("The search has ended.");
  const alarm = problem ?? sentences.join(" ");
  if (alarm !== search.alarm) byId("alarm").replaceChildren(...withCode(alarm));  // or it would be read out every second
  byId("alarm").hidden = !alarm;
  search.alarm = alarm;

  for (const button of document.querySelectorAll("[data-needs]")) {
    button.disabled = button.dataset.needs === "driver" ? !hasDriver : !search.isReachable;
  }
  if (is_finishing) byId("finish").disabled = true;
}

function showOverview(overview) {
  document.title = `${overview.name} · tuner`;
  byId("name").textContent = overview.name;
  byId("budget").value = overview.budget_used;
  byId("time-left").textContent = overview.time_left ? `about ${overview.time_left} left` : "";
  byId("tally").textContent = `${Math.round(100 * overview.budget_used)}% of the budget: ${overview.tally}`;
  byId("conclusion").replaceChildren(...withCode(overview.conclusion));
  showLeader(overview);
  const waiting = overview.waiting.map((request) => ["waiting", "", request]);
  const entries = [...overview.history.map(({ when, who, what }) => [when, who, what]), ...waiting];
  byId("steering").hidden = !entries.length;
  byId("history").replaceChildren(...entries.map(([when, who, what]) =>
    element("tr", {}, element("td", {}, when), element("td", {}, who), element("td", { className: "reason" }, what))));
}

function showLeader({ leader, baseline, metrics, space }) {
  const line = (title, name) => {
    const row = search.rows.get(name);
    const cells = [row.state, ...metrics.map((metric) => row.scores[metric]), ...space.map(({ key }) => row.settings[key]?.shown)];
    return element("tr", {}, element("th", {}, `${title} (trial ${row.number})`), ...cells.map((text) => element("td", {}, text ?? "")));
  };
  const lines = [];
  if (leader) lines.push(line(leader === baseline ? "The baseline leads" : "Leader", leader));
  if (baseline && baseline !== leader) lines.push(line("Baseline", baseline));
  const heading = ["", "state", ...metrics, ...space.map(({ key }) => key)].map((name) => element("th", {}, name));
  byId("best").replaceChildren(...(lines.length ? [element("thead", {}, element("tr", {}, ...heading)), element("tbody", {}, ...lines)] : []));
}

// One refresh at a time, so that an old answer never follows a newer one.
let latestRefresh = Promise.resolve();
function refreshSoon() {
  latestRefresh = latestRefresh.then(refresh);
  return latestRefresh;
}

async function poll() {
  if (!document.hidden || !search.overview) await refreshSoon();
  setTimeout(poll, search.pollMs);
}

connectTrials();
connectDialogs();
byId("plotly").addEventListener("load", refreshSoon);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
poll();
