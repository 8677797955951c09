//! The JSON that travels in frame bodies. Field names are RocketMQ's, and unknown fields are ignored.

mod access;
mod config;
mod heartbeat;
mod json;
mod loose;
mod pop;
mod queue;
mod registration;
mod route;
mod statistics;

pub use access::{Acl, AclEntry, AclPolicy, UserInfo};
pub use config::{
    ConsumerGroupConfig, ConsumerGroupConfigs, DataVersion, RetryGrowth, RetryKind, RetryList, RetryPolicy,
    TopicConfig, TopicConfigs,
};
pub use heartbeat::{
    ConsumeFrom, ConsumeType, ConsumerData, Heartbeat, MessageModel, ProducerData, SubscriptionCheck, SubscriptionData,
};
pub use json::{BodyError, JsonBody};
pub use pop::{AckBatch, AckRange, AssignedQueue, Assignment, AssignmentQuery, Assignments, ConsumeMode, ModeChange};
pub use queue::{ConsumerOffsets, LockRequest, LockedQueues, MessageQueue, OffsetTable};
pub use route::{BrokerData, ClusterInfo, KeyValues, MASTER_ID, QueueData, TopicList, TopicRoute};
pub use statistics::{
    ClientConnection, ConsumeStats, ConsumerConnections, ConsumerIdList, GroupList, ProducerConnections,
    QueueConsumption, QueueStats, RunningInfo, ShownSubscription, StatsData, StatsItem, TopicStats,
};

macro_rules! json_bodies {
    ($($body:ty => $name:literal,)*) => {
        $(impl JsonBody for $body {
            const NAME: &'static str = $name;
        })*
    };
}

// These types are whole bodies with the default limits. Each has the name that error messages call it by.
json_bodies! {
    AckBatch => "batch of acks",
    Acl => "ACL",
    AssignmentQuery => "query for assignments",
    Assignments => "list of assignments",
    ClusterInfo => "cluster description",
    ConsumerConnections => "list of consumers",
    ConsumerGroupConfig => "consumer group config",
    ConsumerGroupConfigs => "table of consumer groups",
    ConsumerIdList => "consumer list",
    DataVersion => "data version",
    GroupList => "list of consumer groups",
    Heartbeat => "heartbeat",
    KeyValues => "key-value table",
    LockRequest => "list of queues to lock",
    LockedQueues => "list of locked queues",
    ModeChange => "change of consume mode",
    ProducerConnections => "list of producers",
    RunningInfo => "description of a consumer",
    StatsData => "set of statistics",
    SubscriptionCheck => "subscription",
    TopicConfig => "topic config",
    TopicConfigs => "table of topics",
    TopicList => "topic list",
    TopicRoute => "topic route",
    Vec<Acl> => "list of ACLs",
    Vec<UserInfo> => "list of users",
}
