//! The chunks of a page that is not stored yet.

use std::rc::{Rc, Weak};

use bytes::Bytes;
use troika_operations::site::{BlobId, CHUNK_BYTES, SiteOperation, SiteResponse};
use troika_wire::envelope::Credential;

use crate::GatewayState;
use crate::problem::Problem;

/// Abandons its chunks when dropped, so that neither a client that disconnects nor a host that
/// repeats chunks can exhaust the cluster's upload slots.
pub struct StagedBlob {
    node: Weak<GatewayState>,
    pub blob: Option<BlobId>,
}

impl StagedBlob {
    pub fn new(node: &Rc<GatewayState>) -> Self {
        Self { node: Rc::downgrade(node), blob: None }
    }

    /// Stages the full chunks from the front of `bytes`. Also returns their number.
    pub async fn stage_chunks(
        node: &Rc<GatewayState>,
        credential: Option<Credential>,
        bytes: &mut Bytes,
    ) -> Result<(Self, u32), Problem> {
        let (mut staged, mut chunks) = (Self::new(node), 0);
        while bytes.len() >= CHUNK_BYTES {
            let _permit = node.acquire_chunk_permit(CHUNK_BYTES).await;
            let stage =
                SiteOperation::Stage { blob: staged.blob, chunk: bytes.split_to(CHUNK_BYTES) };
            let SiteResponse::Staged(blob) = node.client.order(credential, &stage).await? else {
                return Err(Problem::UNEXPECTED);
            };
            (staged.blob, chunks) = (Some(blob), chunks + 1);
        }
        Ok((staged, chunks))
    }
}

impl Drop for StagedBlob {
    fn drop(&mut self) {
        if let Some((node, blob)) = self.node.upgrade().zip(self.blob) {
            node.client.order_and_forget(None, &SiteOperation::Abandon { blob });
        }
    }
}
