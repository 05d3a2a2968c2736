//! The files of one workspace that a request has been found to have the right to.

use std::sync::{Arc, OnceLock};

use futures::{StreamExt, TryStreamExt, stream};
use sandboxrun_api::{SandboxWorkspace, WorkspaceRules, plan};
use sandboxrun_budget::Reservation;
use sandboxrun_client::Content;
use sandboxrun_client::workspace::{Change, FileError, Files, Query, Staging};
use sandboxrun_workspace::snapshot::SnapshotError;
use tokio::sync::Mutex;

use super::Service;
use super::memory::{Memory, Purpose};
use super::problem::Problem;

/// For reading a snapshot's root, before anything says how much the work needs.
const ROOT_MEMORY: u64 = 2 << 20;
/// What an archive may take for each entry beside its content: headers, names and padding.
const TAR_ENTRY_BYTES: u64 = 4 << 10;

#[derive(Clone)]
pub struct Opened {
    pub service: Arc<Service>,
    pub workspace: Arc<SandboxWorkspace>,
    pub memory: Arc<Memory>,
}

/// What a write stores.
pub struct Incoming {
    pub content: Content,
    /// As much as is known of its length.
    pub declared: u64,
}

impl Opened {
    async fn files(&self) -> Result<(Files, WorkspaceRules), Problem> {
        let (buckets, name) = (&self.service.buckets, self.workspace.spec.policy());
        let policy = buckets.policy(name).await?;
        let (rules, _) = plan::workspaces(name, &policy).map_err(|why| Problem::invalid("", why.to_string()))?;
        let files = Files::new(buckets.open(name, &policy).await?.1, &self.workspace, rules);
        Ok((files.within(&buckets.quotas), rules.clone()))
    }

    /// The answer, and its length if that is known.
    pub async fn query(&self, query: Query) -> Result<(Content, Option<u64>), Problem> {
        let (files, _) = self.files().await?;
        let roots = self.memory.reserve(Purpose::Roots, ROOT_MEMORY).await?;
        let needs = files.memory_to_answer(&query).await?;
        drop(roots);

        let mut reservation = self.memory.reserve(Purpose::Snapshots, needs.preparing).await?;
        let is_file = matches!(query, Query::File(_));
        let (content, size) = Box::pin(files.query_with_length(query)).await?;
        reservation.shrink_to(needs.sending);
        let transfer = match size.filter(|_| is_file) {
            Some(size) => Some(self.memory.reserve(Purpose::Transfer, Files::memory_to_send(size)).await?),
            None => None,
        };
        Ok((content.inspect(move |_| _ = (&reservation, &transfer)).boxed(), size))
    }

    /// `key` is the request's `Idempotency-Key`.
    pub async fn stage(&self, key: Option<&[u8]>, change: Change, body: Incoming) -> Result<Staging, Problem> {
        let (files, rules) = self.files().await?;
        let headers = if matches!(change, Change::Push(_)) { TAR_ENTRY_BYTES * (rules.max_entries() + 4) } else { 0 };
        let bound = Bound { max_size: rules.max_bytes(), most: rules.max_bytes().saturating_add(headers) };
        bound.check(body.declared)?;

        let roots = self.memory.reserve(Purpose::Roots, ROOT_MEMORY).await?;
        let base_memory = files.memory_to_stage(&change).await;
        // A repeated request may name a snapshot that is gone by now, and the staging has the answer to that.
        let base_memory = match base_memory {
            Err(FileError::Snapshot(SnapshotError::Missing(_))) => 0,
            other => other?,
        };
        drop(roots);
        let reservation = self.memory.reserve(Purpose::Snapshots, base_memory).await?;

        let files = Arc::new(files);
        let intake = Arc::new(Intake {
            files: files.clone(),
            bound,
            base_memory,
            reservation: Mutex::new(reservation),
            refusal: OnceLock::new(),
        });
        let content = intake.clone().paced(body.content);
        let staged = match key {
            Some(key) => Box::pin(files.stage_once(key, change, content)).await,
            None => Box::pin(files.stage(change, content)).await.map(Staging::New),
        };
        staged.map_err(|error| intake.refusal.get().cloned().unwrap_or_else(|| error.into()))
    }
}

#[derive(Clone, Copy)]
struct Bound {
    /// The policy's.
    max_size: u64,
    /// The body's.
    most: u64,
}

impl Bound {
    fn check(self, length: u64) -> Result<(), Problem> {
        if length <= self.most { Ok(()) } else { Err(FileError::from(SnapshotError::TooLarge(self.max_size)).into()) }
    }
}

/// Lets a write's body in no faster than its memory is reserved.
struct Intake {
    files: Arc<Files>,
    bound: Bound,
    base_memory: u64,
    reservation: Mutex<Reservation>,
    /// Why the body was cut off, which its reader reports only as a broken body.
    refusal: OnceLock<Problem>,
}

impl Intake {
    fn paced(self: Arc<Self>, content: Content) -> Content {
        let next = async |(intake, mut content, length): (Arc<Self>, Content, u64)| {
            let Some(chunk) = content.try_next().await? else { return Ok(None) };
            let length = length + chunk.len() as u64;
            match intake.admit(length).await {
                Ok(()) => Ok(Some((chunk, (intake, content, length)))),
                Err(problem) => Err(intake.refusal.get_or_init(|| problem).to_string()),
            }
        };
        stream::try_unfold((self, content, 0), next).boxed()
    }

    async fn admit(&self, length: u64) -> Result<(), Problem> {
        self.bound.check(length)?;
        let needed = self.base_memory + self.files.staged_memory();
        Memory::grow(Purpose::Snapshots, &mut *self.reservation.lock().await, needed).await
    }
}
