//! Checks that a stage's memory use depends only on the settings and the requests in flight, not on
//! the length of the run.

use troika_wire::ReplicaContext;

use super::Violation;
use crate::node::StagePort;
use crate::observer::IncarnationStats;

pub fn check_memory(
    context: &ReplicaContext,
    port: StagePort,
    retained: usize,
    seen: &IncarnationStats,
) -> Result<(), Violation> {
    let (window, nodes) = (context.settings.window as usize, context.members.size());
    let checkpoints = 2 * window / context.settings.checkpoint_interval as usize + 2;
    let bound = match port {
        StagePort::Troxy => seen.requests,
        // A task for each command, and the loops for the config and for ACME.
        StagePort::Admin => seen.admin_commands + 2,
        StagePort::Executor => 4 * window + 2 * checkpoints + nodes + 4,
        // The log, messages that await TrInX, view-change parts, checkpoint votes, the backlog.
        _ => {
            5 * window
                + nodes * (4 * window + 3 * window + checkpoints + 16)
                + seen.pending_bundles.len()
        }
    };
    if retained <= bound {
        return Ok(());
    }
    let detail = format!("{port:?} of node {} holds {retained} items, above {bound}", context.me);
    Err(Violation::new("bounded memory", detail))
}
