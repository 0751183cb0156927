//! The chunks of a page that is not stored yet.

use std::rc::{Rc, Weak};

use bytes::Bytes;
use troika_operations::site::{Answer, BlobId, CHUNK_BYTES, Operation};
use troika_wire::envelope::Credential;

use crate::GatewayState;
use crate::problem::Problem;

/// Gives its chunks up when dropped, so neither a client that hangs up nor a host that repeats
/// pieces can use up the cluster's uploads.
pub struct Staged {
    node: Weak<GatewayState>,
    pub blob: Option<BlobId>,
}

impl Staged {
    pub fn new(node: &Rc<GatewayState>) -> Self {
        Self { node: Rc::downgrade(node), blob: None }
    }

    /// Takes the full chunks off the front of `bytes`, and returns their number too.
    pub async fn chunks_of(
        node: &Rc<GatewayState>,
        credential: Option<Credential>,
        bytes: &mut Bytes,
    ) -> Result<(Self, u32), Problem> {
        let (mut staged, mut chunks) = (Self::new(node), 0);
        while bytes.len() >= CHUNK_BYTES {
            let _turn = node.turn_for_chunk(CHUNK_BYTES).await;
            let stage = Operation::Stage { blob: staged.blob, chunk: bytes.split_to(CHUNK_BYTES) };
            let Answer::Staged(blob) = node.client.order(credential, &stage).await? else {
                return Err(Problem::UNEXPECTED);
            };
            (staged.blob, chunks) = (Some(blob), chunks + 1);
        }
        Ok((staged, chunks))
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some((node, blob)) = self.node.upgrade().zip(self.blob) {
            node.client.order_and_forget(None, &Operation::Abandon { blob });
        }
    }
}
