//! Making a cluster of nodes, and changing its nodes. Any step can be cut short and run again.

mod creation;
mod recruit;
mod reshaping;
mod spec;

pub use self::creation::{Founding, create};
pub use self::recruit::{Recruit, enlist, meet_all};
pub use self::reshaping::{Reshaping, readdress};
pub use self::spec::{NodeSpec, Spec};
