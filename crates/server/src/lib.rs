//! The HTTP service, and its API keys.

#[cfg(test)]
mod compatibility;
#[cfg(feature = "http")]
pub mod http;
pub mod key;
