//! Sends a run's job and its inputs to the supervisor.

use std::sync::Arc;

use futures::stream::{self, Stream, StreamExt};
use sandboxrun_api::MAX_FILES;
use sandboxrun_api::packages::normal_name;
use sandboxrun_api::plan::content::{self, ContentError};
use sandboxrun_api::plan::script;
use sandboxrun_protocol::{Frame, Input, Job, Launch, MAX_DATA, Request, WorkspaceJob};

use super::object::Run;
use super::stored::{InputError, Stored};
use super::wheels::{Login, WheelError, Wheels};
use super::{egress, result};
use crate::kube::{SecretError, Secrets};
use crate::metrics::Metrics;
use crate::sandbox::{Claim, Link, LinkError, interpreter};
use crate::state::{ServiceError, Services};
use crate::workspace::{LoadError, Location, Snapshots};

pub struct Sender {
    pub services: Arc<Services>,
    pub stored: Stored,
    pub wheels: Wheels,
    pub secrets: Secrets,
    pub snapshots: Arc<Snapshots>,
    pub metrics: Arc<Metrics>,
}

/// After any but `Link`, an input cannot be had, so the job is never started.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    Content(#[from] ContentError),
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Wheel(#[from] WheelError),
    #[error(transparent)]
    Proxy(#[from] ServiceError),
    #[error("the login to the policy's mirror is not at hand: {0}")]
    Login(#[from] SecretError),
    #[error(transparent)]
    Workspace(LoadError),
}

impl From<LoadError> for SendError {
    fn from(error: LoadError) -> Self {
        if let LoadError::Link(broken) = error { Self::Link(broken) } else { Self::Workspace(error) }
    }
}

impl Sender {
    /// All but [`Request::Start`], so that nothing runs unless every input arrived whole. `run` must have its payload.
    pub async fn send(
        &self,
        link: &mut Link,
        run: &Run,
        claim: &Claim,
        start_token: Option<String>,
    ) -> Result<(), SendError> {
        let (plan, spec) = (&claim.plan, &run.spec);
        let job = Job { start_token, ..self.job(run, claim).await? };
        let in_image = if plan.wheels.is_empty() || !uses_images_python(&job.launch) {
            Vec::new()
        } else {
            link.packages().await?
        };
        if let Some((location, workspace)) = Location::of(claim) {
            let left =
                link.loaded.map_or("all", |loaded| if loaded == workspace.snapshot { "nothing" } else { "changes" });
            self.metrics.workspace_loads.with_label_values(&[left]).inc();
            Box::pin(self.snapshots.load_into(link, &location, workspace.snapshot)).await?;
        }
        link.queue(&Frame::Message(Request::Job(Box::new(job)))).await?;
        if let Some(code) = content::code(spec)? {
            put(link, Input::Code { extension: plan.shape.runtime.extension.clone() }, whole(script::normalise(code)))
                .await?;
        }
        if let Some(stdin) = content::bytes(spec.stdin.as_deref(), spec.stdin_base64.as_deref(), "stdinBase64")? {
            put(link, Input::Stdin, whole(stdin)).await?;
        }
        for file in &spec.files {
            let input = Input::File { path: file.path.clone(), executable: file.executable };
            match content::bytes(file.text.as_deref(), file.base64.as_deref(), &format!("the file {:?}", file.path))? {
                Some(bytes) => put(link, input, whole(bytes)).await?,
                None => {
                    put(
                        link,
                        input,
                        self.stored.input(plan.storage.as_ref(), run.namespace(), run.caller(), file).await?,
                    )
                    .await?;
                }
            }
        }
        let wheels: Vec<_> = plan.wheels.iter().filter(|wheel| !is_among(&in_image, &wheel.filename)).collect();
        let login = match plan.mirror_secret.as_ref().filter(|_| !wheels.is_empty()) {
            Some(name) => {
                let secret = self.secrets.read(name).await?;
                Some(Login { username: secret.needed("username")?, password: secret.needed("password")? })
            }
            None => None,
        };
        for wheel in wheels {
            let content = self.wheels.fetch(wheel, login.as_ref()).await?;
            put(link, Input::Wheel { filename: wheel.filename.clone() }, content).await?;
        }
        Ok(())
    }

    async fn job(&self, run: &Run, claim: &Claim) -> Result<Job, ServiceError> {
        let (plan, spec) = (&claim.plan, &run.spec);
        let mut launch = interpreter(&plan.shape, plan.mode);
        if let Some(command) = &spec.command {
            (launch.command, launch.python, launch.preload) = (command.clone(), false, Vec::new());
        }
        launch.env.extend(spec.env.clone());
        if let Some(pass) = &claim.pass {
            for (name, ours) in egress::env(self.services.proxy().await?, pass) {
                match launch.env.get_mut(&name) {
                    Some(theirs) if name == "NODE_OPTIONS" => *theirs = format!("{ours} {theirs}"),
                    Some(_) => {}
                    None => drop(launch.env.insert(name, ours)),
                }
            }
        }
        Ok(Job {
            run_uid: run.uid().to_owned(),
            launch,
            args: spec.args.clone(),
            timeout_ms: plan.ceilings.timeout_seconds * 1000,
            processes: plan.ceilings.processes.try_into().unwrap_or(u32::MAX),
            memory_bytes: plan.ceilings.memory_bytes,
            output_bytes: plan.ceilings.output_bytes,
            outputs: spec.outputs.clone(),
            files_bytes: result::StatusBudget::of(run.stored_bytes).files_bytes(plan.storage.as_ref()),
            max_files: MAX_FILES.try_into().unwrap_or(u32::MAX),
            result_bytes: run.result_schema().map(|_| result::schema::MAX_RESULT_BYTES),
            previews: true,
            start_token: None,
            workspace: plan.workspace.as_ref().zip(claim.workspace.as_ref()).map(|(planned, claimed)| WorkspaceJob {
                snapshot: claimed.snapshot.to_string(),
                save: !planned.asked.read_only,
                max_bytes: planned.rules.max_bytes(),
                max_entries: planned.rules.max_entries(),
            }),
            cell: plan.notebook,
        })
    }
}

/// Whether the code gets the packages that the supervisor lists.
fn uses_images_python(launch: &Launch) -> bool {
    let changes_search = |name: &String| matches!(&**name, "PATH" | "PYTHONPATH" | "PYTHONHOME");
    launch.command.first().is_some_and(|program| matches!(&**program, "python" | "python3"))
        && !launch.env.keys().any(changes_search)
}

/// A wheel's file name and a `.dist-info` folder's both begin with the name and the version.
fn is_among(packages: &[String], wheel: &str) -> bool {
    let pin = |text: &str| {
        let mut parts = text.split('-');
        (parts.next().map(normal_name), parts.next().map(str::to_owned))
    };
    packages.iter().any(|package| pin(package) == pin(wheel))
}

fn whole(bytes: Vec<u8>) -> impl Stream<Item = Result<Vec<u8>, SendError>> {
    stream::iter([Ok(bytes)])
}

async fn put<E: Into<SendError>>(
    link: &mut Link,
    input: Input,
    mut content: impl Stream<Item = Result<impl AsRef<[u8]>, E>> + Unpin,
) -> Result<(), SendError> {
    link.queue(&Frame::Message(Request::Put(input))).await?;
    while let Some(bytes) = content.next().await {
        let bytes = bytes.map_err(Into::into)?;
        for piece in bytes.as_ref().chunks(MAX_DATA) {
            link.queue(&Frame::Data(piece.to_vec())).await?;
        }
    }
    Ok(())
}
