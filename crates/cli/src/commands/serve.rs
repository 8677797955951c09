//! `ferrymq serve`: runs one node.

use clap::Args;
use ferrymq_node::Node;
use ferrymq_node::settings::{LogFormat, Settings};

use crate::node_flags::{NodeFlags, check_start, print_warnings};
use crate::output::write;
use crate::{logging, process};

const EXAMPLES: &str = "\
A flag overrides --set, which overrides FERRYMQ_* variables, which override the file.

Examples:
  A group of one:
    ferrymq serve --data-dir ./data

  The second node of three:
    ferrymq serve --data-dir ./data-2 --listen 127.0.0.2 --group broker-a --node-id 2 \\
        --peers 1=127.0.0.1:10912,2=127.0.0.2:10912,3=127.0.0.3:10912

  On the network, which needs a peer credential and an administrator:
    ferrymq serve --listen 10.0.0.1 --set peer.secret_file=peer.secret \\
        --set auth.admin_key=admin --set auth.admin_secret_file=admin.secret

  A name server that belongs to no group; the groups list it in --control:
    ferrymq serve --role name --listen 127.0.0.9

  Every setting, its value and where that came from:
    ferrymq serve --set ports.http=8181 --check";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    #[command(flatten)]
    pub node: NodeFlags,
    /// Validate the settings and print them, without starting
    #[arg(long)]
    check: bool,
    /// Stop when standard input closes
    #[arg(long, hide = true)]
    pub stop_with_stdin: bool,
}

pub async fn run(arguments: Serve) -> anyhow::Result<()> {
    let sources = arguments.node.sources();
    if arguments.check {
        let (_, report) = check_start(&sources)?;
        print_warnings(&report);
        return write(report.to_string().as_bytes()).map(drop);
    }
    let loaded = Settings::load_for_start(&sources);
    let (settings, report) = loaded.inspect_err(|_| logging::fail_in(LogFormat::asked_for(&sources)))?;
    let stop = process::prepare_for_node(&settings, &report)?;
    if arguments.stop_with_stdin {
        process::stop_with_stdin(stop.clone())?;
    }
    Node::new(settings)?.run(stop, || ()).await
}
