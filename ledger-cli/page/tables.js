// The tables: what their columns are, and how one is folded and searched.

const FOLDED_ROWS = 12;
/** Deeper processes are indented no further. */
const DEPTH_MAX = 16;

/**
 * @template Row
 * @typedef {[title: string, className: string, cell: (row: Row) => Content]} Column
 */

/**
 * @template Row
 * @typedef {object} Table
 * @property {string} title
 * @property {Column<Row>[]} columns
 * @property {string} [empty] What to say if it has no rows. Without this it is left out.
 * @property {string | null} [remark]
 * @property {(rows: Row[]) => Row[]} [fold] The rows to show at first, if not simply the first few.
 * @property {(rows: Row[], all: Row[]) => Row[]} [inContext] Adds the rows without which these would mislead.
 */

class Tables {
  /** @param {((name: string, value: string) => void) | null} narrow Sets one filter, on a live page. */
  constructor(narrow) {
    this.narrow = narrow;
    /** @type {Set<string>} */
    this.unfolded = new Set();
    this.find = /** @type {HTMLInputElement} */ (byId("find"));
    this.redraw = () => {};
    this.find.addEventListener("input", () => this.redraw());
  }

  /** @param {Model} model */
  show(model) {
    this.redraw = () => this.show(model);
    this.table("destinations", model.destinations, {
      title: "Destinations",
      empty: "No destinations.",
      remark: model.door,
      fold: (rows) => [...firstFew(rows), ...firstFew(rows.slice(FOLDED_ROWS).filter((row) => row.alarming))],
      columns: [
        ["Sent", "number", sentBar],
        ["Received", "number", (row) => row.received],
        ["Flows", "number", (row) => row.flows],
        ["Name", "name", (row) => this.name(row)],
        ["Address", "name mono", (row) => this.filterBy("ip", row.ip, row.address)],
        ["Programs", "wrap", (row) => row.programs],
        ["First", "tight faint", (row) => row.first],
        ["Last", "tight faint", (row) => row.last],
        ["Notes", "wrap", (row) => make("span", row.alarming ? "alarm" : "note", row.notes)],
      ],
    });
    this.table("lookups", model.lookups, {
      title: "Looked up, but not contacted",
      columns: [
        ["In labels", "number", (row) => row.labelBytes],
        ["Questions", "number", (row) => row.questions],
        ["Domain", "name", (row) => make("b", "", this.filterBy("host", row.domain, row.domain))],
        ["Names", "name", lookedUpNames],
        ["Programs", "wrap", (row) => row.programs],
        ["Notes", "tight", (row) => make("span", "alarm", row.suspicious ? "MAY CARRY DATA" : "")],
      ],
    });
    /** @type {Column<Flow>[]} */
    const flowColumns = [
      ["Time", "tight faint", (row) => row.time],
      ["Flow", "number faint", (row) => row.conn],
      ["Program", "wrap", (row) => make("span", "", row.program, " ", this.pid(row.pid))],
      ["Name", "name", (row) => this.name(row)],
      ["Address", "name mono", (row) => row.address],
    ];
    this.table("denials", model.denials, {
      title: "Denials",
      columns: [
        ...flowColumns,
        [
          "Why",
          "name",
          (row) => make("span", "", make("p", "alarm", row.rule), make("p", "faint", row.reason)),
        ],
      ],
    });
    this.table("decisions", model.decisions, {
      title: "Decisions",
      columns: [
        ["Time", "tight faint", (row) => row.time],
        ["Chain", "wrap", (row) => row.chain],
        ["Wallet", "wrap mono", (row) => row.wallet],
        ["Verdict", "tight", (row) => make("b", row.verdict === "executed" ? "" : "note", row.verdict)],
        ["Action", "wrap", (row) => row.action],
        ["Reason", "name", (row) => row.reason],
        ["Transaction", "wrap mono", (row) => row.tx],
        ["Plan hash", "tight mono", (row) => titled(row.planHash, `${row.planHash.slice(0, 12)}…`)],
      ],
    });
    this.table("processes", model.processes, {
      title: "Processes",
      fold: (rows) => firstFew([...rows].sort((one, other) => other.bytesUp - one.bytesUp)),
      inContext: withAncestors,
      columns: [
        ["Sent", "number", (row) => make("b", "", row.sent)],
        ["Flows", "number", (row) => row.flows],
        ["Pid", "number", (row) => this.pid(row.pid)],
        ["Command", "name mono", command],
        ["Started", "tight faint", (row) => row.started],
        ["Ended", "tight faint", (row) => row.ending],
      ],
    });
    this.table("flows", model.flows, {
      title: "Latest flows",
      remark: "vpnw log --conn FLOW tells one flow's story.",
      columns: [
        ...flowColumns,
        ["Sent", "number", (row) => row.sent],
        ["Received", "number", (row) => row.received],
        [
          "Outcome",
          "tight",
          (row) => make("span", row.outcome === "denied" ? "alarm" : "faint", row.outcome),
        ],
      ],
    });
  }

  /**
   * @template {object} Row
   * @param {string} id
   * @param {Excerpt<Row>} excerpt
   * @param {Table<Row>} table
   */
  table(id, { items, more }, { title, columns, empty, remark, fold, inContext }) {
    const sought = this.find.value.trim().toLowerCase();
    const found = items.filter((row) => !sought || wordsOf(row).toLowerCase().includes(sought));
    const chosen = this.unfolded.has(id) ? found : (fold ?? firstFew)(found);
    const rows = inContext?.(chosen, items) ?? chosen;
    const folded = new Set(found);
    for (const row of rows) folded.delete(row);
    const section = byId(id);
    section.hidden = items.length === 0 && !empty;
    fill(section, [rows, found.length, items.length, more, remark], () => {
      const total = (items.length + more).toLocaleString("en");
      const count = found.length < items.length ? `${found.length} of ${total}` : total;
      const heading = make("h2", "", title, make("span", "tag", count));
      const head = make(
        "tr",
        "",
        ...columns.map(([name, kind]) => make("th", kind.replace("mono", ""), name)),
      );
      const body = rows.map((row) =>
        make("tr", "", ...columns.map(([, kind, cell]) => make("td", kind, cell(row)))),
      );
      const footer = make("p", "footer");
      if (folded.size > 0) {
        const unfold = () => {
          this.unfolded.add(id);
          this.redraw();
        };
        footer.append(button("more", `Show ${folded.size} more`, unfold), " \u2003");
      }
      if (more > 0) {
        const remedy = this.narrow
          ? "The filters at the top reach them."
          : "A report with filters can show them.";
        footer.append(
          `${more.toLocaleString("en")} more are not on this page, and are not searched. ${remedy}`,
        );
      }
      return [
        make("div", "heading", heading, make("p", "faint", remark ?? "")),
        rows.length > 0
          ? make("div", "scroll", make("table", "", make("thead", "", head), make("tbody", "", ...body)))
          : make("p", "faint", items.length > 0 ? "No row holds this text." : (empty ?? "")),
        footer,
      ];
    });
  }

  /**
   * @param {string} name
   * @param {string | null} value
   * @param {string} label
   * @returns {Content}
   */
  filterBy(name, value, label) {
    const { narrow } = this;
    return narrow && value ? button("", label, () => narrow(name, value)) : label;
  }

  /**
   * @param {number | null} pid
   * @returns {Content}
   */
  pid(pid) {
    return pid === null ? null : make("span", "faint", this.filterBy("pid", `${pid}`, `${pid}`));
  }

  /**
   * @param {Named} row
   * @returns {Content}
   */
  name({ host, source }) {
    if (host === null) return make("span", "faint", "no name seen");
    return make("span", "", make("b", "", this.filterBy("host", host, host)), make("span", "tag", source));
  }
}

/**
 * @template Row
 * @param {Row[]} rows
 * @returns {Row[]}
 */
function firstFew(rows) {
  return rows.slice(0, FOLDED_ROWS);
}

/**
 * @param {Branch[]} chosen
 * @param {Branch[]} tree Parents first.
 * @returns {Branch[]}
 */
function withAncestors(chosen, tree) {
  const kept = new Set(chosen);
  let childDepth = 0;
  for (const row of [...tree].reverse()) {
    if (row.depth < childDepth) kept.add(row);
    if (kept.has(row)) childDepth = row.depth;
  }
  return tree.filter((row) => kept.has(row));
}

/**
 * @param {unknown} value
 * @returns {string}
 */
function wordsOf(value) {
  if (typeof value === "string" || Number.isInteger(value)) return `${value}`;
  return typeof value === "object"
    ? Object.values(value ?? {})
        .map(wordsOf)
        .join("\n")
    : "";
}

/**
 * @param {string} title
 * @param {string} text
 * @returns {HTMLElement}
 */
function titled(title, text) {
  return Object.assign(make("span", "", text), { title });
}

/**
 * @param {Destination} row
 * @returns {Content}
 */
function sentBar(row) {
  const bar = titled(row.exact, row.sent);
  bar.className = "sent";
  bar.style.setProperty("--share", `${row.share}`);
  return bar;
}

/**
 * @param {Lookup} row
 * @returns {Content}
 */
function lookedUpNames({ names, count }) {
  const [first, ...rest] = names.items.map((name) => make("code", "", name));
  if (rest.length === 0) return first;
  const summary = make("summary", "", first, make("span", "tag", count));
  const more = names.more > 0 ? make("p", "faint", "and ", names.more, " more") : null;
  return make("details", "", summary, ...rest.map((name) => make("p", "", name)), more);
}

/**
 * @param {Branch} row
 * @returns {Content}
 */
function command({ depth, exe, args }) {
  const line = make("span", depth > 0 ? "branch child" : "branch", exe ?? "program not known", " ");
  line.append(make("span", "faint", args));
  line.style.setProperty("--depth", `${Math.min(Math.max(depth - 1, 0), DEPTH_MAX)}`);
  return line;
}
