//! The requests of the name port: what RocketMQ's name server answers.

mod config;
mod routes;
mod stock_brokers;

use std::sync::Arc;

use ferrymq_wire::Router;
use ferrymq_wire::request::*;

use crate::edge::Edge;
use crate::handlers::Handlers;

pub(crate) fn router(edge: &Arc<Edge>) -> Router {
    let mut handlers = Handlers::new(edge);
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

    handlers.ordered(REGISTER_BROKER, stock_brokers::register);
    handlers.ordered(UNREGISTER_BROKER, stock_brokers::unregister);
    handlers.ordered(BROKER_HEARTBEAT, stock_brokers::heartbeat);
    handlers.ordered(QUERY_DATA_VERSION, stock_brokers::query_data_version);
    handlers.ordered(DELETE_TOPIC_IN_NAMESRV, stock_brokers::forget_topic);
    handlers.router
}
