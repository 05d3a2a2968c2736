//! Repeats a step for an MCP client, which does not repeat a call as the service's other clients do.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use tokio::time::Instant;

use crate::problem::Problem;

/// Limit: How long a step of a remote MCP call is repeated while the cluster is busy or away.
const RETRY_TIMEOUT: Duration = Duration::from_secs(40);
const BACKOFF: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(500)).without_max_times();

pub async fn retried<T, F: Future<Output = Result<T, Problem>>>(step: impl Fn() -> F) -> Result<T, Problem> {
    let began = Instant::now();
    let attempt = || Box::pin(step());
    attempt.retry(BACKOFF).when(|problem: &Problem| problem.is_transient && began.elapsed() < RETRY_TIMEOUT).await
}
