//! The programs in examples/grpc.

use ferrymq_tests::grpc::{Sdk, is_timeout};
use ferrymq_tests::{Cluster, Process, Sandbox, programs, wait};

#[test]
fn each_example_receives_its_message() {
    let (cluster, sandbox) = (Cluster::dev().start(), Sandbox::new());
    // One after the other, since they share a topic and a group.
    for sdk in [Sdk::Go, Sdk::Python, Sdk::Node, Sdk::Rust, Sdk::Java] {
        let (succeeded, printed) = wait::for_ok(&format!("the {sdk:?} example to meet its deadlines"), || {
            let folder = sandbox.folder(&format!("{sdk:?}"));
            let log = folder.join("output.log");
            let mut example = Process::spawn(programs::sdks::example(sdk, &folder).arg(cluster.endpoints(sdk)), &log);
            wait::until(&format!("the {sdk:?} example to end"), || example.has_ended());
            let (succeeded, printed) = (example.wait().unwrap().success(), std::fs::read_to_string(log).unwrap());
            if !succeeded && is_timeout(&printed) { Err(printed) } else { Ok((succeeded, printed)) }
        });
        assert!(succeeded && printed.contains("received: Hello, FerryMQ\n"), "{sdk:?}: {printed}");
    }
}
