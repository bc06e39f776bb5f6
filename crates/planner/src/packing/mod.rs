//! Chooses the new nodes to put pending pods on. This layer orders no machines.

mod appraisal;
pub(crate) mod demand;
pub(crate) mod diversity;
pub(crate) mod expander;
pub(crate) mod explain;
pub(crate) mod explain_offerings;
pub(crate) mod joint;
pub(crate) mod layout;
pub(crate) mod lookahead;
pub(crate) mod optimize;
pub(crate) mod packer;
pub(crate) mod rearrange;
pub(crate) mod repack;
pub(crate) mod soft_spread;
pub(crate) mod spot_shares;
