//! Several nodes' control planes, joined by real streams on loopback.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_control::{Control, DataVersion, Group, GuestId, Node, Refused, Registration, Routes, Topic};
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::transport::{Endpoint, Server};

const TOPIC: Topic = Topic { read_queues: 4, write_queues: 4, permissions: 6, sys_flag: 0, message_type: 0 };

/// Dropping it is like the death of its process.
struct Member {
    control: Arc<Control>,
    own: Arc<Mutex<Group>>,
    address: String,
    _runtime: Runtime,
}

impl Member {
    fn start(group: &str, id: u32, control_addresses: &[&Member]) -> Self {
        let nodes = [(id, Node { address: format!("{group}{id}:1"), ready: true, ..Node::default() })].into();
        let own = Arc::new(Mutex::new(Group { incarnation: 7, term: 1, leader: Some(1), nodes, ..Group::default() }));
        let described = own.clone();
        let control = Control::new(group, move |_| Some(described.lock().clone()));
        control.refresh();

        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let router = Server::builder().add_routes(control.serve(Default::default()));
        runtime.spawn(router.serve_with_incoming(TcpListenerStream::new(listener)));
        let endpoints = control_addresses.iter().map(|to| Endpoint::from_shared(to.address.clone()).unwrap()).collect();
        let running = control.clone();
        runtime.spawn(async move { running.run(endpoints).await });
        Self { control, own, address, _runtime: runtime }
    }

    fn change(&self, change: impl FnOnce(&mut Group)) {
        change(&mut self.own.lock());
        self.control.refresh();
    }

    #[track_caller]
    fn comes_to_see<T: PartialEq + std::fmt::Debug>(&self, wanted: T, look: impl Fn(&Routes) -> T) {
        let deadline = std::time::Instant::now() + Duration::from_secs(20);
        while look(&self.control.routes()) != wanted && std::time::Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        assert_eq!(look(&self.control.routes()), wanted);
    }

    /// Such as "0=a1:1 2=a2:1", or nothing if there is no such group.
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

fn topics(names: &[&str]) -> ferrymq_control::Topics {
    Arc::new(names.iter().map(|&name| (name.into(), TOPIC)).collect())
}

fn registration(name: &str, number: u64, address: &str, topics: &[&str]) -> Registration {
    Registration {
        id: GuestId { cluster: "c".into(), name: name.into(), number, address: address.into() },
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
    second.change(|group| group.group_address = Some("front:1".into()));
    first.comes_to_route("a", "0=front:1");
    assert_eq!(Vec::from_iter(first.control.routes().groups["a"].all_addresses.values()), ["front:1", "a1:1", "a2:1"]);
}

#[test]
fn other_groups_learn_of_topics_and_keep_them_without_the_control_plane() {
    let hub = Member::start("a", 1, &[]);
    let (b, c) = (Member::start("b", 1, &[&hub]), Member::start("c", 1, &[&hub]));
    b.change(|group| (group.topics_index, group.topics) = (5, topics(&["x", "y"])));
    c.comes_to_permit("b", "x", Some(6));
    b.change(|group| (group.topics_index, group.topics) = (6, topics(&["y"])));
    c.comes_to_permit("b", "x", None);

    b.change(|group| group.nodes.get_mut(&1).unwrap().ready = false);
    c.comes_to_permit("b", "y", Some(4));
    b.change(|group| group.nodes.get_mut(&1).unwrap().ready = true);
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
