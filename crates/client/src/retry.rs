//! How often, and for how long, a client repeats a request that failed.

use std::time::Duration;

use backon::ExponentialBuilder;
use tokio::time::Instant;

/// Limit: How long a client waits for an API server or a service that is out of reach.
pub const OUTAGE_TIMEOUT: Duration = Duration::from_mins(2);

/// The service is asked to remember an idempotency key for this long, if the key serves only one client's retries.
pub const RETRY_WINDOW: Duration = Duration::from_mins(15);

/// The jitter can double each pause.
pub const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .without_max_times();

/// Gives a condition for backon's `when`, which allows a retry for as long as `timeout` gives for the latest error.
///
/// The time counts from the first failure, so that a request that took long to fail, such as an upload, is repeated too.
pub fn within<E>(timeout: impl Fn(&E) -> Duration) -> impl FnMut(&E) -> bool {
    let mut first_failure = None;
    move |error: &E| first_failure.get_or_insert_with(Instant::now).elapsed() < timeout(error)
}

#[cfg(test)]
mod tests {
    use backon::Retryable;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_that_took_long_to_fail_is_repeated_until_the_timeout_and_a_final_error_is_not() {
        let attempts = async |timeout: Duration| {
            let mut count = 0;
            let request = || {
                count += 1;
                async {
                    tokio::time::sleep(Duration::from_secs(90)).await;
                    Err::<(), ()>(())
                }
            };
            request.retry(BACKOFF).when(within(|(): &()| timeout)).await.unwrap_err();
            count
        };

        assert_eq!(attempts(OUTAGE_TIMEOUT).await, 3);
        assert_eq!(attempts(Duration::ZERO).await, 1);
    }
}
