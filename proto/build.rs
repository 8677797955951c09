use std::path::PathBuf;
use std::{env, fs};

const FILES: [&str; 4] = ["ferrymq/admin.proto", "ferrymq/raft.proto", "ferrymq/state.proto", "ferrymq/control.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=ferrymq");
    tonic_prost_build::configure()
        .bytes(".")
        // Ordered maps, because stored state must encode the same on every replica.
        .btree_map(".")
        .type_attribute(".ferrymq.admin", "#[derive(serde::Serialize)]")
        .type_attribute(".ferrymq.state.ConnectionId", "#[derive(PartialOrd, Ord)]")
        .type_attribute(".ferrymq.state.GroupQueue", "#[derive(PartialOrd, Ord)]")
        .compile_fds(protox::compile(FILES, ["."])?)?;

    println!("cargo::rerun-if-changed=apache");
    let mut messaging = protox::Compiler::new(["."])?;
    messaging.include_imports(true).open_file("apache/rocketmq/v2/service.proto")?;
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("messaging.descriptors"), messaging.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .build_client(false)
        .bytes(".")
        .btree_map(".")
        .compile_fds(messaging.file_descriptor_set())?;
    Ok(())
}
