//! The JSON that travels in frame bodies.

mod access;
mod config;
mod figures;
mod heartbeat;
mod json;
mod loose;
mod pop;
mod queue;
mod registration;
mod route;

pub use access::{Acl, AclEntry, AclPolicy, UserInfo};
pub use config::{
    ConsumerGroupConfig, ConsumerGroupConfigs, RetryGrowth, RetryKind, RetryList, RetryPolicy, TopicConfig,
    TopicConfigs,
};
pub use figures::{
    ClientConnection, ConsumeStats, ConsumerConnections, ConsumerIdList, GroupList, ProducerConnections,
    QueueConsumption, QueueStats, RunningInfo, ShownSubscription, StatsData, StatsItem, TopicStats,
};
pub use heartbeat::{
    ConsumeFrom, ConsumeType, ConsumerData, Heartbeat, MessageModel, ProducerData, SubscriptionCheck, SubscriptionData,
};
pub use json::{BodyError, JsonBody};
pub use pop::{AckBatch, AckRange, AssignedQueue, Assignment, AssignmentQuery, Assignments, ConsumeMode, ModeChange};
pub use queue::{ConsumerOffsets, LockRequest, LockedQueues, MessageQueue, OffsetTable};
pub use registration::{BrokerTopics, DataVersion, RegistrationError};
pub use route::{BrokerData, ClusterInfo, KeyValues, MASTER_ID, QueueData, TopicList, TopicRoute};
