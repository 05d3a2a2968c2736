//! The paths and signatures of release 0.1.0, whose errors are strings. New code uses the crates that these wrap.

pub mod bucket;
#[cfg(feature = "operator")]
pub mod controller;
pub mod plan;

trait WithText<T> {
    /// Replaces the error with its text.
    fn with_text(self) -> Result<T, String>;
}

impl<T, E: ToString> WithText<T> for Result<T, E> {
    fn with_text(self) -> Result<T, String> {
        self.map_err(|error| error.to_string())
    }
}
