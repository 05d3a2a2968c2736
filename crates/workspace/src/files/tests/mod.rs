//! The bucket in these tests is a stand-in in memory. The cluster tests use a real one.

mod archive;
mod cost;
mod diff;
mod fixture;
mod ignored;
mod kept;
mod paged;
mod resolve;
mod restore;
mod search;
