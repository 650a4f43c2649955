// The types that the modules share, and the parts of the API's answers that they read.

type Child = import("./assets/lib/dom.js").Tag | string | number | null | undefined | false | Child[];
type Table = Record<string, unknown>;
/** A form's fields by name. A checkbox that is off is absent. */
type Values = Record<string, string>;
type Role = "management" | "policymaker" | "monitoring" | "administrator";
type QueueType = "classic" | "quorum" | "stream";
type Tone = "good" | "warn" | "bad" | "accent" | "plain";

/** `load` runs at each refresh, and `view` draws its latest answer. */
interface Page<Data = any> {
  title: string;
  load(): Promise<Data>;
  view(data: Data): Child;
}

interface Column<Row> {
  title: string;
  cell(row: Row): Child;
  /** The field that the server sorts by. */
  sort?: string;
  numeric?: boolean;
}

interface Paged<Row> {
  items: Row[];
  page: number;
  page_count: number;
  filtered_count: number;
  total_count: number;
}

interface Details {
  rate?: number;
  samples?: { sample: number; timestamp: number }[];
}

type Counters<Name extends string> = { [N in Name]?: number } & { [N in Name as `${N}_details`]?: Details };
type Lengths = Counters<"messages" | "messages_ready" | "messages_unacknowledged">;
type MessageStats = Counters<"publish" | "deliver_get" | "ack" | "redeliver">;

interface Owned {
  warren_owner?: string;
}

interface Named {
  vhost: string;
  name: string;
}

interface Overview {
  cluster_name: string;
  warren_version: string;
  rabbitmq_version: string;
  queue_totals: Lengths;
  message_stats?: MessageStats;
  object_totals: Record<"connections" | "channels" | "consumers" | "queues" | "exchanges", number>;
  listeners: { node: string; protocol: string; ip_address: string; port: number }[];
  exchange_types: { name: string }[];
}

interface BrokerNode {
  name: string;
  running: boolean;
  being_drained: boolean;
  warren_version: string;
  uptime?: number;
  processors?: number;
  db_dir?: string;
  mem_used?: number;
  mem_limit?: number;
  mem_alarm?: boolean;
  disk_free?: number;
  disk_free_limit?: number;
  disk_free_alarm?: boolean;
  warren_disk_alarm_seconds?: number | null;
  fd_used?: number;
  fd_total?: number;
}

interface Member {
  name: string;
  address: string;
  zone: string | null;
  metadata_voter: boolean;
  replicas: number;
  leaders: number;
  classic_queues: number;
  blockers: string[];
  restart_blockers: string[];
}

interface Cluster {
  metadata_leader: string | null;
  settled: boolean;
  moving_queues: number;
  nodes: Member[];
}

interface Queue extends Named, Owned, Lengths {
  type: QueueType;
  state: string;
  durable: boolean;
  auto_delete: boolean;
  exclusive: boolean;
  arguments: Table;
  policy?: string | null;
  operator_policy?: string | null;
  leader: string | null;
  members: string[];
  online: string[];
  consumers?: number;
  consumer_capacity?: number;
  consumer_details?: Consumer[];
  messages_delayed?: number;
  messages_dlx?: number;
  message_bytes?: number;
  message_stats?: MessageStats;
  segments?: number;
  committed_offset?: number | null;
  binding_key?: string;
  warren_first_offset?: number;
  warren_target_members?: number;
  warren_drain_seconds?: number | null;
  warren_settings: Record<string, { value: unknown; source: string }>;
  warren_warnings?: string[];
  warren_outdated?: { connections: number };
}

interface Exchange extends Named, Owned {
  type: string;
  durable: boolean;
  auto_delete: boolean;
  internal: boolean;
  arguments: Table;
  policy?: string;
}

interface Route {
  destination: string;
  destination_type: "queue" | "exchange";
  routing_key: string;
  arguments: Table;
}

interface Binding extends Route, Owned {
  vhost: string;
  source: string;
  properties_key: string;
}

interface Trace {
  queues: string[];
  notes: string[];
  steps: {
    exchange: string;
    type: string;
    alternate_exchange: string | null;
    bindings_not_shown: number;
    bindings: (Route & { matches: boolean; reason: string | null })[];
  }[];
}

interface Message {
  id: string;
  state: string;
  exchange: string;
  routing_key: string;
  redelivered: boolean;
  properties: Table & { headers?: Table };
  payload: string;
  payload_bytes: number;
  payload_encoding: "string" | "base64";
}

interface Connection extends Named, Counters<"recv_oct" | "send_oct"> {
  user_provided_name?: unknown;
  user: string;
  node: string;
  protocol: string;
  state: string;
  ssl: boolean;
  channels: number;
  auth_mechanism: string;
  timeout: number;
  frame_max: number;
  connected_at: number;
  client_properties: Table;
}

interface Channel extends Named {
  user: string;
  node: string;
  state: string;
  confirm: boolean;
  transactional: boolean;
  consumer_count: number;
  prefetch_count: number;
  messages_unacknowledged: number;
  messages_unconfirmed: number;
  connection_details: { name: string };
  consumer_details?: Consumer[];
}

interface Consumer {
  consumer_tag: string;
  queue: Named;
  prefetch_count: number;
  ack_required: boolean;
  activity_status?: string;
  channel_details: { connection_name: string; user: string };
}

interface StreamClient {
  connection_details: { name: string };
  queue: Named;
  activity_status?: string;
  offset?: number;
  offset_lag?: number;
  reference?: string;
  published?: number;
  confirmed?: number;
}

interface Policy extends Named, Owned {
  pattern: string;
  "apply-to": string;
  priority: number;
  definition: Table;
}

interface Parameter<Value> extends Named, Owned {
  component: string;
  value: Value;
}

interface ShovelState extends Named {
  state: string;
  node?: string;
  reason?: string;
  forwarded?: number;
}

interface FederationLink {
  vhost: string;
  upstream: string;
  type: "exchange" | "queue";
  exchange?: string;
  queue?: string;
  status: string;
  node?: string;
  error?: string;
}

interface Vhost extends Owned, Lengths {
  name: string;
  description: string;
  tags: string[];
  default_queue_type: QueueType;
  message_stats?: MessageStats;
  warren_queue_defaults?: Table;
  warren_link_hosts?: string[];
}

interface User extends Owned {
  name: string;
  tags: string[];
  password_hash: string;
  hashing_algorithm: string;
  limits: Record<string, number>;
  warren_previous_password_expires_at?: number;
}

interface Permission extends Owned {
  vhost: string;
  user: string;
  exchange?: string;
  configure?: string;
  write: string;
  read: string;
}

interface AuditEntry {
  time: number;
  node: string;
  user: string | null;
  address: string | null;
  protocol: string;
  action: string;
  vhost: string | null;
  name: string | null;
  detail: unknown;
}
