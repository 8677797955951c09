//! The admin API's gRPC services, one for each `service` in `proto/ferrymq`.
//!
//! Every handler has the same steps. It checks its caller with `auth.check`, asks the groups with `fan_out.ask`, merges
//! their answers, and removes what the caller may not see. The function that computes one group's answer stands in the
//! same module, has a name that ends in `_part`, and checks nobody.

mod cluster;
mod consumers;
mod health;
mod listing;
mod messages;
mod offset_spec;
mod seek;

mod topics;
mod users;

use std::sync::Arc;

use ferrymq_proto::admin::admin_server::AdminServer;
use ferrymq_proto::admin::consumers_server::ConsumersServer;
use ferrymq_proto::admin::health_server::HealthServer;
use ferrymq_proto::admin::messages_server::MessagesServer;
use ferrymq_proto::admin::topics_server::TopicsServer;
use ferrymq_proto::admin::{JsonRoutes, json_routes};
use tonic::service::interceptor::InterceptedService;
use tonic::service::{Interceptor, Routes};

use self::cluster::ClusterService;
use self::consumers::ConsumersService;
use self::health::HealthService;
use self::messages::MessagesService;
pub use self::messages::{PENDING_MAX, STORIES_MAX};

use self::topics::TopicsService;
use crate::call::Authorizer;
use crate::fan_out::FanOut;
use crate::local_node::LocalNode;

/// The most bytes of a request to `Messages`, which is twice the bodies that one `Produce` may have.
const MESSAGES_REQUEST_LEN_MAX: usize = 16 << 20;

pub struct Services {
    cluster: Arc<ClusterService>,
    topics: Arc<TopicsService>,
    consumers: Arc<ConsumersService>,
    messages: Arc<MessagesService>,
    health: Arc<HealthService>,
}

impl Services {
    pub fn new(node: &Arc<LocalNode>) -> Self {
        let (auth, fan_out) = (Authorizer::new(node.clone()), FanOut::new(node.clone()));
        Self {
            cluster: Arc::new(ClusterService { auth: auth.clone(), fan_out: fan_out.clone(), node: node.clone() }),
            topics: Arc::new(TopicsService { auth: auth.clone(), fan_out: fan_out.clone() }),
            consumers: Arc::new(ConsumersService { auth: auth.clone(), fan_out: fan_out.clone() }),
            messages: Arc::new(MessagesService { auth: auth.clone(), fan_out: fan_out.clone(), node: node.clone() }),
            health: Arc::new(HealthService { auth: auth.clone(), fan_out: fan_out.clone(), node: node.clone() }),
        }
    }

    /// Once a request has passed `interceptor`, it must have its caller among its extensions.
    pub fn add_grpc(&self, routes: Routes, interceptor: impl Interceptor + Copy + Send + Sync + 'static) -> Routes {
        let messages =
            MessagesServer::from_arc(self.messages.clone()).max_decoding_message_size(MESSAGES_REQUEST_LEN_MAX);
        routes
            .add_service(InterceptedService::new(AdminServer::from_arc(self.cluster.clone()), interceptor))
            .add_service(InterceptedService::new(TopicsServer::from_arc(self.topics.clone()), interceptor))
            .add_service(InterceptedService::new(ConsumersServer::from_arc(self.consumers.clone()), interceptor))
            .add_service(InterceptedService::new(messages, interceptor))
            .add_service(InterceptedService::new(HealthServer::from_arc(self.health.clone()), interceptor))
    }

    /// Adds the methods that have the option `json` in their `.proto` file.
    pub fn add_json(&self, routes: &mut impl JsonRoutes) {
        json_routes::admin(&self.cluster, routes);
        json_routes::topics(&self.topics, routes);
        json_routes::consumers(&self.consumers, routes);
        json_routes::messages(&self.messages, routes);
        json_routes::health(&self.health, routes);
    }
}
