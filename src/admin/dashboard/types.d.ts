// What the admin API answers, and the shapes that the page's modules share.

type Named<T> = Record<string, T>;
type Counts = Named<number>;
type Group = "passed" | "rejected" | "degraded" | "refused" | "failed";
type Severity = "failed" | "refused" | "degraded" | "notice";
type Tone = Group | "changed" | "idle";
type Child = Element | string | false | null | undefined | Child[];
type Listing = "routes" | "upstreams" | "rate_limits" | "circuit_breakers" | "flags" | "releases";

interface Override {
  by: string;
  at: string;
  until: string | null;
  change: {
    flag?: { enabled: boolean | null; percent: number | null };
    limit?: { burst: number | null };
    breaker?: { is_open: boolean };
  };
}

interface Bulkhead {
  limit: number;
  in_flight: number;
  waiting: Counts;
  shed_per_second: Counts;
}

interface Recent {
  per_second: Partial<Record<Group, number>>;
  reasons: { group: Group; text: string; per_second: number }[];
  latency_ms: number[] | null;
  idle_seconds: number | null;
}

interface Route {
  path: string;
  hosts: string[];
  upstreams: string[];
  priority: string;
  concurrency: Bulkhead | null;
  recent: Recent | null;
}

interface Figures {
  requests: number;
  statuses: Counts;
  p50_ms: number | null;
  p99_ms: number | null;
}

interface Evidence {
  requests: number;
  failures: number;
  mean_ms: number | null;
}

interface Canary {
  upstream: string;
  stable: string;
  state: "running" | "paused" | "promoted" | "rolled_back";
  percent: number;
  steps: number[];
  step: number;
  since: string;
  next_step_at: string | null;
  waiting: string | null;
  reason: string | null;
  evidence: { canary: Evidence; stable: Evidence };
}

interface Mirror {
  upstream: string;
  percent: number;
  mismatches: number;
  dropped: Counts;
  real: Figures;
  mirror: Figures;
}

interface Release {
  split: (Figures & { upstream: string; percent: number })[] | null;
  canary: Canary | null;
  mirror: Mirror | null;
}

interface Server {
  url: string;
  address: string;
  up: boolean;
  down_because: string | null;
  drained: boolean;
  in_flight: number;
}

interface Upstream {
  servers: Server[];
  concurrency: Bulkhead | null;
  tries: { failing: boolean; failures_per_second: number; waiting: number; longest_wait_ms: number | null };
}

interface Limit {
  algorithm: string;
  rate: string;
  configured_rate: string;
  tiers: Named<string>;
  tuned_share: number;
  factor: number;
  tuned_per_second: number | null;
  burst: number | null;
  shadow: boolean;
  store: string | null;
  counts: string | null;
  usage: boolean;
  decisions_per_second: Counts;
  most_refused: {
    caller: string;
    id: string;
    tier: string | null;
    refused: number;
    refused_lately: number;
    latest: string;
  }[];
  override: Override | null;
}

interface Breaker {
  state: "closed" | "half_open" | "open";
  circuits: Named<string>;
  learned: Named<{ error_rate: number; response_time_ms: number }>;
  override: Override | null;
}

interface Flag {
  enabled: boolean;
  percent: number;
  triggered: boolean;
  configured: { enabled: boolean; percent: number; has_trigger: boolean };
  override: Override | null;
}

interface Fleet {
  gateways: {
    id: string;
    name: string;
    version: string;
    config_version: string;
    ready: boolean;
    groups_per_second: Counts;
  }[];
  groups_per_second: Counts;
}

interface Status {
  id: string;
  name: string;
  version: string;
  connections: number;
  load: { cpu: number; memory: number };
  config: { file: string; version: string; last_reload: { time: string; errors: string[] } | null };
  rules_from: Named<{ error: string | null; has_rules: boolean }>;
  routes: Named<Route>;
  upstreams: Named<Upstream>;
  stores: Named<{ kind: string; up: boolean; error: string | null; gateways: number }>;
  rate_limits: Named<Limit>;
  circuit_breakers: Named<Breaker>;
  flags: Named<Flag>;
  matches: Record<Listing, number>;
  releases: Named<Release>;
  has_cache: boolean;
  certificates: Named<{ expires: string | null; next_order: string; error: string | null }>;
  queue: Named<{ waiting: number; dead: number }>;
  fleet: Fleet | null;
  /** The seconds that each fault has left. */
  demo?: Counts;
}

interface Sample {
  groups: Counts;
  latency_ms: number[] | null;
}

interface Second {
  time: number;
  length: number;
  total: Sample;
  routes: Named<Sample>;
  routes_left_out: number;
}

interface GatewayEvent {
  id: number;
  time: string;
  kind: string;
  message: string;
  trouble: boolean;
}

interface DeadLetter {
  id: number;
  route: string;
  method: string;
  path: string;
  accepted: string;
  reason: string | null;
  overtaken: boolean;
  answer: { status: number; body: string | null } | null;
}

interface Outlook {
  history: { time: number; value: number | null }[];
  forecast: { time: number; value: number; low: number; high: number }[];
  peak: number | null;
}

interface Finding {
  kind: string;
  subject: string;
  severity: Severity;
  title: string;
  detail: string;
  suggestion: { rate?: string; tiers?: Named<string> } | null;
}

interface Report {
  verdict: { severity: Severity | null; text: string };
  recent: Recent | null;
  count: number;
  findings: Finding[];
}

interface Effect {
  what: string;
  before: string;
  after: string;
}

/** What confirming would do. `run` is null if nothing would change. */
interface Plan {
  effects?: Effect[];
  notes?: Child[];
  run: (() => Promise<unknown>) | null;
}

/** A change that the user is asked to confirm. */
interface Act {
  title: string;
  verb: string;
  fields?: Child;
  isDangerous?: boolean;
  /** Called again whenever a field changes. It must change nothing itself. */
  plan: (values: Named<string>) => Promise<Plan>;
}

interface OverrideForm {
  title: string;
  fields: Child;
  /** The body of the PATCH. */
  patch: (values: Named<string>) => object;
}

/** A line, or with `low` an area. A point whose value is null is a gap. */
interface Series {
  label: string;
  style: string;
  points: { time: number; value: number | null; low?: number }[];
}

interface Chart {
  name: string;
  series: Series[];
  from: number;
  to: number;
  format: (value: number) => string;
  marks?: { time: number; tone: Tone }[];
}
