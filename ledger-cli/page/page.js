// Shows the model that a report holds, or keeps asking the server for a newer one.

const REFRESH_MS_MIN = 150;
const RETRY_MS = 2000;

/** @param {Verdict} verdict */
function showVerdict({ verdict, complete, headline, vouchedBy, head, faults, omissions }) {
  const card = byId("verdict");
  const intact = !complete
    ? "Intact, but incomplete"
    : vouchedBy.length === 0
      ? "Intact, but not vouched for"
      : "Intact";
  const label = { intact, "cut-short": "Cut short", changed: "CHANGED" }[verdict];
  card.className = `card ${verdict !== "intact" ? "bad" : label === "Intact" ? "good" : "warn"}`;
  card.hidden = false;
  fill(card, [label, headline, vouchedBy, head, faults, omissions], () => {
    const lines = [
      make("p", "", headline.replace(/^(intact|cut short|CHANGED): /, "")),
      ...vouchedBy.map((voucher) => make("p", "faint", "Vouched for by ", make("code", "", voucher))),
      head && make("p", "faint", "Last hash ", make("code", "", head)),
      ...faults.map((fault) => make("p", "alarm", fault)),
      ...omissions.map((omission) => make("p", "note", omission)),
    ];
    return [make("strong", "", label), make("div", "", ...lines)];
  });
}

/** @param {Model["totals"]} totals */
function showTotals({ sent, received, flows, destinations, denied, failed }) {
  const totals = {
    Sent: sent,
    Received: received,
    Flows: flows,
    Destinations: destinations,
    Denied: denied,
    Failed: failed,
  };
  fill(byId("totals"), totals, () =>
    Object.entries(totals).map(([name, value]) =>
      make("div", "", make("dt", "", name), make("dd", name === "Denied" && value ? "alarm" : "", value)),
    ),
  );
}

/**
 * @param {((filters: Record<string, string>) => void) | null} narrow Sets filters, on a live page.
 * @returns {(model: Model) => void}
 */
function makeView(narrow) {
  const tables = new Tables(narrow && ((name, value) => narrow({ [name]: value })));
  /** @type {ConstructorParameters<typeof Chart>[1]} */
  const zoom =
    narrow && ((since, until) => narrow({ since: since.toISOString(), until: until.toISOString() }));
  /** @type {Chart | undefined} */
  let chart;
  return (model) => {
    document.title = `${model.title} · vpnw`;
    byId("title").textContent = model.title;
    byId("span").textContent = model.span ?? "Nothing was recorded in this time.";
    byId("asked").textContent = model.asked;
    byId("answer").hidden = false;
    showVerdict(model.verdict);
    fill(byId("alarms"), model.alarms, () => model.alarms.map((alarm) => make("li", "", alarm)));
    showTotals(model.totals);
    byId("timeline").hidden = model.timeline === null;
    if (model.timeline) {
      chart ??= new Chart(model.timeline, zoom);
      chart.show(model.timeline);
    }
    tables.show(model);
  };
}

/**
 * An answer that could not be renewed is dimmed, and loses its verdict.
 * @param {string | null} why
 */
function showFailure(why) {
  Object.assign(byId("failure"), { textContent: why, hidden: why === null });
  if (why !== null) Object.assign(byId("status"), { textContent: "", className: "" });
  byId("answer").className = why === null ? "" : "stale";
  if (why !== null) byId("verdict").hidden = true;
}

/**
 * Each request waits at the server until there is something new.
 * @param {URLSearchParams} filters
 * @param {AbortSignal} signal
 * @param {(model: Model) => void} show
 */
async function keepUp(filters, signal, show) {
  const headers = { Authorization: `Bearer ${filters.get("token")}` };
  filters.delete("token");
  while (!signal.aborted) {
    let pauseMs = RETRY_MS;
    try {
      const response = await fetch(`api/page?${filters}`, { headers, signal });
      if (response.status === 204) continue;
      filters.delete("shown");
      if (response.ok) {
        /** @type {LiveModel} */
        const model = await response.json();
        showFailure(null);
        show(model);
        byId("status").textContent = model.isBeingWritten ? "Live" : "Watching; no recorder is writing";
        byId("status").className = model.isBeingWritten ? "live" : "";
        filters.set("shown", `${model.version}`);
        // A large book leaves the server time for other work.
        pauseMs = Math.max(REFRESH_MS_MIN, model.tookMs);
      } else {
        /** @type {{ error: string }} */
        const { error } = await response.json();
        showFailure(response.status === 503 ? `Cannot check: ${error}` : error.replaceAll("--", ""));
        if (response.status === 400) return;
      }
    } catch {
      filters.delete("shown");
      if (!signal.aborted) showFailure("The server does not answer, so this page is out of date.");
    }
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
  }
}

/** The filters live in the URL, so that Back and a bookmark work. */
function goLive() {
  const form = /** @type {HTMLFormElement} */ (byId("filters"));
  const inputs = [...form.querySelectorAll("input")];
  let asking = new AbortController();

  /** @param {Record<string, string>} filters */
  function narrow(filters) {
    const query = new URLSearchParams(location.search);
    for (const [name, value] of Object.entries(filters)) {
      if (value) query.set(name, value);
      else query.delete(name);
    }
    history.pushState(null, "", `?${query}`);
    ask();
  }
  const show = makeView(narrow);

  function ask() {
    const query = new URLSearchParams(location.search);
    for (const input of inputs) input.value = query.getAll(input.name).join(",");
    byId("answer").className = "stale";
    asking.abort();
    asking = new AbortController();
    keepUp(query, asking.signal, show);
  }

  for (const type of ["submit", "reset"]) {
    form.addEventListener(type, (event) => {
      event.preventDefault();
      narrow(
        Object.fromEntries(inputs.map((input) => [input.name, type === "reset" ? "" : input.value.trim()])),
      );
    });
  }
  addEventListener("popstate", ask);
  form.hidden = false;
  ask();
}

/** @type {Model | null} */
const report = JSON.parse(byId("data").textContent ?? "null");
if (report) {
  byId("status").textContent = `Checked ${report.made}`;
  makeView(null)(report);
} else {
  goLive();
}
