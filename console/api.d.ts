// What the console reads of the HTTP API's answers. protocol/src/api/ documents each field.

declare namespace Api {
  type Page<Item> = { items: Item[]; next: number | null };
  type Filter = Record<string, string | number>;

  type Status = {
    version: string;
    cluster: string;
    broker: string;
    shards?: string[];
    name_server: string;
    started_at: number;
    topics: number;
    groups: number;
    clients: number;
    sent_per_second: number;
    delivered_per_second: number;
    lag: number;
    open_transactions: number;
    parked_transactions: number;
    conflicts: number;
    dead_letters: number;
    disk: { data_bytes: number; used_bytes: number; free_bytes: number; sync_ms: number | null };
  };
  type Sample = Record<"at" | "sent" | "delivered" | "committed" | "rolled_back" | "lag", number>;
  type Finding = { severity: string; kind: string; group: string | null; summary: string; remedy: string };
  type Counts = {
    transactions: { open: number; parked: number; conflicts: number }[];
    dead_letters: { group: string; open: number; oldest_at: number }[];
    running_jobs: number;
  };

  type Node = {
    address: string;
    role: string;
    trouble: string | null;
    lag: number | null;
    release: string | null;
  };
  type Shard = {
    name: string;
    trouble: string | null;
    cluster: { spare_nodes: number; nodes: Node[] } | null;
  };

  type Topic = {
    name: string;
    queues: number;
    messages: number;
    readable: boolean;
    writable: boolean;
    system: boolean;
    last_message_at: number | null;
    retention_ms: number;
    has_own_retention: boolean;
  };
  type TopicDetail = Topic & {
    offsets: { queue: number; start: number; end: number; last_message_at: number | null }[];
    groups: { group: string; lag: number }[];
  };
  type Group = {
    name: string;
    system: boolean;
    online: number;
    topics: string[];
    lag: number;
    dead_letters: number;
  };
  type GroupDetail = Group & {
    retries: { max_retries: number | null; retry_delays_ms: number[] | null };
    leases: boolean;
    fifo: boolean;
    members: { client_id: string; address: string; subscriptions: Record<string, string> }[];
    progress: {
      topic: string;
      queue: number;
      offset: number;
      end: number;
      lag: number;
      waiting_since: number | null;
    }[];
  };
  type Move = { topic: string; queue: number; from: number; to: number };

  type Message = { id: string; offset_id: string; topic: string; keys: string[]; shard?: string };
  type DeadLetter = Message & { tag: string | null; deliveries: number; reason: string; dead_at: number };
  type Transaction = Message & {
    producer_group: string;
    stored_at: number;
    state: string;
    verdict: string | null;
    reason: string | null;
    explanation: string;
    checks: number;
  };
  type Content = {
    properties: Record<string, string>;
    body?: string;
    body_base64?: string;
    body_bytes: number;
    body_truncated: boolean;
  };
  type Event = { at: number; kind: string; text: string };
  type Trace = Message &
    Content & {
      tag: string | null;
      transaction: Transaction | null;
      events: Event[];
      groups: { group: string; fate: string; text: string }[];
    };
  type Traces = { messages: Trace[]; more: boolean };

  type Action = "replay" | "discard" | "check" | "commit" | "rollback" | "accept";
  type Selection = { ids?: string[]; filter?: Filter; all?: boolean };
  type NewJob = Selection & { action: Action; group?: string; rate?: number };
  type Actor = { who: string; address: string; via: string; why: string | null };
  type Job = Actor & {
    id: number;
    action: Action;
    group: string | null;
    selection: string;
    rate: number | null;
    state: string;
    failure: string | null;
    started_at: number;
    ended_at: number | null;
    total: number;
    examined: number;
    done: number;
    unchanged: number;
    refused: number;
  };
  type JobResult = Message & { outcome: string; expired: boolean };
  type AuditEntry = Actor & { at: number; act: string; subject: string; detail: string; job: number | null };
}

/** The part of the address after a page's name: `#/page/name?query`. */
type Route = { name: string; query: URLSearchParams };
type Child = Node | string | number | null | undefined | false | Child[];
