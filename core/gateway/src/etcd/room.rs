//! The memory that a node lends to long requests, long answers and watchers.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::failure::{Code, Failure};

/// What any request may hold without asking.
pub const FREE_BYTES: usize = 16 * 1024;

pub struct Room {
    pub bytes_max: usize,
    spare: Arc<Semaphore>,
}

/// Given back when dropped.
pub struct Loan {
    free_bytes: usize,
    permit: Option<OwnedSemaphorePermit>,
}

impl Room {
    pub fn new(bytes_max: usize) -> Self {
        Self { bytes_max, spare: Arc::new(Semaphore::new(bytes_max)) }
    }

    pub fn lend(&self, loan: &mut Loan, bytes: usize) -> Result<(), Failure> {
        let owed = bytes.saturating_sub(loan.free_bytes);
        loan.free_bytes -= bytes - owed;
        if owed == 0 {
            return Ok(());
        }
        let more = u32::try_from(owed)
            .ok()
            .and_then(|owed| self.spare.clone().try_acquire_many_owned(owed).ok());
        let more = more.ok_or_else(|| {
            let mib = self.bytes_max >> 20;
            let why = format!("troika: this node has {mib} MiB for answers and watchers, and that is used up; ask for fewer keys at once");
            Failure::Other(Code::ResourceExhausted, why.into())
        })?;
        match &mut loan.permit {
            Some(permit) => permit.merge(more),
            None => loan.permit = Some(more),
        }
        Ok(())
    }
}

impl Loan {
    pub const NONE_FREE: Self = Self { free_bytes: 0, permit: None };

    pub fn bytes(&self) -> usize {
        self.permit.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
    }
}

impl Default for Loan {
    fn default() -> Self {
        Self { free_bytes: FREE_BYTES, permit: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loan_is_back_when_it_is_dropped() {
        let (room, mut loan) = (Room::new(100), Loan::default());
        room.lend(&mut loan, FREE_BYTES + 60).unwrap();
        room.lend(&mut loan, 40).unwrap();
        let mut other = Loan::NONE_FREE;
        assert_eq!(room.lend(&mut other, 1).unwrap_err().code(), Code::ResourceExhausted);
        drop(loan);
        room.lend(&mut other, 100).unwrap();
    }
}
