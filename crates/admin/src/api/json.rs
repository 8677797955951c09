//! The methods of the admin API that the console calls.

use std::sync::Arc;

use crate::{Console, json_method};
use ferrymq_proto::admin::admin_server::Admin;
use ferrymq_proto::admin::consumers_server::Consumers;
use ferrymq_proto::admin::health_server::Health;
use ferrymq_proto::admin::messages_server::Messages;
use ferrymq_proto::admin::topics_server::Topics;

use super::Parts;

macro_rules! methods {
    ($parts:ident: $($service:ident / $name:ident => $method:ident,)*) => {
        vec![$((
            concat!("/api/", stringify!($service), "/", stringify!($name)),
            json_method($parts, |parts, request| async move { $service::$method(&*parts, request).await }),
        )),*]
    };
}

pub(super) fn console(parts: &Arc<Parts>) -> Console {
    let methods = methods! { parts:
        Admin / DescribeCluster => describe_cluster,
        Health / Diagnose => diagnose,
        Health / Sample => sample,
        Topics / ListTopics => list_topics,
        Topics / DescribeTopic => describe_topic,
        Consumers / ListConsumerGroups => list_consumer_groups,
        Consumers / DescribeConsumerGroup => describe_consumer_group,
        Consumers / Seek => seek,
        Messages / Browse => browse,
        Messages / FindMessages => find_messages,
        Messages / ListDeadLetters => list_dead_letters,
        Messages / Redrive => redrive,
        Messages / ListTimers => list_timers,
        Messages / ListTransactions => list_transactions,
    };
    Console { methods, hosts: parts.options.hosts.clone() }
}
