// Generated from proto/ferrymq by: UPDATE_DOCS=1 cargo test -p ferrymq-proto console_types

/** A message in a request, where any field may be left out. */
export type Input<T> = { [K in keyof T]?: Input<T[K]> };

export interface Methods {
  'Admin/DescribeCluster': [Input<Empty>, Cluster];
  'Topics/ListTopics': [Input<ListRequest>, TopicList];
  'Topics/DescribeTopic': [Input<NameRequest>, TopicDetail];
  'Consumers/ListConsumerGroups': [Input<ListRequest>, ConsumerGroupList];
  'Consumers/DescribeConsumerGroup': [Input<NameRequest>, ConsumerGroupDetail];
  'Consumers/Seek': [Input<SeekRequest>, Moves];
  'Messages/Browse': [Input<BrowseRequest>, Page];
  'Messages/FindMessages': [Input<FindRequest>, Stories];
  'Messages/ListDeadLetters': [Input<DeadLettersRequest>, DeadLetters];
  'Messages/Redrive': [Input<RedriveRequest>, Redriven];
  'Messages/ListTimers': [Input<PendingRequest>, Timers];
  'Messages/ListTransactions': [Input<PendingRequest>, Transactions];
  'Health/Diagnose': [Input<GroupRequest>, Diagnosis];
  'Health/Sample': [Input<GroupRequest>, Samples];
}

export interface BrowseRequest { group: string; topic: string; queue: number | null; from: OffsetSpec | null; cursors: Cursor[]; limit: number; }
export interface Cluster { groups: Group[]; home: string | null; missing: Missing[]; }
export interface ConsumerGroupDetail { name: string; paused: boolean; members: ConsumerGroupDetail.Client[]; queues: ConsumerGroupDetail.Queue[]; conflicts: ConsumerGroupDetail.Conflict[]; lag: Lag | null; dead_letters: number; missing: Missing[]; skips: ConsumerGroupDetail.Skip[]; }
export namespace ConsumerGroupDetail { export interface Client { id: string; address: string; language: string; mode: string; broadcasting: boolean; subscriptions: Record<string, string>; detached: boolean; } }
export namespace ConsumerGroupDetail { export interface Conflict { topic: string; sides: ConsumerGroupDetail.Conflict.Side[]; } }
export namespace ConsumerGroupDetail.Conflict { export interface Side { filter: string | null; client_ids: string[]; } }
export namespace ConsumerGroupDetail { export interface Queue { topic: string; group: string; queue: number; offset: number | null; end: number; lag: Lag | null; owner: string | null; } }
export namespace ConsumerGroupDetail { export interface Skip { topic: string; group: string; queue: number; start: number; end: number; count: number; cause: string; time_millis: number; } }
export interface ConsumerGroupList { consumer_groups: ConsumerGroupSummary[]; next: string | null; missing: Missing[]; }
export interface ConsumerGroupSummary { name: string; members: number; topics: number; lag: Lag | null; dead_letters: number; }
export interface Cursor { group: string; queue: number; offset: number; }
export interface DeadLetters { messages: Stored[]; cursors: Cursor[]; total: number; missing: Missing[]; }
export interface DeadLettersRequest { group: string; consumer_group: string; cursors: Cursor[]; limit: number; }
export interface Diagnosis { findings: Diagnosis.Finding[]; advertised: Diagnosis.Advertised[]; notices: Diagnosis.Finding[]; }
export namespace Diagnosis { export interface Advertised { group: string; node_id: number | null; listener: string; address: string; } }
export namespace Diagnosis { export interface Finding { kind: string; critical: boolean; group: string; problem: string; fix: string; } }
export interface Empty { }
export interface FindRequest { group: string; topic: string; id: string | null; key: string | null; limit: number; }
export interface Group { name: string; cluster: string; term: number; read_only: boolean; level: number; members: Member[]; trouble: string | null; }
export interface GroupRequest { group: string; }
export interface Lag { ready: number; in_flight: number; age_millis: number | null; }
export interface ListRequest { group: string; containing: string; after: string; limit: number; with_internal: boolean; }
export interface Member { node_id: number; address: string; role: string; ready: boolean; trouble: string | null; disk_full: boolean; lag: number | null; progress: Member.Progress | null; release: string | null; level: number; damaged_entries: number; }
export namespace Member { export interface Progress { step: string; done: number; total: number; } }
export interface Missing { group: string; cause: string; }
export interface Moves { moves: Moves.Move[]; }
export namespace Moves { export interface Move { group: string; queue: number; before: number | null; after: number; start: number; topic_id: number; } }
export interface NameRequest { group: string; name: string; }
export interface OffsetSpec { offset: number | null; before_end: number | null; time_millis: number | null; }
export interface Page { messages: Stored[]; cursors: Cursor[]; missing: Missing[]; }
export interface PendingRequest { group: string; topic: string; limit: number; }
export interface RedriveRequest { group: string; consumer_group: string; ids: string[]; limit: number; }
export interface Redriven { count: number; remaining: number; }
export interface Samples { samples: Samples.Sample[]; missing: Missing[]; }
export namespace Samples { export interface Sample { group: string; time_millis: number; produced: number; consumed: number; lag: number; retained: number; timers: number; open_transactions: number; } }
export interface SeekRequest { group: string; consumer_group: string; topic: string; queue: number | null; to: OffsetSpec | null; dry_run: boolean; confirmed: Moves.Move[]; }
export interface Stored { id: string; offset_id: string; topic: string; group: string; queue: number; offset: number | null; tag: string | null; keys: string[]; properties: Record<string, string>; body: string; body_len: number; born_millis: number; born_host: string; stored_millis: number; failures: number; first_topic: string | null; flag: number; system_properties: Record<string, string>; compression: number; }
export interface Stories { stories: Story[]; missing: Missing[]; }
export interface Story { message: Stored | null; state: string; due_millis: number | null; fates: Story.Fate[]; }
export namespace Story { export interface Fate { consumer_group: string; state: string; failures: number; until_millis: number | null; cause: string | null; } }
export interface Timers { timers: Timers.Timer[]; total: number; missing: Missing[]; }
export namespace Timers { export interface Timer { id: string; topic: string; group: string; due_millis: number; } }
export interface TopicDetail { name: string; parts: TopicDetail.Part[]; readers: TopicDetail.Reader[]; missing: Missing[]; }
export namespace TopicDetail { export interface Part { group: string; settings: TopicSettings | null; queues: TopicDetail.Queue[]; } }
export namespace TopicDetail { export interface Queue { queue: number; start: number; end: number; last_stored_millis: number | null; } }
export namespace TopicDetail { export interface Reader { consumer_group: string; lag: number; } }
export interface TopicList { topics: TopicSummary[]; next: string | null; missing: Missing[]; }
export interface TopicSettings { queues: number | null; readable: boolean | null; writable: boolean | null; message_type: string | null; dedup_window_millis: number | null; }
export interface TopicSummary { name: string; message_type: string; queues: number; retained: number; produced: number; }
export interface Transactions { transactions: Transactions.Transaction[]; total: number; missing: Missing[]; }
export namespace Transactions { export interface Transaction { id: string; topic: string; group: string; producer_group: string; stored_millis: number; checks: number; next_check_millis: number; producers: number; } }
