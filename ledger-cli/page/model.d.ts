// What `page/model.rs` gives the page. Any string may have been chosen by the guarded program.

interface Model {
  title: string;
  span: string | null;
  made: string;
  /** The filters of a report, or the limit of a server. */
  asked: string | null;
  verdict: Verdict;
  alarms: string[];
  totals: {
    sent: string;
    received: string;
    flows: number;
    destinations: number;
    denied: number;
    failed: number;
  };
  door: string | null;
  timeline: Timeline | null;
  destinations: Excerpt<Destination>;
  lookups: Excerpt<Lookup>;
  denials: Excerpt<Flow>;
  flows: Excerpt<Flow>;
  processes: Excerpt<Branch>;
  decisions: Excerpt<Decision>;
}

interface LiveModel extends Model {
  version: number;
  isBeingWritten: boolean;
  tookMs: number;
}

interface Excerpt<T> {
  items: T[];
  more: number;
}

interface Verdict {
  verdict: "intact" | "cut-short" | "changed";
  complete: boolean;
  headline: string;
  vouchedBy: string[];
  head: string | null;
  faults: string[];
  omissions: string[];
}

interface Timeline {
  startMs: number;
  stepMs: number;
  step: string;
  /** The start of each step and the end of the last, short and in full. */
  ticks: string[];
  times: string[];
  sent: number[];
  denied: number[];
  /** In steps from the start. */
  gaps: { from: number; to: number; cause: string }[];
}

interface Named {
  host: string | null;
  source: string | null;
  address: string;
}

interface Destination extends Named {
  sent: string;
  share: number;
  received: string;
  exact: string;
  flows: number;
  ip: string | null;
  programs: string;
  first: string;
  last: string;
  notes: string;
  alarming: boolean;
}

interface Lookup {
  domain: string;
  questions: number;
  labelBytes: string;
  suspicious: boolean;
  programs: string;
  count: string;
  names: Excerpt<string>;
}

interface Flow extends Named {
  conn: string | null;
  time: string;
  program: string | null;
  pid: number | null;
  sent: string;
  received: string;
  outcome: string;
  rule: string | null;
  reason: string | null;
}

interface Branch {
  depth: number;
  bytesUp: number;
  pid: number;
  exe: string | null;
  args: string;
  started: string | null;
  ending: string | null;
  sent: string | null;
  flows: number | null;
}

interface Decision {
  time: string;
  chain: string;
  wallet: string;
  verdict: string;
  action: string | null;
  reason: string | null;
  tx: string | null;
  planHash: string;
}
