//! Requests to a package mirror, with the login and the retries that pip has.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use reqwest::header::{ACCEPT, RETRY_AFTER};
use reqwest::{Client, Response, StatusCode};
use url::{Origin, Url};

/// Limit: How often a request to the mirror is tried again, with pauses that double from a quarter of a second.
const RETRIES: usize = 5;
/// Limit: The longest pause that a mirror can ask for with `Retry-After`.
const MAX_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, thiserror::Error)]
pub enum MirrorError {
    #[error("{0:#}")]
    Unreachable(Arc<anyhow::Error>),
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("it answered {status}")]
    Busy { status: StatusCode, retry_after: Option<Duration> },
    #[error("it answered {0}; check the login in the Secret that the policy's packages.secretName names")]
    Unauthorized(StatusCode),
    #[error("it does not list {0}")]
    NotListed(String),
    #[error("its link is not a URL: {0}")]
    BadLink(#[from] url::ParseError),
    #[error("the wheel is above the limit of 1 GiB")]
    TooLarge,
}

/// The URL is left out, because a mirror may have signed it.
impl From<reqwest::Error> for MirrorError {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(Arc::new(error.without_url().into()))
    }
}

#[derive(Clone)]
pub struct Login {
    pub username: String,
    pub password: String,
}

/// One client for all mirrors, built at its first use.
#[derive(Default)]
pub struct Http(OnceLock<Result<Client, MirrorError>>);

#[derive(Clone)]
pub struct Mirror {
    client: Client,
    /// A page can link to any host, and the login goes only to this one. reqwest drops it at a redirect to another.
    origin: Origin,
    login: Option<Login>,
}

impl Http {
    pub fn mirror(&self, url: &Url, login: Option<&Login>) -> Result<Mirror, MirrorError> {
        let builder = || {
            let builder = Client::builder().user_agent(concat!("sandboxrun/", env!("CARGO_PKG_VERSION")));
            builder.connect_timeout(Duration::from_secs(10)).read_timeout(Duration::from_secs(30))
        };
        // An image with no certificate authorities can still use a mirror over plain HTTP.
        let client = self.0.get_or_init(|| Ok(builder().build().or_else(|_| builder().tls_certs_only([]).build())?));
        Ok(Mirror { client: client.clone()?, origin: url.origin(), login: login.cloned() })
    }
}

impl Mirror {
    pub async fn get(&self, url: &Url, accept: &str) -> Result<Response, MirrorError> {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_times(RETRIES);
        (|| self.get_once(url, accept))
            .retry(backoff)
            .when(|error| matches!(error, MirrorError::Unreachable(_) | MirrorError::Busy { .. }))
            .adjust(|error, pause| match error {
                // With no `pause`, the retries are used up.
                MirrorError::Busy { retry_after: Some(asked), .. } => pause.and(Some(MAX_PAUSE.min(*asked))),
                _ => pause,
            })
            .await
    }

    async fn get_once(&self, url: &Url, accept: &str) -> Result<Response, MirrorError> {
        let mut request = self.client.get(url.clone()).header(ACCEPT, accept);
        if let Some(login) = self.login.as_ref().filter(|_| url.origin() == self.origin) {
            request = request.basic_auth(&login.username, Some(&login.password));
        }
        accepted(request.send().await?)
    }
}

fn is_transient(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
}

fn accepted(response: Response) -> Result<Response, MirrorError> {
    match response.status() {
        status if status.is_success() => Ok(response),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(MirrorError::Unauthorized(status)),
        status if is_transient(status) => {
            let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            Err(MirrorError::Busy { status, retry_after: seconds.map(Duration::from_secs) })
        }
        status => Err(MirrorError::Status(status)),
    }
}
