//! RocketMQ's own commands for users, rules and a broker's settings.

use ferrymq_tests::{BROKER_PORT, Caller, Cluster, MqAdmin, Raw, wait};
use ferrymq_wire::{request, response};

use super::victim::from_stock_broker;
use super::{broker_port, frame, guarded, may_publish, name_port};

struct Console {
    cluster: Cluster,
    mqadmin: MqAdmin,
}

#[test]
fn mqadmin_manages_users_rules_and_the_permission_of_a_broker() {
    let cluster = guarded().start();
    cluster.create_topic("orders", 1);
    let console = Console { mqadmin: cluster.mqadmin(), cluster };
    // The JVM's first command can outlast its own timeout.
    wait::until("mqadmin to get through", || console.run("getBrokerConfig").contains("brokerPermission"));
    console.rules();
    console.accounts();
    console.broker_config();
}

impl Console {
    fn run_as(&self, caller: &Caller, command: &str) -> String {
        let printed = self.mqadmin.run(caller, &format!("{command} -b {}:{BROKER_PORT}", self.cluster.ip(1)));
        assert!(!printed.contains(Caller::SECRET_MARK), "`{command}` printed {printed}");
        printed
    }

    fn run(&self, command: &str) -> String {
        self.run_as(self.cluster.operator(), command)
    }

    #[track_caller]
    fn change(&self, command: &str) {
        let printed = self.run(command);
        assert!(printed.contains("success") && !printed.contains("Exception"), "`{command}` printed {printed}");
    }

    /// The table's rows, with single spaces.
    #[track_caller]
    fn rows(&self, command: &str) -> Vec<String> {
        let printed = self.run(command);
        assert!(!printed.contains("Exception"), "`{command}` printed {printed}");
        let rows = printed.lines().skip_while(|line| !line.starts_with('#')).skip(1);
        rows.map(|row| Vec::from_iter(row.split_whitespace()).join(" ")).collect()
    }

    fn rules(&self) {
        let shop = Caller::user("shop");
        let raw = broker_port(&self.cluster, &shop);
        // With a cluster's name, it asks the name server for the brokers.
        let command = format!("createUser -c DefaultCluster -u shop -p {}", shop.secret());
        let printed = self.mqadmin.run(self.cluster.operator(), &command);
        assert!(printed.contains(&format!("create user to {}:{BROKER_PORT} success", self.cluster.ip(1))), "{printed}");
        assert!(!may_publish(&raw, "orders"));

        self.change("createAcl -s User:shop -r Topic:ord*,Group:billing -a Pub,Sub -d Allow");
        assert!(may_publish(&raw, "orders"));
        let mut rows = self.rows("getAcl -s User:shop");
        rows.sort();
        let row = |resource| format!("User:shop Custom {resource} [Pub, Sub]");
        assert!(rows.len() == 2 && rows[0].starts_with(&row("Group:billing")), "{rows:?}");
        assert!(rows[1].starts_with(&row("Topic:ord*")) && rows[1].ends_with("Allow"), "{rows:?}");

        self.change("updateAcl -s User:shop -r Topic:ord* -a Pub -d Allow -i 192.0.2.0/24");
        assert!(!may_publish(&raw, "orders"));
        assert!(self.rows("listAcl").iter().any(|row| row.ends_with("Topic:ord* [Pub] [192.0.2.0/24] Allow")));
        self.change("updateAcl -s User:shop -r Topic:ord* -a Pub -d Allow -i 127.0.0.0/8");
        assert!(may_publish(&raw, "orders"));

        self.change("createAcl -s User:shop -r Topic:orders -a Pub -d Deny");
        assert!(!may_publish(&raw, "orders"));
        self.change("deleteAcl -s User:shop -r Topic:orders");
        assert!(may_publish(&raw, "orders"));
        self.change("deleteAcl -s User:shop");
        assert!(!may_publish(&raw, "orders"));
    }

    fn accounts(&self) {
        let shop = Caller::user("shop");
        let raw = broker_port(&self.cluster, &shop);
        let describes = |row: &String, end| row.starts_with("shop ") && row.ends_with(end);
        assert!(describes(&self.rows("getUser -u shop")[0], "Normal enable"));
        let printed = self.run_as(&shop, "updateUser -u shop -t Super");
        assert!(printed.contains("CODE: 16") && !may_publish(&raw, "orders"), "{printed}");

        self.change("updateUser -u shop -t Super");
        assert!(may_publish(&raw, "orders"));
        self.change("updateUser -u shop -s disable");
        assert!(!may_publish(&raw, "orders"));
        assert!(self.rows("listUser").iter().any(|row| describes(row, "Super disable")));
        self.change("updateUser -u shop -s enable");

        self.change("updateUser -u shop -p sesame-anew");
        let renewed = broker_port(&self.cluster, &shop.with_secret("sesame-anew"));
        assert!(may_publish(&renewed, "orders") && !may_publish(&raw, "orders"));
        self.change("deleteUser -u shop");
        assert!(!may_publish(&renewed, "orders"));
        assert!(!self.rows("listUser").iter().any(|row| row.starts_with("shop ")));
    }

    fn broker_config(&self) {
        let raw = self.cluster.raw();
        let is_writable = || raw.call(Raw::send_request("orders", 0, "hello")).code == response::SUCCESS;
        self.change("updateBrokerConfig -k brokerPermission -v 4");
        assert!(!is_writable());
        let printed = self.run("getBrokerConfig");
        assert!(printed.lines().any(|line| line.split_whitespace().eq(["brokerPermission", "=", "4"])), "{printed}");
        self.change("updateBrokerConfig -k brokerPermission -v 6");
        assert!(is_writable());

        let printed = self.run("updateBrokerConfig -k storePathRootDir -v elsewhere");
        assert!(printed.contains("CODE: 16") && printed.contains("brokerPermission"), "{printed}");
        // One key that is not allowed spoils the whole request.
        let mixed = frame(request::UPDATE_BROKER_CONFIG, "").with_body("brokerPermission=4\ndata_dir=elsewhere\n");
        assert_eq!(raw.call(mixed).code, response::NO_PERMISSION);
        assert!(is_writable());
    }
}

#[test]
fn a_stock_broker_needs_leave_to_update_the_cluster() {
    let cluster = guarded().start();
    let stock = cluster.create_user("stock", &["all topic:* group:*", "observe cluster"]);
    let (port, names) = (name_port(&cluster, &stock), cluster.name_port(1));
    assert_eq!(port.call(from_stock_broker(request::REGISTER_BROKER)).code, response::NO_PERMISSION);
    assert!(names.route("payroll-unit").is_none());

    cluster.run(1, "user grant stock update cluster");
    port.ask(from_stock_broker(request::REGISTER_BROKER));
    names.wait_for_route("payroll-unit", "stock");
}
