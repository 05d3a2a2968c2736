//! The bucket here is a stand-in in memory. The cluster tests use a real one.

mod fixture;
mod ignored;
mod pull;
mod push;
