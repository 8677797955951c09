const FILES: [&str; 3] = ["ferrymq/raft.proto", "ferrymq/state.proto", "ferrymq/control.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=ferrymq");
    // Ordered maps, because stored state must encode the same on every replica.
    tonic_prost_build::configure().bytes(".").btree_map(".").compile_fds(protox::compile(FILES, ["."])?)?;
    Ok(())
}
