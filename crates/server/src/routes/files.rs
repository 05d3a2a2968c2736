//! Files in and out. An output is hostile, so it is only ever a download.

use axum::body::{Body, HttpBody};
use axum::extract::Path;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::{StreamExt, TryStreamExt};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sandboxrun_client::Content;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::{self, Authenticated, Params, default_policy};
use crate::openapi::{Operation, Schemas, bytes};
use crate::problem::Problem;

pub fn operations(schemas: &mut Schemas) -> Vec<Operation> {
    vec![
        Operation::new(Method::PUT, "/v1/files", upload)
            .named("putFile", "Stores an input.")
            .query::<UploadParams>()
            .body(&bytes())
            .answer(200, "The file is stored.", &schemas.json::<StoredFile>())
            .no_content("A file of the size in `check` would be taken."),
        Operation::new(Method::GET, "/v1/runs/{name}/files/{*path}", download)
            .named("getFile", "Downloads an output.")
            .path_parameter("name", "The run's name.")
            .path_parameter("path", "The file's path in status.files.")
            .answer(200, "Its bytes.", &bytes()),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct UploadParams {
    /// The SandboxPolicy of the runs that are to use the file.
    #[serde(default = "default_policy")]
    policy: String,
    /// Stores nothing, and answers with 204 if a file of this many bytes would be taken.
    check: Option<u64>,
}

/// An input that was stored.
#[derive(Serialize, JsonSchema)]
struct StoredFile {
    /// What names it in a run's files. Only its caller's runs find it.
    sha256: String,
    /// In bytes.
    size: u64,
}

async fn upload(
    Extension(caller): Authenticated,
    Params(params): Params<UploadParams>,
    body: Body,
) -> Result<Response, Problem> {
    let target = caller.upload_target(&params.policy, params.check.or(body.size_hint().exact())).await?;
    if params.check.is_some() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }

    let (sha256, size) = Box::pin(caller.store(&target, input::chunks(body))).await?;
    Ok(Json(StoredFile { sha256, size }).into_response())
}

async fn download(
    Extension(caller): Authenticated,
    Path((name, path)): Path<(String, String)>,
) -> Result<Response, Problem> {
    let run = caller.find_run(&name).await?;
    let file = run.status.iter().flat_map(|status| &status.files).find(|file| file.path == path);
    let file = file.ok_or_else(|| {
        Problem::not_found(format!("the run has no file {path:?}; its status.files lists those that it has"))
    })?;
    if let Some(why) = &file.skipped {
        return Err(Problem::not_found(format!("{path:?} was not returned: {why}")));
    }

    let content = match sandboxrun_storage::inline(file) {
        Some(content) => content,
        None => caller.stored_output(&run, file).await?,
    };
    let changed = async { "the file was changed in the bucket".to_owned() };
    let content = sandboxrun_storage::pinned(content, file.sha256.as_deref().unwrap_or_default(), changed);
    let content = held_back(content, file.size);

    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, attachment(&path)),
        (header::CONTENT_LENGTH, file.size.to_string()),
    ];
    Ok((headers, Body::from_stream(content)).into_response())
}

/// Keeps the bytes that complete the file until its hash is known, so that a wrong file never arrives whole.
fn held_back(content: Content, size: u64) -> Content {
    let next = move |(mut content, mut sent): (Content, u64)| async move {
        let Some(chunk) = content.try_next().await? else { return Ok(None) };
        sent += chunk.len() as u64;
        if sent < size {
            return Ok(Some((chunk, (content, sent))));
        }
        match content.try_filter(|more| std::future::ready(!more.is_empty())).try_next().await? {
            None => Ok(Some((chunk, (futures::stream::empty().boxed(), sent)))),
            Some(_) => Err("the file has grown in the bucket".to_owned()),
        }
    };
    futures::stream::try_unfold((content, 0), next).boxed()
}

/// Gives the file's name twice, as RFC 6266 has it: in plain letters for old clients, and exactly in percent-encoding.
fn attachment(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or_default();
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '-'), "_");
    format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[tokio::test]
    async fn the_last_bytes_of_a_file_with_another_hash_are_never_sent() {
        let sent = async |end: Option<Result<&'static str, &str>>| {
            let parts =
                [Ok("ab"), Ok("c")].into_iter().chain(end).map(|part| part.map(Into::into).map_err(String::from));
            let content = held_back(futures::stream::iter(parts.collect::<Vec<_>>()).boxed(), 3);
            content.filter_map(async |part| part.ok()).collect::<Vec<_>>().await.concat()
        };
        assert_eq!(
            [sent(None).await, sent(Some(Err("hash"))).await, sent(Some(Ok("d"))).await],
            [&b"abc"[..], b"ab", b"ab"]
        );
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn any_name_stays_inside_its_parameter(name in "(?s)[^/]*") {
            let header = attachment(&name);
            prop_assert!(header.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' '));
            prop_assert_eq!((header.matches(';').count(), header.matches('"').count()), (2, 2));
            let exact = percent_encoding::percent_decode_str(header.rsplit('\'').next().unwrap()).decode_utf8().unwrap();
            prop_assert_eq!(exact, name);
        }
    }
}
