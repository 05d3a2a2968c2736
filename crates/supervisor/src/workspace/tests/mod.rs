//! The workspace code on temporary folders. The unpacker runs in the test's own process, without confinement, so that
//! only its own checks stand between a hostile snapshot and the folder `outside`.

mod fixture;
mod loading;
mod saving;
