//! A node's condition in words, for the body of a 503.

use troika_wire::health::{Health, Phase};

use crate::Client;

pub fn describe(client: &Client) -> String {
    let Health { phase, unheard, .. } = &*client.health.borrow();
    let names: Vec<String> = unheard.iter().map(|node| format!("node {node}")).collect();
    let waiting = if names.is_empty() {
        String::new()
    } else {
        format!(" It is waiting for {}.", names.join(" and "))
    };
    let condition = match (&*client.disk_error.borrow(), phase) {
        (Some(error), _) => {
            return format!("This node cannot use its disk: {error}. It keeps trying.");
        }
        (None, Phase::Starting) => "This node is reading its files.",
        (None, Phase::Applying) => "This node has restarted, and is asking to be admitted.",
        (None, Phase::ColdStart) => {
            "This node sees no quorum that could admit it. A cold start needs every node."
        }
        (None, Phase::CatchingUp) => "This node is fetching the state from its peers.",
        (None, Phase::Voting) => "This node is admitted.",
    };
    format!("{condition}{waiting}")
}
