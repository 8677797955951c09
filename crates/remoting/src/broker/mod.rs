//! Lists the requests of the broker port and of the VIP port, each with its handler.

mod access;
mod assignments;
mod clients;
mod config;
mod connections;
mod consumer_groups;
mod context;
mod locks;
mod lookup;
mod offsets;
mod pending;
mod pop;
mod pull;
mod send;
mod stats;
mod topics;

use std::sync::Arc;

use ferrymq_wire::request::*;
use ferrymq_wire::{Frame, Load, Router};

pub(crate) use self::context::Edge;
use crate::drain::SendAway;
use crate::failure::{Failure, Result};
use crate::handlers::Handlers;
use crate::timing::Timing;

pub(crate) fn router(edge: &Arc<Edge>) -> Router {
    let mut handlers = Handlers::new(edge, edge.guard.clone(), Some(edge.broker.clone()));
    handlers.router.hook(SendAway { has_group_address: edge.listener.has_group_address });
    for code in [SEND_MESSAGE, SEND_MESSAGE_V2, SEND_BATCH_MESSAGE, SEND_REPLY_MESSAGE, SEND_REPLY_MESSAGE_V2] {
        // Sends are bounded by their memory, and not by their number.
        handlers.add(code, send::send).load(Load::Sheds).limit(usize::MAX);
    }
    handlers.ordered(END_TRANSACTION, pending::end_transaction);
    handlers.ordered(RECALL_MESSAGE, pending::recall);
    handlers.plain(CONSUMER_SEND_MSG_BACK, pending::send_back);

    handlers.poll(PULL_MESSAGE, pull::pull);
    handlers.poll(LITE_PULL_MESSAGE, pull::pull);
    handlers.plain(CHECK_CLIENT_CONFIG, pull::check_filter);

    handlers.plain(SET_MESSAGE_REQUEST_MODE, assignments::set_mode);
    handlers.plain(QUERY_ASSIGNMENT, assignments::query);
    handlers.poll(POP_MESSAGE, pop::pop);
    handlers.plain(ACK_MESSAGE, pop::ack);
    handlers.plain(BATCH_ACK_MESSAGE, pop::ack_batch);
    handlers.plain(CHANGE_MESSAGE_INVISIBLETIME, pop::change_invisible);

    handlers.ordered(UPDATE_CONSUMER_OFFSET, offsets::commit);
    handlers.plain(QUERY_CONSUMER_OFFSET, offsets::committed);
    handlers.plain(INVOKE_BROKER_TO_RESET_OFFSET, offsets::reset);
    handlers.ordered(LOCK_BATCH_MQ, locks::lock);
    handlers.ordered(UNLOCK_BATCH_MQ, locks::unlock);

    handlers.ordered(HEART_BEAT, clients::heartbeat);
    handlers.ordered(UNREGISTER_CLIENT, clients::unregister);
    handlers.plain(GET_CONSUMER_LIST_BY_GROUP, clients::members);

    handlers.plain(GET_MIN_OFFSET, lookup::bound);
    handlers.plain(GET_MAX_OFFSET, lookup::bound);
    handlers.plain(SEARCH_OFFSET_BY_TIMESTAMP, lookup::offset_at);
    handlers.plain(GET_EARLIEST_MSG_STORETIME, lookup::first_store_time);
    handlers.plain(VIEW_MESSAGE_BY_ID, lookup::message_at);
    handlers.plain(QUERY_MESSAGE, lookup::find);

    handlers.plain(UPDATE_AND_CREATE_TOPIC, topics::put);
    handlers.plain(GET_TOPIC_CONFIG, topics::get);
    handlers.plain(GET_ALL_TOPIC_CONFIG, topics::list);
    handlers.plain(DELETE_TOPIC_IN_BROKER, topics::delete);
    handlers.plain(GET_SYSTEM_TOPIC_LIST_FROM_BROKER, topics::built_in);
    handlers.plain(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, consumer_groups::put);
    handlers.plain(GET_SUBSCRIPTIONGROUP_CONFIG, consumer_groups::get);
    handlers.plain(GET_ALL_SUBSCRIPTIONGROUP_CONFIG, consumer_groups::list);
    handlers.plain(DELETE_SUBSCRIPTIONGROUP, consumer_groups::delete);
    handlers.plain(GET_BROKER_CONFIG, config::get);
    handlers.plain(UPDATE_BROKER_CONFIG, config::update);

    handlers.plain(GET_BROKER_RUNTIME_INFO, stats::runtime);
    handlers.plain(GET_TOPIC_STATS_INFO, stats::topic);
    handlers.plain(GET_CONSUME_STATS, stats::consumption);
    handlers.plain(QUERY_TOPIC_CONSUME_BY_WHO, stats::consumer_groups);
    handlers.plain(VIEW_BROKER_STATS_DATA, stats::traffic);
    handlers.plain(GET_PRODUCER_CONNECTION_LIST, connections::producers);
    handlers.plain(GET_CONSUMER_CONNECTION_LIST, connections::consumers);
    handlers.plain(GET_CONSUMER_RUNNING_INFO, connections::describe);
    handlers.plain(CONSUME_MESSAGE_DIRECTLY, connections::consume);

    for code in [AUTH_CREATE_USER, AUTH_UPDATE_USER, AUTH_DELETE_USER] {
        handlers.plain(code, access::edit_user);
    }
    for code in [AUTH_CREATE_ACL, AUTH_UPDATE_ACL, AUTH_DELETE_ACL] {
        handlers.plain(code, access::edit_acl);
    }
    handlers.plain(AUTH_GET_USER, access::users);
    handlers.plain(AUTH_LIST_USER, access::users);
    handlers.plain(AUTH_GET_ACL, access::acls);
    handlers.plain(AUTH_LIST_ACL, access::acls);
    let timing = Timing::new(edge.broker.clone(), &handlers.router);
    handlers.router.hook(timing);
    handlers.router
}

/// Reads a number that clients make negative to say that there is none.
fn unless_negative<T: TryFrom<i64>>(request: &Frame, key: &'static str) -> Result<Option<T>> {
    let Some(number) = request.fields.optional::<i64>(key)?.filter(|&number| number >= 0) else { return Ok(None) };
    let too_large = |_| Failure::invalid(format_args!("the header field {key} is {number}, which is too large"));
    T::try_from(number).map(Some).map_err(too_large)
}
