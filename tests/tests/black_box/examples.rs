//! The programs that the docs point to.

use ferrymq_tests::{Cluster, Sandbox, programs};

#[test]
fn the_readmes_program_receives_its_message_before_and_after_a_failover() {
    let (cluster, sandbox) = (Cluster::dev().start(), Sandbox::new());
    let hello = || {
        let mut java = programs::java("v5", &sandbox.folder("hello"));
        java.arg("-Duser.home=.").arg(programs::repository().join("examples/Hello.java")).arg(cluster.name_server());
        let output = java.output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && printed.ends_with("received: Hello, FerryMQ\n"), "{output:?}");
    };
    hello();
    cluster.kill_leader();
    hello();
}
