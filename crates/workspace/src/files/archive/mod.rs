//! Folders as tar archives, with PAX records for long names and for times to the nanosecond.

mod member;
mod pack;
mod pax;
mod read;
mod unpack;

pub use member::{ArchivedFile, END, Member, padding};
pub(crate) use pack::pack;
pub use read::each_member;
pub(crate) use unpack::unpack;
