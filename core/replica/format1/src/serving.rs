//! Serves the old database to peers that are still converting, and deletes it once none can be.

use troika_execution::{Input, Output, PeerMessage, UpgradeMessage};
use troika_wire::NodeId;
use troika_wire::stage::{Stage, Time};

use crate::database::FANOUT;
use crate::{Format1Database, Out};

const RESPONSE_BYTES: usize = 1024 * 1024;

type Inner = Box<dyn Stage<Peer = PeerMessage, Input = Input, Output = Output>>;

pub struct ServingRows {
    inner: Inner,
    database: Option<Format1Database>,
}

impl ServingRows {
    pub fn new(inner: Inner, database: Format1Database) -> Self {
        Self { inner, database: Some(database) }
    }
}

impl Stage for ServingRows {
    type Peer = PeerMessage;
    type Input = Input;
    type Output = Output;

    fn handle_peer(&mut self, now: Time, from: NodeId, message: PeerMessage, out: &mut Out) {
        let answer = match (&message, &self.database) {
            (PeerMessage::Upgrade(UpgradeMessage::AskSaved), Some(database)) => {
                UpgradeMessage::Saved(database.saved.clone().map(Box::new))
            }
            (PeerMessage::Upgrade(UpgradeMessage::FetchRows(digests)), Some(database)) => {
                let (rows, mut room) =
                    (digests.iter().take(FANOUT).filter_map(|it| database.row(it)), RESPONSE_BYTES);
                let fitting = rows.map_while(|row| {
                    (room > 0).then(|| room = room.saturating_sub(row.len())).map(|()| row)
                });
                UpgradeMessage::Rows(fitting.collect())
            }
            _ => return self.inner.handle_peer(now, from, message, out),
        };
        out.send(from, PeerMessage::Upgrade(answer));
    }

    fn handle_input(&mut self, now: Time, input: Input, out: &mut Out) {
        // Execution saves nothing before the first cold start, which all nodes have signed.
        if let Some(database) = self.database.take_if(|_| matches!(input, Input::Saved)) {
            database.delete();
        }
        self.inner.handle_input(now, input, out);
    }

    fn end_turn(&mut self, now: Time, out: &mut Out) {
        self.inner.end_turn(now, out);
    }

    fn deadline(&self) -> Option<Time> {
        self.inner.deadline()
    }

    fn retained(&self) -> usize {
        self.inner.retained()
    }
}
