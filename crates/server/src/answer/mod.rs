//! What the service does to the body of an answer on its way out.

pub mod cut_short;
pub mod delimit;
pub mod hold;
