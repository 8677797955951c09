//! Compiles the `.proto` files, and generates what the admin API would otherwise list by hand for each call.

mod codegen {
    pub mod calls;
    pub mod typescript;
}

use std::path::PathBuf;
use std::{env, fs};

use protox::prost_reflect::{Kind, MethodDescriptor};

const ADMIN_FILES: [&str; 5] = [
    "ferrymq/admin.proto",
    "ferrymq/topics.proto",
    "ferrymq/consumers.proto",
    "ferrymq/messages.proto",
    "ferrymq/health.proto",
];
const PEER_FILES: [&str; 4] =
    ["ferrymq/raft.proto", "ferrymq/state.proto", "ferrymq/control.proto", "ferrymq/siblings.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=ferrymq");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let mut admin = protox::Compiler::new(["."])?;
    admin.include_imports(true).open_files(ADMIN_FILES)?;
    let pool = admin.descriptor_pool();
    let json = pool.get_extension_by_name("ferrymq.admin.json").ok_or("admin.proto has no option `json`")?;
    let has_json_route = |method: &MethodDescriptor| method.options().get_extension(&json).as_bool() == Some(true);
    fs::write(out_dir.join("admin.descriptors"), admin.encode_file_descriptor_set())?;
    fs::write(out_dir.join("admin.calls.rs"), codegen::calls::generate(&pool, has_json_route)?)?;
    fs::write(out_dir.join("proto.d.ts"), codegen::typescript::generate(&pool, has_json_route)?)?;

    let mut builder = tonic_prost_build::configure()
        // These messages hold secrets.
        .skip_debug([".ferrymq.state.User", ".ferrymq.admin.Account"])
        .bytes(".")
        // Maps are ordered, because stored state must encode the same on every replica.
        .btree_map(".")
        .type_attribute(".ferrymq.admin", "#[derive(serde::Serialize, serde::Deserialize)]")
        .message_attribute(".ferrymq.admin", "#[serde(default, deny_unknown_fields)]")
        .type_attribute(".ferrymq.state.ConnectionId", "#[derive(PartialOrd, Ord)]")
        .type_attribute(".ferrymq.state.GroupQueue", "#[derive(PartialOrd, Ord)]");
    for message in pool.all_messages() {
        for field in message.fields().filter(|field| field.kind() == Kind::Bytes) {
            builder = builder.field_attribute(format!(".{}", field.full_name()), r#"#[serde(with = "crate::base64")]"#);
        }
    }
    builder.compile_fds(protox::compile(ADMIN_FILES.iter().chain(&PEER_FILES), ["."])?)?;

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
