//! Requests to a package mirror, with the login and the retries that pip has.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::header::{ACCEPT, RETRY_AFTER};
use reqwest::{Client, Response, StatusCode};
use url::{Origin, Url};

/// Limit: How often a request to the mirror is tried again, with pauses that double from a quarter of a second.
const RETRIES: u32 = 5;
/// Limit: The longest pause that a mirror can ask for with `Retry-After`.
const MAX_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MirrorError {
    #[error("{0:#}")]
    Unreachable(Arc<anyhow::Error>),
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("it answered {0}; check the login in the Secret that the policy's packages.secretName names")]
    Unauthorized(StatusCode),
    #[error("it does not list {0}")]
    NotListed(String),
    #[error("its link is not a URL: {0}")]
    BadLink(#[from] url::ParseError),
    #[error("the wheel is above the limit of 1 GiB")]
    TooLarge,
}

/// Without the URL, which a mirror may have signed.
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
        for retry in 0..RETRIES {
            let asked_pause = match self.send(url, accept).await {
                Ok(response) if !may_pass(response.status()) => return accepted(response),
                Ok(response) => response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok()),
                Err(_) => None,
            };
            let pause = asked_pause.map_or(Duration::from_millis(250 << retry), Duration::from_secs);
            tokio::time::sleep(pause.min(MAX_PAUSE)).await;
        }
        accepted(self.send(url, accept).await?)
    }

    async fn send(&self, url: &Url, accept: &str) -> reqwest::Result<Response> {
        let mut request = self.client.get(url.clone()).header(ACCEPT, accept);
        if let Some(login) = self.login.as_ref().filter(|_| url.origin() == self.origin) {
            request = request.basic_auth(&login.username, Some(&login.password));
        }
        request.send().await
    }
}

fn may_pass(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
}

fn accepted(response: Response) -> Result<Response, MirrorError> {
    match response.status() {
        status if status.is_success() => Ok(response),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(MirrorError::Unauthorized(status)),
        status => Err(MirrorError::Status(status)),
    }
}
