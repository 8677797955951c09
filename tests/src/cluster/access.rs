//! Clusters that ask who is calling.

use std::sync::Arc;

use super::{Cluster, ClusterBuilder};
use crate::grpc::{self, Sdk};
use crate::{Authority, Caller, Client, Driver, MqAdmin, Tools, Tuning};

impl ClusterBuilder {
    /// Configures an administrator, as whom the methods of the [`Cluster`] call. Drivers and stubs do not.
    pub fn with_administrator(mut self) -> Self {
        let root = Caller::user("root");
        self.operator = self.operator.signing(root.name(), root.secret());
        self.set("auth.admin_key", root.name()).set("auth.admin_secret", root.secret())
    }

    /// Gives each node a certificate for its own address, and has the methods of the [`Cluster`] use TLS.
    pub fn with_certificates(mut self, authority: &Arc<Authority>) -> Self {
        self.operator = self.operator.over_tls(authority);
        let authority = authority.clone();
        self.without_group_address().configure(move |node, launch| {
            let files = authority.issue(&format!("node-{node}"), &[launch.ip]);
            launch.set("tls.certificate", files.chain.display());
            launch.set("tls.key", files.key.display());
        })
    }
}

impl Cluster {
    /// The caller that the cluster's own methods use.
    pub fn operator(&self) -> &Caller {
        &self.operator
    }

    /// Each grant is as `user grant` takes it, such as `publish topic:orders`. The caller has the operator's TLS.
    #[track_caller]
    pub fn create_user(&self, name: &str, grants: &[&str]) -> Caller {
        let user = self.operator.signing(name, Caller::user(name).secret());
        self.run(1, &format!("user create {name} --secret {}", user.secret()));
        for grant in grants {
            self.run(1, &format!("user grant {name} {grant}"));
        }
        user
    }

    /// Starts a driver with quick rounds that calls as `caller`. Over TLS, the Go client is a later commit than its
    /// last release, which has no TLS.
    #[track_caller]
    pub fn driver_as(&self, caller: &Caller, client: Client) -> Driver {
        Driver::start_as(caller, self.site(), client, Tuning::quick())
    }

    /// Starts an SDK that calls as `caller`. Python and Node trust this caller's authority, whoever they call as later.
    pub fn sdk_as(&self, caller: &Caller, sdk: Sdk) -> grpc::Driver {
        self.sdk_in_zone(caller, sdk, "UTC")
    }

    /// The same, with a local time such as that of `Asia/Shanghai`.
    pub fn sdk_in_zone(&self, caller: &Caller, sdk: Sdk, zone: &str) -> grpc::Driver {
        grpc::Driver::start_as(caller, &self.sandbox, sdk, self.endpoints(sdk), zone)
    }

    /// Starts `mqadmin` of version 5.
    #[track_caller]
    pub fn mqadmin(&self) -> MqAdmin {
        self.mqadmin_of(Tools::V5)
    }

    #[track_caller]
    pub fn mqadmin_of(&self, tools: Tools) -> MqAdmin {
        MqAdmin::start(self.site(), tools)
    }
}
