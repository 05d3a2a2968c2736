//! Makes the first snapshot of a workspace that has an image.
//!
//! A mount hides what the image has at its path, so no run's pod can copy a kept folder. A pod without those mounts does
//! it once. That pod is proven like any other, runs no code, and also shows which digest the image has.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sandboxrun_api::image::ImageRef;
use sandboxrun_api::plan::{self, PodTemplate, ResolvedLimits};
use sandboxrun_api::{WorkspaceImage, folders};
use sandboxrun_protocol::{Request, WorkspaceJob};
use sandboxrun_workspace::snapshot::{Header, SnapshotId, Totals};
use tokio::time::{sleep, timeout};

use super::delivery::{Base, NotSaved, Saved};
use super::failure::Failure;
use super::object::Workspace;
use super::receive::receive_changes;
use super::snapshots::Snapshots;
use super::stream::StreamSave;
use super::worker::Allowed;
use crate::kube::{Class, Limiter};
use crate::sandbox::{Launcher, PodRequest, Progress, ProofScope, Purpose, Sandbox, StartError, image_id};

/// Limit: The workspaces that are being made from their images at once, in all and of one namespace.
const AT_ONCE: Class = Class::sharing(16, 8);
/// Limit: How long a workspace's image may take to be pulled, and its folders to be copied.
const TIME_LIMIT: Duration = Duration::from_mins(20);
/// Limit: The pods that may be lost while a workspace's folders are copied from its image.
const MAX_LOST_PODS: usize = 3;

pub struct ImageCopier {
    launcher: Arc<Launcher>,
    limiter: Arc<Limiter>,
    /// Each attempt costs a pod, so the workspaces with these UIDs get no further one.
    failed: Mutex<HashSet<String>>,
}

/// One workspace's copy.
struct Copy<'a> {
    launcher: &'a Launcher,
    snapshots: &'a Snapshots,
    image: ImageRef,
    folders: &'a [String],
    template: PodTemplate,
    base: Base,
    waits_for: Mutex<String>,
}

impl ImageCopier {
    pub fn new(launcher: Arc<Launcher>) -> Self {
        Self { launcher, limiter: Arc::new(Limiter::new(&[AT_ONCE])), failed: Mutex::default() }
    }

    pub fn has_failed_for(&self, uid: &str) -> bool {
        self.failed.lock().contains(uid)
    }

    pub fn forget(&self, uid: &str) {
        self.failed.lock().remove(uid);
    }

    pub async fn first_snapshot(
        &self,
        snapshots: &Snapshots,
        workspace: &Workspace,
        image: &str,
        allowed: &Allowed,
    ) -> Result<(Header, Totals), Failure> {
        let policy = &allowed.policy;
        let image: ImageRef = image.parse().map_err(Failure::refused)?;
        let runtime = plan::runtime_for(&image, workspace.spec.policy(), &policy.spec).map_err(Failure::refused)?;
        folders::check(&workspace.spec.folders).map_err(Failure::refused)?;

        let limits = ResolvedLimits::defaults(&policy.spec.limits);
        let copy = Copy {
            launcher: &self.launcher,
            snapshots,
            template: PodTemplate::new(policy, runtime, &limits, false).with_own_image(&image),
            image,
            folders: &workspace.spec.folders,
            base: Base {
                location: allowed.location.clone(),
                snapshot: SnapshotId::empty(),
                limits: (&allowed.rules).into(),
            },
            waits_for: Mutex::default(),
        };

        let _permit = self.limiter.acquire(0, workspace.namespace()).await;
        let too_slow = |_| Err(format!("it was not made within 20 minutes, because {}", copy.waits_for.lock()));
        let saved = timeout(TIME_LIMIT, copy.keep_trying()).await.unwrap_or_else(too_slow).map_err(|why| {
            self.failed.lock().insert(workspace.uid().into());
            Failure::refused(format!("{why}; then create the workspace again"))
        })?;

        let header = snapshots.open(&allowed.location).await?.header(saved.snapshot).await?;
        Ok((header, saved.totals.unwrap_or_default()))
    }
}

impl Copy<'_> {
    async fn keep_trying(&self) -> Result<Saved, String> {
        let mut lost = 0;
        loop {
            let error = match Box::pin(self.try_once()).await {
                Ok(saved) => return saved.map_err(|failure| explain(&failure)),
                Err(StartError::Failed(outcome)) => return Err(outcome.message),
                Err(error) => error,
            };

            lost += usize::from(matches!(error, StartError::Lost(_) | StartError::Broken(_)));
            if lost == MAX_LOST_PODS {
                return Err(error.to_string());
            }
            *self.waits_for.lock() = error.to_string();
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn try_once(&self) -> Result<Result<Saved, NotSaved>, StartError> {
        let progress = |progress: Progress<'_>| match progress {
            Progress::Waiting(why) | Progress::Pulling(why) | Progress::Unschedulable { why, .. } => {
                *self.waits_for.lock() = why;
            }
            Progress::Created => {}
        };
        let request = PodRequest {
            template: &self.template,
            lifetime: TIME_LIMIT,
            scope: ProofScope::NoSockets,
            purpose: Purpose::Run,
            new_volume: None,
            progress: &progress,
        };
        let mut sandbox = self.launcher.launch(&request).await?;
        *self.waits_for.lock() = "its folders were still being copied".into();

        let mut save = StreamSave::first(self.snapshots, self.base.clone(), self.as_pulled(&sandbox)?);
        let limits = self.base.limits;
        let limits =
            WorkspaceJob { snapshot: String::new(), save: true, max_bytes: limits.bytes, max_entries: limits.entries };
        let received = async {
            sandbox.link.request(Request::Export { folders: self.folders.to_vec(), limits }).await?;
            receive_changes(&mut sandbox.link, &mut save).await
        };
        let lost = |error| StartError::Lost(format!("the pod that copies the image's folders failed: {error}"));
        Ok(received.await.map_err(lost)?.saved)
    }

    fn as_pulled(&self, sandbox: &Sandbox) -> Result<WorkspaceImage, StartError> {
        if sandbox.working_dir.len() > 1024 || sandbox.working_dir.contains(char::is_control) {
            return Err(StartError::start_failed(
                "the image's WORKDIR is too long or has a control character; rename it",
            ));
        }
        let pod = sandbox.pod.view();
        let id = pod.as_deref().and_then(image_id).unwrap_or_default();
        let pinned =
            id.parse().ok().filter(|_| !self.image.has_digest()).and_then(|pulled| self.image.pinned_to(&pulled));

        Ok(WorkspaceImage {
            reference: pinned.as_ref().unwrap_or(&self.image).to_string(),
            image_id: id.into(),
            working_dir: sandbox.working_dir.clone(),
            folders: self.folders.to_vec(),
        })
    }
}

fn explain(failure: &NotSaved) -> String {
    let cause = failure.cause.replace("; status.workspace.largest names the largest paths", "");
    let cause = cause.replace("run it again", "make all in them readable for every user");
    let place = failure.largest.first().map(|first| format!(", at {:?}", first.path)).unwrap_or_default();
    format!("the image's folders cannot be copied{place}: {cause}")
}
