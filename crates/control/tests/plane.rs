//! Several nodes' control planes, joined by real streams on loopback.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_control::{
    Addresses, Change, ChangeError, Control, DEFAULT_LISTENER, DataVersion, Dial, Document, Group, Listener, Node,
    OwnGroup, Refused, Registration, Routes, StockBrokerId, Topic,
};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::transport::{Endpoint, Server};

const TOPIC: Topic = Topic { read_queues: 4, write_queues: 4, permissions: 6, sys_flag: 0, message_type: 0 };

fn dialer() -> Arc<Dial> {
    Arc::new(|address| {
        let endpoint = Endpoint::from_shared(format!("http://{address}"));
        Box::pin(async { endpoint?.connect().await })
    })
}

/// A group without a log.
struct Described(String, Mutex<Group>);

impl OwnGroup for Described {
    fn name(&self) -> &str {
        &self.0
    }

    fn has_admin_key(&self) -> bool {
        false
    }

    fn describe(&self, _: Option<&Group>) -> Option<Group> {
        Some(self.1.lock().clone())
    }

    fn change(&self, _: Change, _: Option<Document>) -> BoxFuture<'_, Result<(), ChangeError>> {
        async { Err(ChangeError::Refused(format!("{} has no log", self.0))) }.boxed()
    }
}

/// One node's control plane on a runtime of its own. Dropping it is like the death of its process.
struct Member {
    control: Arc<Control>,
    own: Arc<Described>,
    address: String,
    runtime: Runtime,
}

impl Member {
    /// Starts one of three voters, which cannot reach each other.
    fn start(group: &str, id: u32, control_addresses: &[&Member]) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();

        let listeners = [(DEFAULT_LISTENER.into(), listening_at(&format!("{group}{id}:1")))].into();
        let node = Node { ready: true, is_voter: true, peer_address: address.clone(), listeners };
        let given = Vec::from_iter(control_addresses.iter().map(|to| to.address.clone()));
        let described = Group {
            incarnation: 7,
            term: 1,
            leader: Some(1),
            members: (1..=3).map(|id| (id, voter_at(&address))).collect(),
            nodes: [(id, node)].into(),
            ..Group::default()
        };
        let own = Arc::new(Described(group.into(), Mutex::new(described)));
        let control = Control::new(Some(own.clone()), dialer(), Arc::default());
        control.refresh();

        let router = Server::builder().add_routes(control.serve(Default::default()));
        runtime.spawn(router.serve_with_incoming(TcpListenerStream::new(listener)));
        let running = control.clone();
        runtime.spawn(async move { running.run(&given, &[]).await });
        Self { control, own, address, runtime }
    }

    fn change(&self, change: impl FnOnce(&mut Group)) {
        change(&mut self.own.1.lock());
        self.control.refresh();
    }

    fn change_node(&self, change: impl FnOnce(&mut Node)) {
        self.change(|group| change(group.nodes.values_mut().next().unwrap()));
    }

    #[track_caller]
    fn comes_to_see<T: PartialEq + std::fmt::Debug>(&self, wanted: T, look: impl Fn(&Routes) -> T) {
        let deadline = std::time::Instant::now() + Duration::from_secs(20);
        while look(&self.control.routes(DEFAULT_LISTENER)) != wanted && std::time::Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        assert_eq!(look(&self.control.routes(DEFAULT_LISTENER)), wanted);
    }

    /// Waits for a route such as "0=a1:1 2=a2:1", which is empty if there is no such group.
    #[track_caller]
    fn comes_to_route(&self, group: &str, wanted: &str) {
        self.comes_to_see(wanted.to_owned(), |routes| {
            let addresses = routes.groups.get(group).into_iter().flat_map(|group| &group.addresses);
            Vec::from_iter(addresses.map(|(id, address)| format!("{id}={address}"))).join(" ")
        });
    }

    #[track_caller]
    fn comes_to_permit(&self, group: &str, topic: &str, wanted: Option<u32>) {
        self.comes_to_see(wanted, |routes| Some(routes.groups.get(group)?.topic(topic)?.permissions));
    }
}

fn at(address: &str) -> Option<Addresses> {
    Some(Addresses { broker: address.into(), grpc: address.into() })
}

fn listening_at(address: &str) -> Listener {
    Listener { node: at(address), group: None }
}

fn voter_at(address: &str) -> ferrymq_control::Member {
    ferrymq_control::Member { peer_address: address.into(), is_voter: true }
}

fn topics(names: &[&str]) -> ferrymq_control::Topics {
    Arc::new(names.iter().map(|&name| (name.into(), TOPIC)).collect())
}

fn registration(name: &str, number: u64, address: &str, topics: &[&str]) -> Registration {
    Registration {
        id: StockBrokerId { cluster: "c".into(), name: name.into(), number, address: address.into() },
        replication_address: format!("{address}0"),
        timeout: Duration::from_secs(120),
        data_version: DataVersion { counter: 3, ..DataVersion::default() },
        topics: BTreeMap::from_iter(topics.iter().map(|&name| (name.into(), TOPIC))),
    }
}

#[test]
fn the_route_follows_the_highest_term_and_drops_dead_nodes() {
    let first = Member::start("a", 1, &[]);
    let (second, third) = (Member::start("a", 2, &[&first]), Member::start("a", 3, &[&first]));
    third.comes_to_route("a", "0=a1:1 2=a2:1 3=a3:1");

    second.change(|group| (group.term, group.leader) = (2, Some(2)));
    // The first still believes that it leads.
    for member in [&first, &third] {
        member.comes_to_route("a", "0=a2:1 1=a1:1 3=a3:1");
    }
    drop(second);
    third.comes_to_route("a", "0=a1:1 3=a3:1");
    drop(first);
    third.comes_to_route("a", "0=a3:1");
}

#[test]
fn a_group_address_is_the_whole_route() {
    let first = Member::start("a", 1, &[]);
    let second = Member::start("a", 2, &[&first]);
    second.change_node(|node| node.listeners.values_mut().for_each(|listener| listener.group = at("front:1")));
    first.comes_to_route("a", "0=front:1");
    let routes = first.control.routes(DEFAULT_LISTENER);
    assert_eq!(Vec::from_iter(routes.groups["a"].all_addresses.values()), ["front:1", "a1:1", "a2:1"]);
}

#[test]
fn a_listener_gets_the_nodes_that_have_it_or_else_the_default_ones() {
    let first = Member::start("a", 1, &[]);
    let (second, _other) = (Member::start("a", 2, &[&first]), Member::start("b", 1, &[&first]));
    second.change_node(|node| _ = node.listeners.insert("outside".into(), listening_at("mapped:2")));
    first.comes_to_see(vec!["mapped:2".to_owned(), "b1:1".to_owned()], |_| {
        first.control.routes("outside").groups.values().flat_map(|group| group.addresses.values()).cloned().collect()
    });
    first.comes_to_route("a", "0=a1:1 2=a2:1");
}

#[test]
fn only_voters_are_in_the_routes() {
    let first = Member::start("a", 1, &[]);
    let (second, _third) = (Member::start("a", 2, &[&first]), Member::start("a", 3, &[&first]));
    first.comes_to_route("a", "0=a1:1 2=a2:1 3=a3:1");
    second.change_node(|node| node.is_voter = false);
    // The third has not heard that it is removed.
    second.change(|group| (group.members_index, _) = (9, group.members.remove(&3)));
    first.comes_to_route("a", "0=a1:1");
    let grpc = first.control.routes(DEFAULT_LISTENER).groups["a"].grpc.clone().unwrap();
    assert_eq!((Vec::from_iter(grpc.nodes.into_keys()), grpc.voters), (vec![1], [1, 2].into()));
}

#[test]
fn a_new_member_finds_the_others_and_their_control_addresses() {
    let hub = Member::start("a", 1, &[]);
    let (old, new) = (Member::start("b", 1, &[&hub]), Member::start("b", 4, &[]));
    old.change(|group| {
        (group.members_index, group.control_addresses) = (9, vec![hub.address.clone()]);
        group.members = [(1, voter_at(&old.address)), (4, voter_at(&new.address))].into();
    });
    for member in [&hub, &old, &new] {
        member.comes_to_route("b", "0=b1:1 4=b4:1");
        member.comes_to_route("a", "0=a1:1");
    }
}

#[test]
fn a_change_reaches_its_group_or_says_why_not() {
    let hub = Member::start("a", 1, &[]);
    let other = Member::start("b", 1, &[&hub]);
    hub.comes_to_route("b", "0=b1:1");
    let ask = |group| hub.runtime.block_on(hub.control.change(group, Change::ReadOnly(true))).unwrap_err();
    assert_eq!(ask("b"), ChangeError::Refused("b has no log".into()));
    assert!(matches!(ask("c"), ChangeError::Unavailable(cause) if cause.contains("heard from")));
    other.change_node(|node| node.peer_address.clone_from(&hub.address));
    hub.comes_to_see(hub.address.clone(), |_| hub.control.groups()["b"].nodes[&1].peer_address.clone());
    assert!(matches!(ask("b"), ChangeError::Unavailable(cause) if cause.contains("another group")));
}

#[test]
fn other_groups_learn_of_topics_and_keep_them_without_the_control_plane() {
    let hub = Member::start("a", 1, &[]);
    let (b, c) = (Member::start("b", 1, &[&hub]), Member::start("c", 1, &[&hub]));
    b.change(|group| (group.topics_index, group.topics) = (5, topics(&["x", "y"])));
    c.comes_to_permit("b", "x", Some(6));
    b.change(|group| (group.topics_index, group.topics) = (6, topics(&["y"])));
    c.comes_to_permit("b", "x", None);

    b.change_node(|node| node.ready = false);
    c.comes_to_permit("b", "y", Some(4));
    b.change_node(|node| node.ready = true);
    c.comes_to_permit("b", "y", Some(6));

    let sibling = Member::start("c", 2, &[&hub]);
    c.comes_to_route("c", "0=c1:1 2=c2:1");
    drop((hub, sibling));
    c.comes_to_route("c", "0=c1:1");
    c.comes_to_permit("b", "y", Some(6));
}

#[test]
fn a_namesake_never_mixes_with_the_group() {
    let own = Member::start("a", 1, &[]);
    let namesake = Member::start("a", 2, &[&own]);
    own.comes_to_route("a", "0=a1:1 2=a2:1");
    namesake.change(|group| (group.incarnation, group.term, group.leader) = (8, 9, Some(2)));
    own.comes_to_route("a", "0=a1:1");
}

#[test]
fn every_node_learns_of_a_stock_broker_that_talks_to_one() {
    let hub = Member::start("a", 1, &[]);
    let (left, right) = (Member::start("a", 2, &[&hub]), Member::start("a", 3, &[&hub]));
    assert_eq!(left.control.register(registration("old", 0, "m:1", &["x"])), Ok(None));
    right.comes_to_permit("old", "x", Some(6));
    assert_eq!(right.control.renew("m:1").map(|version| version.counter), Some(3));

    let master = right.control.register(registration("old", 1, "s:1", &["x"])).unwrap().unwrap();
    assert_eq!((&*master.address, &*master.replication_address), ("m:1", "m:10"));
    right.control.register(registration("old", 0, "m:1", &["y"])).unwrap();
    left.comes_to_route("old", "0=m:1 1=s:1");
    left.comes_to_permit("old", "y", Some(6));
    left.comes_to_permit("old", "x", Some(6));

    assert_eq!(left.control.set_stock_broker_writable("old", false), Some(2));
    left.control.register(registration("old", 0, "m:1", &["x"])).unwrap();
    right.comes_to_permit("old", "x", Some(4));
    left.control.set_stock_broker_writable("old", true);
    right.comes_to_permit("old", "x", Some(6));

    left.control.forget_topic("y", None);
    right.comes_to_permit("old", "y", None);
    right.control.register(registration("old", 0, "moved:1", &["x"])).unwrap();
    left.comes_to_route("old", "0=moved:1 1=s:1");
    left.control.unregister("old", "moved:1");
    right.comes_to_route("old", "1=s:1");
    right.comes_to_permit("old", "x", Some(4));
    assert_eq!(right.control.renew("moved:1"), None);
}

#[test]
fn a_silent_stock_broker_expires_everywhere() {
    let hub = Member::start("a", 1, &[]);
    let other = Member::start("a", 2, &[&hub]);
    hub.control.register(registration("old", 0, "m:1", &[])).unwrap();
    other.comes_to_route("old", "0=m:1");
    hub.control
        .register(Registration { timeout: Duration::from_millis(1), ..registration("old", 0, "m:1", &[]) })
        .unwrap();
    for member in [&hub, &other] {
        member.comes_to_route("old", "");
    }
}

#[test]
fn a_stock_broker_cannot_take_a_groups_name() {
    let member = Member::start("a", 1, &[]);
    assert_eq!(member.control.register(registration("a", 0, "m:1", &[])), Err(Refused::NameTaken("a".into())));
}
