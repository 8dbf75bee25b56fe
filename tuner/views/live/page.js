// Asks for news every second or two, and shows it. The server has escaped the parts that come as HTML.
const POLL_MS = 1000;
const MOST_POLL_MS = 2500;
const PATIENCE_MS = 20_000;  // for an answer, after which the server counts as lost
// Of the time. The browser may share its cores with the trials, so a large search is refreshed less often.
const SHARE_FOR_NEWS = 0.02;
const SHARE_FOR_PLOTS = 0.02;

const token = new URLSearchParams(location.search).get("token");
const search = { edition: "", version: 0, rows: new Map(), overview: null, heardAt: null, isReachable: false, isFinal: false };
const plots = { version: null, leader: null, drawnAt: null, dueAt: 0, figures: [] };
const shown = { parts: {}, alarm: "", state: "" };
let pollMs = POLL_MS;
let awaitsTheEnd = false;

class Refusal extends Error {}

async function ask(route, query = {}, options = { signal: AbortSignal.timeout(PATIENCE_MS) }) {
  // The browser's cache would hold a request back behind an equal one, which may hang on a connection that was cut.
  const response = await fetch(`${route}?${new URLSearchParams({ ...query, token })}`, { ...options, cache: "no-store" });
  if (response.status === 403) throw new Error("another server has this address now");
  const answer = await response.json();
  if (!response.ok) throw new Refusal(answer.text);
  return answer;
}

async function refresh() {
  if (search.isFinal) return;
  try {
    const began = performance.now();
    const news = await ask("news", { edition: search.edition, version: search.version });
    if (search.isFinal) return;
    search.isReachable = true;
    showNews(news);
    pollMs = Math.min(MOST_POLL_MS, Math.max(POLL_MS, (performance.now() - began) / SHARE_FOR_NEWS));
    awaitTheEnd();
    await Promise.all([refreshPlots(), refreshLog()]);
  } catch (error) {
    search.isReachable = false;
    if (!(error instanceof Refusal)) awaitsTheEnd = false;  // that request may hang on the connection that was cut
    showState(error instanceof Refusal ? error.message : null);
  }
}

// The server of `tuner run` ends with its search. It answers this request first, so a tab in the background, whose
// timers the browser holds up, still gets the result.
async function awaitTheEnd() {
  if (awaitsTheEnd) return;
  awaitsTheEnd = true;
  try {
    let last = null;
    while (!last) last = await ask("end", {}, {});
    Object.assign(search, { isFinal: true, isReachable: false });
    showNews(last.news);
    await showPlots(last.figures);
  } catch {
    awaitsTheEnd = false;  // the next news asks again
  }
}

function showNews({ edition, version, rows, overview }) {
  if (edition !== search.edition) search.rows.clear();
  for (const row of rows ?? []) search.rows.set(row.name, row);
  Object.assign(search, { edition, version, overview: overview ?? search.overview, heardAt: new Date() });
  if (overview) {
    for (const [id, html] of Object.entries(overview.parts)) {
      if (html !== shown.parts[id]) byId(id).innerHTML = html;  // or a selection would be lost
    }
    shown.parts = overview.parts;
    showTable([...search.rows.values(), ...overview.waiting_rows], overview.columns);
  }
  showState();
}

const currentVersion = () => `${search.edition} ${search.version}`;
const hasDriver = () => search.isReachable && !["scoring", "saving", "interrupted", "ended"].includes(search.overview.phase);

async function refreshPlots() {
  const isDue = performance.now() > plots.dueAt || !hasDriver() || plots.leader !== search.overview.columns.leader;
  if (!window.Plotly || currentVersion() === plots.version || !isDue) return;
  const isWarmUp = !plots.figures.length && search.rows.size < 100;  // Plotly's first plot is slow, whatever it holds
  const began = performance.now();
  const figures = await ask("figures");
  if (search.isFinal) return;
  await showPlots(figures);
  plots.dueAt = performance.now() + (isWarmUp ? 5000 : (performance.now() - began) / SHARE_FOR_PLOTS);
}

async function showPlots(figures) {
  Object.assign(plots, { figures, version: currentVersion(), leader: search.overview.columns.leader, drawnAt: new Date() });
  await draw();
  showAgeOfPlots();
}

async function draw() {
  if (!window.Plotly) return;
  await drawPlots(plots.figures, [...search.rows.values()]);
  if (plots.figures.length) performance.mark("drawn");
}

function showAgeOfPlots() {
  const isStale = plots.figures.length > 0 && plots.version !== currentVersion();
  byId("plots-age").classList.toggle("stale", isStale);
  const seconds = Math.round((new Date() - plots.drawnAt) / 1000);
  byId("plots-age").firstElementChild.textContent = isStale ? `These plots are ${seconds} s old.` : "";
}

function showState(problem) {
  const { phase, warning } = search.overview ?? {};
  const isLost = !search.isReachable && !search.isFinal;
  const state = isLost && phase !== "ended" ? "no server" : phase;
  if (state !== shown.state && (isLost || shown.state !== "live" || state !== "finishing")) showReply("");
  shown.state = byId("state").textContent = byId("state").dataset.phase = state;
  document.body.classList.toggle("final", search.isFinal);

  const since = search.heardAt ? `, and shows the search as it was at ${search.heardAt.toLocaleTimeString()}` : "";
  const lost = `This page has lost its server${since}. The search may well be going on. If the page does not come back, \`tuner serve\` gives a new link.`;
  const alarm = problem ?? (state === "no server" ? lost : warning ?? "");
  if (alarm !== shown.alarm) byId("alarm").replaceChildren(...withCode(alarm));  // or it would be read out every second
  byId("alarm").hidden = !alarm;
  shown.alarm = alarm;

  document.querySelectorAll("[data-needs]").forEach(enableIfUsable);
  if (phase === "finishing") byId("finish").disabled = true;
  showAgeOfPlots();
}

function enableIfUsable(button) {
  button.disabled = button.dataset.needs === "driver" ? !hasDriver() : !search.isReachable;
  return button;
}

function withCode(text) {
  return text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
}

function buttonsOfTrial(latestRow) {
  return [["Log", "server", openLog], ["Copy", "server", openCopy], ["Stop", "driver", openStop]].map(([label, needs, act]) => {
    const button = element("button", { className: label.toLowerCase(), onclick: () => act(latestRow()) }, label);
    button.dataset.needs = needs;
    return enableIfUsable(button);
  });
}

// One refresh at a time, so that an old answer never follows a newer one.
let latestRefresh = Promise.resolve();
function refreshSoon() {
  latestRefresh = latestRefresh.then(refresh);
  return latestRefresh;
}

async function poll() {
  if (!document.hidden || !search.overview) await refreshSoon();
  if (!search.isFinal) setTimeout(poll, pollMs);
}

connectTable(buttonsOfTrial);
connectDialogs();
byId("redraw").addEventListener("click", () => {
  plots.dueAt = 0;
  refreshSoon();
});
byId("plotly").addEventListener("load", () => (search.isFinal ? draw() : refreshSoon()));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
poll();
