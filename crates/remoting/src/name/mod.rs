//! Lists the requests of the name port, which answers as RocketMQ's name server does. A node without a group serves it
//! too, so these handlers ask the guard themselves.

mod config;
mod routes;
mod stock_brokers;

use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{AuditRecord, Caller, Guard, Resource};
use ferrymq_broker::Broker;
use ferrymq_control::{Control, Routes};
use ferrymq_model::access::Actions;
use ferrymq_net::Listener;
use ferrymq_wire::Router;
use ferrymq_wire::request::*;

use crate::failure::Result;
use crate::handlers::Handlers;

/// What the handlers of the name port share.
pub(crate) struct Names {
    /// The broker, unless this node has no group.
    pub broker: Option<Arc<Broker>>,
    pub control: Arc<Control>,
    pub guard: Arc<Guard>,
    pub listener: Arc<Listener>,
    pub stock_broker_timeout: Duration,
}

impl Names {
    /// Checks the caller of a change to the cluster as a whole, and begins its audit record.
    fn begin(&self, caller: &Caller, action: impl std::fmt::Display) -> Result<AuditRecord> {
        Ok(self.guard.begin(caller, Actions::UPDATE, Resource::Cluster, action)?)
    }

    fn check(&self, caller: &Caller, actions: Actions) -> Result<()> {
        Ok(self.guard.check(caller, actions, Resource::Cluster)?)
    }

    /// Makes the table show what was done just before in this node's group, through any of its nodes.
    async fn catch_up(&self) -> Result<()> {
        if let Some(broker) = &self.broker {
            broker.catch_up().await?;
            self.control.refresh();
        }
        Ok(())
    }

    /// Returns the present routes. A client keeps a route for half a minute, so it must not get a stale one.
    async fn routes(&self) -> Result<Arc<Routes>> {
        self.catch_up().await?;
        Ok(self.control.routes(&self.listener.name))
    }
}

pub(crate) fn router(names: &Arc<Names>) -> Router {
    let mut handlers = Handlers::new(names, names.guard.clone(), names.broker.clone());
    handlers.plain(GET_ROUTEINFO_BY_TOPIC, routes::route);
    handlers.plain(GET_BROKER_CLUSTER_INFO, routes::cluster_info);
    handlers.plain(GET_SYSTEM_TOPIC_LIST_FROM_NS, routes::system_topics);
    for code in [
        GET_ALL_TOPIC_LIST_FROM_NAMESERVER,
        GET_TOPICS_BY_CLUSTER,
        GET_UNIT_TOPIC_LIST,
        GET_HAS_UNIT_SUB_TOPIC_LIST,
        GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST,
    ] {
        handlers.plain(code, routes::topics);
    }

    handlers.plain(PUT_KV_CONFIG, config::edit);
    handlers.plain(DELETE_KV_CONFIG, config::edit);
    handlers.plain(GET_KV_CONFIG, config::get);
    handlers.plain(GET_KVLIST_BY_NAMESPACE, config::list);

    handlers.plain(WIPE_WRITE_PERM_OF_BROKER, routes::set_writable);
    handlers.plain(ADD_WRITE_PERM_OF_BROKER, routes::set_writable);

    handlers.ordered(REGISTER_BROKER, stock_brokers::register);
    handlers.ordered(UNREGISTER_BROKER, stock_brokers::unregister);
    handlers.ordered(BROKER_HEARTBEAT, stock_brokers::heartbeat);
    handlers.ordered(QUERY_DATA_VERSION, stock_brokers::query_data_version);
    handlers.ordered(DELETE_TOPIC_IN_NAMESRV, stock_brokers::forget_topic);
    handlers.router
}
