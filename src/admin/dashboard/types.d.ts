// What the admin API answers, and the shapes that the page's modules share.

type Named<T> = Record<string, T>;
type Counts = Named<number>;
type Tone = "passed" | "degraded" | "refused" | "failed" | "changed" | "idle";
type Child = Element | string | false | null | undefined | Child[];
type Listing = "routes" | "upstreams" | "rate_limits" | "circuit_breakers" | "flags";

interface Override {
  by: string;
  at: string;
  until: string | null;
  change: {
    flag?: { enabled: boolean | null; percent: number | null };
    limit?: { rate: string | null; burst: number | null };
    breaker?: { is_open: boolean };
  };
}

interface Bulkhead {
  limit: number;
  in_flight: number;
  waiting: Counts;
  shed: Counts;
  held_back: { kind: string; name: string; reason: string }[];
}

interface Route {
  upstreams: string[];
  rate_limits: string[];
  degrade_on: string[];
  priority: string;
  concurrency: Bulkhead | null;
}

interface Upstream {
  servers: { url: string; address: string; up: boolean; down_because: string | null; in_flight: number }[];
  concurrency: Bulkhead | null;
}

interface Limit {
  algorithm: string;
  rate: string;
  per_second: number;
  configured_rate: string;
  configured_per_second: number;
  factor: number;
  tuned_per_second: number | null;
  burst: number | null;
  shadow: boolean;
  store: string | null;
  decisions: Counts;
  most_refused: { caller: string; id: string; refused: number; latest: string }[];
}

interface Breaker {
  state: "closed" | "half_open" | "open";
  circuits: Named<string>;
  learned: Named<{ error_rate: number; response_time_ms: number }>;
}

interface Flag {
  enabled: boolean;
  percent: number;
  triggered: boolean;
}

interface Fleet {
  gateways: {
    id: string;
    name: string;
    version: string;
    config_version: string;
    ready: boolean;
    requests_per_second: Counts;
  }[];
  requests_per_second: Counts;
}

interface Status {
  id: string;
  name: string;
  version: string;
  ready: boolean;
  connections: number;
  load: { cpu: number; memory: number };
  shed: Counts;
  config: { file: string; version: string; last_reload: { time: string; errors: string[] } | null };
  rules_from: Named<{ error: string | null; has_rules: boolean }>;
  routes: Named<Route>;
  upstreams: Named<Upstream>;
  stores: Named<{ kind: string; up: boolean; error: string | null; gateways: number }>;
  rate_limits: Named<Limit>;
  circuit_breakers: Named<Breaker>;
  flags: Named<Flag>;
  matches: Record<Listing, number>;
  overrides: Named<Override>;
  queue: Named<{ waiting: number; dead: number }>;
  fleet: Fleet | null;
  /** The seconds that each mishap has left. */
  demo?: Counts;
}

interface Sample {
  requests: Counts;
  latency_ms: number[] | null;
}

interface Second {
  time: number;
  total: Sample;
  routes: Named<Sample>;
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
}

interface Outlook {
  history: { time: number; value: number | null }[];
  forecast: { time: number; value: number; low: number; high: number }[];
  peak: number | null;
}

interface Finding {
  key: string;
  tone: Tone;
  title: string;
  detail: string;
  action?: Child;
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
