//! The flags of `troika dev`.

use std::path::PathBuf;

use clap::Args;
use troika_api::Isolation;
use troika_wire::Protocol;

use crate::enclave_flags::{EnclaveFlags, one_of};

#[derive(Args, Clone, Debug, Default)]
#[command(after_help = "Without --mode a new cluster is native.")]
pub struct DevOptions {
    /// The cluster's folder. Omitted flags keep the values that were last used with this folder
    #[arg(long)]
    pub dir: PathBuf,
    /// Node i listens on loopback at P+10i (HTTPS), +1 (console) and +2 (peers) [default: 8443]
    #[arg(long, value_name = "P", value_parser = clap::value_parser!(u16).range(1..=65436))]
    pub base_port: Option<u16>,
    /// The number of nodes: 3, 5 or 7, which tolerate 1, 2 or 3 faulty ones; 4 to 7 with splitbft
    /// [default: the minimum]
    #[arg(long, value_name = "N")]
    pub replicas: Option<u8>,
    /// Ordering threads in each replica, 1 to 16 [default: 2]
    #[arg(long, value_name = "N")]
    pub pillars: Option<u8>,
    /// The ordering protocol [default: hybster]
    #[arg(long, value_parser = one_of::<Protocol>(&["hybster", "splitbft"]))]
    pub protocol: Option<Protocol>,
    /// Run the trusted part and the replica in one program (single) or two (split) [default: split
    /// in an enclave]
    #[arg(long, value_parser = one_of::<Isolation>(&["single", "split"]))]
    pub isolation: Option<Isolation>,
    #[command(flatten)]
    pub enclave: EnclaveFlags,
    /// The attestation policy of a new cluster. If it names no signer, the enclave package's signer
    /// is allowed
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Create the cluster with no pages
    #[arg(long)]
    pub no_sample_site: bool,
}
