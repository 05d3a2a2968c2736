//! Sends a job's inputs to the supervisor: its code, its standard input, its files and its wheels.

use std::fmt::Display;

use futures::{Stream, StreamExt};
use sandboxrun_api::packages::normal_name;
use sandboxrun_api::plan::packages::Wheel;
use sandboxrun_api::plan::{Plan, content, script};
use sandboxrun_protocol::{Frame, Input, Launch, MAX_DATA, Request};

use super::object::Run;
use super::stored::StoredFiles;
use super::wheels::{Login, Wheels};
use crate::kube::{SecretError, Secrets};
use crate::sandbox::{Link, LinkError};

pub struct Inputs {
    pub stored: StoredFiles,
    pub wheels: Wheels,
    pub secrets: Secrets,
}

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// The stream broke, and another may do.
    #[error(transparent)]
    Link(#[from] LinkError),
    /// Something that the job needs cannot be had, so the job is never started.
    #[error("{0}")]
    Unavailable(String),
    /// A control does not hold, so the job is never started.
    #[error("{0}")]
    NotIsolated(String),
}

impl SendError {
    pub fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

impl Inputs {
    /// `run` must have its payload.
    pub async fn send(&self, link: &mut Link, run: &Run, plan: &Plan, wheels: &[&Wheel]) -> Result<(), SendError> {
        let spec = &run.spec;
        if let Some(code) = content::code(spec).map_err(SendError::unavailable)? {
            let input = Input::Code { extension: plan.template.runtime.extension.clone() };
            put_bytes(link, input, &script::normalise(code)).await?;
        }

        let stdin = content::bytes(spec.stdin.as_deref(), spec.stdin_base64.as_deref(), "stdinBase64");
        if let Some(stdin) = stdin.map_err(SendError::unavailable)? {
            put_bytes(link, Input::Stdin, &stdin).await?;
        }

        for file in &spec.files {
            let input = Input::File { path: file.path.clone(), executable: file.executable };
            let inline =
                content::bytes(file.text.as_deref(), file.base64.as_deref(), &format!("the file {:?}", file.path));
            if let Some(bytes) = inline.map_err(SendError::unavailable)? {
                put_bytes(link, input, &bytes).await?;
            } else {
                let stored = self.stored.input(plan.storage.as_ref(), run.namespace(), run.caller(), file).await;
                put_stream(link, input, stored.map_err(SendError::unavailable)?).await?;
            }
        }

        self.send_wheels(link, plan, wheels).await
    }

    async fn send_wheels(&self, link: &mut Link, plan: &Plan, wheels: &[&Wheel]) -> Result<(), SendError> {
        if wheels.is_empty() {
            return Ok(());
        }
        let login = self.mirror_login(plan).await;
        let login = login.map_err(|cause| {
            SendError::unavailable(format!("the login to the policy's mirror is not at hand: {cause}"))
        })?;

        for wheel in wheels {
            let content = self.wheels.fetch(wheel, login.as_ref()).await.map_err(SendError::unavailable)?;
            put_stream(link, Input::Wheel { filename: wheel.filename.clone() }, content).await?;
        }
        Ok(())
    }

    async fn mirror_login(&self, plan: &Plan) -> Result<Option<Login>, SecretError> {
        let Some(name) = &plan.mirror_secret else { return Ok(None) };
        let secret = self.secrets.read(name).await?;
        Ok(Some(Login { username: secret.needed("username")?, password: secret.needed("password")? }))
    }
}

/// Lists the plan's wheels, without those that the pod's image already has in the same version.
pub async fn missing_wheels<'a>(link: &mut Link, plan: &'a Plan, launch: &Launch) -> Result<Vec<&'a Wheel>, LinkError> {
    if plan.wheels.is_empty() || !uses_images_python(launch) {
        return Ok(plan.wheels.iter().collect());
    }
    let in_image: Vec<_> = link.packages().await?.iter().map(|package| name_and_version(package)).collect();
    Ok(plan.wheels.iter().filter(|wheel| !in_image.contains(&name_and_version(&wheel.filename))).collect())
}

/// Whether the code gets the packages that the supervisor lists.
fn uses_images_python(launch: &Launch) -> bool {
    let is_python = launch.command.first().is_some_and(|program| matches!(&**program, "python" | "python3"));
    let changes_search = launch.env.keys().any(|name| matches!(&**name, "PATH" | "PYTHONPATH" | "PYTHONHOME"));
    is_python && !changes_search
}

/// A wheel's file name and a `.dist-info` folder's both begin with the name and the version.
fn name_and_version(text: &str) -> (Option<String>, Option<String>) {
    let mut parts = text.split('-');
    let name = parts.next().map(normal_name);
    let version = parts.next().map(str::to_owned);
    (name, version)
}

async fn put_bytes(link: &mut Link, input: Input, bytes: &[u8]) -> Result<(), LinkError> {
    link.queue(&Frame::Message(Request::Put(input))).await?;
    queue_data(link, bytes).await
}

async fn put_stream<E: Display>(
    link: &mut Link,
    input: Input,
    mut content: impl Stream<Item = Result<impl AsRef<[u8]>, E>> + Unpin,
) -> Result<(), SendError> {
    link.queue(&Frame::Message(Request::Put(input))).await?;
    while let Some(bytes) = content.next().await {
        let bytes = bytes.map_err(SendError::unavailable)?;
        queue_data(link, bytes.as_ref()).await?;
    }
    Ok(())
}

async fn queue_data(link: &mut Link, bytes: &[u8]) -> Result<(), LinkError> {
    for piece in bytes.chunks(MAX_DATA) {
        link.queue(&Frame::Data(piece.to_vec())).await?;
    }
    Ok(())
}
