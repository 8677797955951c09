const FILES: [&str; 3] = ["ferrymq/raft.proto", "ferrymq/state.proto", "ferrymq/control.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=ferrymq");
    tonic_prost_build::configure()
        .bytes(".")
        // Ordered maps, because stored state must encode the same on every replica.
        .btree_map(".")
        .type_attribute(".ferrymq.state.ConnectionId", "#[derive(PartialOrd, Ord)]")
        .type_attribute(".ferrymq.state.GroupQueue", "#[derive(PartialOrd, Ord)]")
        .compile_fds(protox::compile(FILES, ["."])?)?;
    Ok(())
}
