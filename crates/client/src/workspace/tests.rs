//! The bucket here is a stand-in in memory. The cluster tests use a real one.

mod fixture;
mod ignored;
mod merged;
mod pull;
mod push;
mod restored;
mod second_push;
