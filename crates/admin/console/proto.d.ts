// The admin API's messages as they look in JSON, as far as the console uses them. See proto/ferrymq/.

export interface Methods {
  'Admin/DescribeCluster': [{}, { groups: Group[] }];
  'Health/Diagnose': [{}, { findings: Finding[]; notices: Finding[] }];
  'Health/Sample': [{}, { samples: Sample[] } & Incomplete];
  'Topics/ListTopics': [ListRequest, { topics: TopicSummary[] } & Paged];
  'Topics/DescribeTopic': [{ name: string }, TopicDetail];
  'Consumers/ListConsumerGroups': [ListRequest, { consumer_groups: ConsumerGroupSummary[] } & Paged];
  'Consumers/DescribeConsumerGroup': [{ name: string }, ConsumerGroupDetail];
  'Consumers/Seek': [SeekRequest, { moves: Move[] }];
  'Messages/Browse': [{ topic: string; from: Place; limit: number }, { messages: Stored[] } & Incomplete];
  'Messages/FindMessages': [
    { topic: string; id?: string; key?: string; limit: number },
    { stories: Story[] } & Incomplete,
  ];
  'Messages/ListDeadLetters': [{ consumer_group: string; cursors: Cursor[]; limit: number }, DeadLetters];
  'Messages/Redrive': [
    { consumer_group: string; ids?: string[]; limit?: number },
    { count: number; remaining: number },
  ];
  'Messages/ListTimers': [ParkedRequest, { timers: Timer[]; total: number } & Incomplete];
  'Messages/ListTransactions': [ParkedRequest, { transactions: Transaction[]; total: number } & Incomplete];
}

export interface Incomplete {
  missing: { group: string; cause: string }[];
}

export interface Paged extends Incomplete {
  next: string | null;
}

export interface ListRequest {
  containing: string;
  after: string;
  limit: number;
  with_internal: boolean;
}

export interface Group {
  name: string;
  cluster: string;
  term: number;
  read_only: boolean;
  members: Member[];
  trouble: string | null;
}

export interface Member {
  node_id: number;
  address: string;
  role: string;
  ready: boolean;
  trouble: string | null;
  disk_full: boolean;
  lag: number | null;
  progress: { step: string; done: number; total: number } | null;
  release: string | null;
}

export interface Finding {
  kind: string;
  critical: boolean;
  group: string;
  problem: string;
  fix: string;
}

export interface Sample {
  group: string;
  time_millis: number;
  produced: number;
  consumed: number;
  lag: number;
  retained: number;
  timers: number;
  open_transactions: number;
}

export interface TopicSummary {
  name: string;
  message_type: string;
  queues: number;
  retained: number;
  produced: number;
}

export interface TopicDetail extends Incomplete {
  name: string;
  parts: {
    group: string;
    settings: {
      readable: boolean | null;
      writable: boolean | null;
      message_type: string | null;
      dedup_window_millis: number | null;
    } | null;
    queues: { queue: number; start: number; end: number; last_stored_millis: number | null }[];
  }[];
  readers: { consumer_group: string; lag: number }[];
}

export interface Lag {
  ready: number;
  in_flight: number;
  age_millis: number | null;
}

export interface ConsumerGroupSummary {
  name: string;
  members: number;
  topics: number;
  lag: Lag | null;
  dead_letters: number;
}

export interface ConsumerGroupDetail extends Incomplete {
  name: string;
  paused: boolean;
  skips: {
    topic: string;
    group: string;
    queue: number;
    start: number;
    end: number;
    count: number;
    cause: string;
    time_millis: number;
  }[];
  members: {
    id: string;
    address: string;
    language: string;
    mode: string;
    broadcasting: boolean;
    subscriptions: Record<string, string>;
    detached: boolean;
  }[];
  queues: {
    topic: string;
    group: string;
    queue: number;
    offset: number | null;
    end: number;
    lag: Lag | null;
    owner: string | null;
  }[];
  conflicts: { topic: string; sides: { filter: string | null; client_ids: string[] }[] }[];
  lag: Lag | null;
  dead_letters: number;
}

export interface Place {
  offset?: number;
  before_end?: number;
  time_millis?: number;
}

export interface SeekRequest {
  group: string;
  consumer_group: string;
  topic: string;
  queue?: number;
  to: Place;
  dry_run?: boolean;
  confirmed?: Move[];
}

export interface Move {
  group: string;
  queue: number;
  before: number | null;
  after: number;
  start: number;
  topic_id: number;
}

export interface Stored {
  id: string;
  offset_id: string;
  topic: string;
  group: string;
  queue: number;
  offset: number | null;
  tag: string | null;
  keys: string[];
  properties: Record<string, string>;
  /** In base64. */
  body: string;
  body_len: number;
  born_millis: number;
  born_host: string;
  stored_millis: number;
  failures: number;
}

export interface Story {
  message: Stored | null;
  state: string;
  due_millis: number | null;
  fates: {
    consumer_group: string;
    state: string;
    failures: number;
    until_millis: number | null;
    cause: string | null;
  }[];
}

export interface Cursor {
  group: string;
  queue: number;
  offset: number;
}

export interface DeadLetters extends Incomplete {
  messages: Stored[];
  cursors: Cursor[];
  total: number;
}

export interface ParkedRequest {
  topic: string;
  limit: number;
}

export interface Timer {
  id: string;
  topic: string;
  group: string;
  due_millis: number;
}

export interface Transaction {
  id: string;
  topic: string;
  group: string;
  producer_group: string;
  stored_millis: number;
  checks: number;
  next_check_millis: number;
  producers: number;
}
