//! Finds a wheel's link on a package's page, which is JSON (PEP 691) or HTML (PEP 503).

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use futures::TryStreamExt;
use html5gum::{IoReader, Token, Tokenizer};
use percent_encoding::percent_decode_str;
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use tokio_util::io::{StreamReader, SyncIoBridge};
use url::Url;

use super::mirror::MirrorError;

pub const ACCEPT: &str =
    "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01";
/// Limit: A package's page on the mirror.
const MAX_PAGE_BYTES: u64 = 64 << 20;

/// Reads the page as it arrives.
pub async fn find_link(page: Response, filename: &str) -> Result<Url, MirrorError> {
    let url = page.url().clone();
    let wanted = filename.to_owned();
    let kind = page.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let find = if kind.is_some_and(|kind| kind.contains("json")) { in_json } else { in_html };

    let body = StreamReader::new(page.bytes_stream().map_err(|error| io::Error::other(error.without_url())));
    let body = SyncIoBridge::new(body).take(MAX_PAGE_BYTES);
    let found = tokio::task::spawn_blocking(move || find(body, url, &wanted)).await;
    let link =
        found.map_err(io::Error::from).flatten().map_err(|error| MirrorError::Unreachable(Arc::new(error.into())))?;
    link.ok_or_else(|| MirrorError::NotListed(filename.to_owned()))
}

fn in_json<R: Read>(page: R, url: Url, filename: &str) -> io::Result<Option<Url>> {
    #[derive(Deserialize)]
    struct Page {
        files: Vec<File>,
    }
    #[derive(Deserialize)]
    struct File {
        filename: Box<str>,
        url: Box<str>,
    }
    let Page { files } = serde_json::from_reader(BufReader::new(page))?;
    Ok(files.into_iter().find(|file| *file.filename == *filename).and_then(move |file| url.join(&file.url).ok()))
}

pub(super) fn in_html<R: Read>(page: R, mut base: Url, filename: &str) -> io::Result<Option<Url>> {
    let mut emitter = html5gum::DefaultEmitter::default();
    // Without this, what a script or a style holds would be read as tags.
    emitter.naively_switch_states(true);
    for token in Tokenizer::new_with_emitter(IoReader::new(page), emitter) {
        let Token::StartTag(tag) = token? else { continue };
        let href = tag.attributes.get(b"href".as_slice()).and_then(|href| base.join(str::from_utf8(href).ok()?).ok());
        let names_the_file = |link: &Url| {
            link.path().rsplit('/').next().is_some_and(|last| percent_decode_str(last).eq(filename.bytes()))
        };
        match (tag.name.as_slice(), href) {
            (b"base", Some(href)) => base = href,
            (b"a", Some(link)) if names_the_file(&link) => return Ok(Some(link)),
            _ => {}
        }
    }
    Ok(None)
}
