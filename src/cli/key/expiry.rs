//! When a key stops working.

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp};
use sandboxrun_client::key::Key;

/// By default a rotated key lasts at least this long, so that there is time to hand it over.
const MIN_LIFETIME: SignedDuration = SignedDuration::from_hours(1);

pub fn from_now(expires_in: Option<Span>) -> Result<Option<Timestamp>> {
    let Some(span) = expires_in else { return Ok(None) };
    ensure!(span.is_positive(), "--expires-in must be in the future, such as 90d");
    let time = Timestamp::now().to_zoned(TimeZone::UTC).checked_add(span).context("--expires-in is too long")?;
    Ok(Some(time.timestamp()))
}

pub fn describe(expires_at: Option<Timestamp>) -> String {
    expires_at.map_or_else(|| "never".to_owned(), |time| format!("{time:.0}"))
}

/// Gives a rotated key the lifetime of the `old` one, so that a key that had to expire never becomes one that does not.
pub fn renewed(old: &Key) -> Option<Timestamp> {
    let now = Timestamp::now();
    let old_lifetime = old.expires_at?.duration_since(old.created_at.unwrap_or(now));
    Some(now.checked_add(old_lifetime.max(MIN_LIFETIME)).unwrap_or(Timestamp::MAX))
}
