//! The `ferrymq` binary. It chooses the allocator, which a library must not do, and runs one command.

mod allocator;

fn main() -> std::process::ExitCode {
    allocator::tune();
    ferrymq_cli::main()
}
