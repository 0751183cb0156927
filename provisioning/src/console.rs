//! `troika console`.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use clap::Args;
use troika_agent::{LocalConsole, termination};
use troika_api::ClientSettings;

use crate::membership::NodeSpec;
use crate::{CliContext, ClusterFile, print_line};

#[derive(Args)]
pub struct ConsoleArgs {
    /// A node's console address, such as 10.0.0.1 [default: the nodes in the cluster's file]
    #[arg(value_name = "NODE")]
    nodes: Vec<NodeSpec>,
    /// The port on this machine. The browser stores the administrator's key separately for each
    /// port
    #[arg(long, default_value_t = 8440)]
    port: u16,
}

pub async fn run(arguments: ConsoleArgs, context: &CliContext) -> Result<()> {
    let ConsoleArgs { nodes, port } = arguments;
    let terminated = termination()?;
    let (consoles, expected) = match nodes.is_empty() {
        true => {
            let file =
                ClusterFile::load(&context.cluster).context("name a node, or a cluster's file")?;
            let expected = file.expected_cluster();
            (file.nodes.into_iter().map(|node| node.console).collect(), expected)
        }
        false => (nodes.iter().map(NodeSpec::console).collect::<Result<_, _>>()?, None),
    };
    let listener = troika_runtime::listen((Ipv4Addr::LOCALHOST, port).into())?;
    print_line(format_args!(
        "The console is at http://localhost:{}/, and checks the nodes' evidence here. Ctrl-C ends it.",
        listener.local_addr()?.port()
    ))?;
    let console = LocalConsole::new(consoles, expected, &context.verifier);
    tokio::select! {
        () = terminated => Ok(()),
        failed = troika_https::serve(listener, None, ClientSettings::default(), console) => failed,
    }
}
