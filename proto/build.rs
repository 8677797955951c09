use std::path::PathBuf;
use std::{env, fs};

const ADMIN_FILES: [&str; 5] = [
    "ferrymq/admin.proto",
    "ferrymq/topics.proto",
    "ferrymq/consumers.proto",
    "ferrymq/messages.proto",
    "ferrymq/health.proto",
];
const PEER_FILES: [&str; 4] =
    ["ferrymq/raft.proto", "ferrymq/state.proto", "ferrymq/control.proto", "ferrymq/siblings.proto"];
const BASE64: &str = r#"#[serde(with = "crate::base64")]"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=ferrymq");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let mut admin = protox::Compiler::new(["."])?;
    fs::write(out_dir.join("admin.descriptors"), admin.open_files(ADMIN_FILES)?.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        // They hold secrets.
        .skip_debug([".ferrymq.state.User", ".ferrymq.admin.Account"])
        .bytes(".")
        // Ordered maps, because stored state must encode the same on every replica.
        .btree_map(".")
        .type_attribute(".ferrymq.admin", "#[derive(serde::Serialize, serde::Deserialize)]")
        .message_attribute(".ferrymq.admin", "#[serde(default, deny_unknown_fields)]")
        .field_attribute(".ferrymq.admin.Draft.body", BASE64)
        .field_attribute(".ferrymq.admin.Stored.body", BASE64)
        .type_attribute(".ferrymq.state.ConnectionId", "#[derive(PartialOrd, Ord)]")
        .type_attribute(".ferrymq.state.GroupQueue", "#[derive(PartialOrd, Ord)]")
        .compile_fds(protox::compile(ADMIN_FILES.iter().chain(&PEER_FILES), ["."])?)?;

    println!("cargo::rerun-if-changed=apache");
    let mut messaging = protox::Compiler::new(["."])?;
    messaging.include_imports(true).open_file("apache/rocketmq/v2/service.proto")?;
    fs::write(out_dir.join("messaging.descriptors"), messaging.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .build_client(false)
        .codec_path("crate::codec::Lean")
        .bytes(".")
        .btree_map(".")
        .compile_fds(messaging.file_descriptor_set())?;
    Ok(())
}
