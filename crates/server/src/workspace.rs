//! Reads and stages the files of one workspace, and reserves the memory that each step needs.

use std::sync::{Arc, OnceLock};

use futures::StreamExt;
use sandboxrun_api::{SandboxWorkspace, WorkspaceRules, plan};
use sandboxrun_client::Content;
use sandboxrun_client::workspace::{Change, FileError, Files, Query, Staging};
use sandboxrun_workspace::snapshot::SnapshotError;

use crate::memory::{Purpose, RequestMemory, metered_problem};
use crate::problem::Problem;
use crate::state::Replica;

/// This is reserved to read a snapshot's root, which then says how much the rest of the work needs.
const ROOT_MEMORY: u64 = 2 << 20;
/// An archive may take this much for each entry beside its content, in headers, names and padding.
const TAR_ENTRY_BYTES: u64 = 4 << 10;

/// A workspace that the request has the right to use.
#[derive(Clone)]
pub struct OpenWorkspace {
    pub replica: Arc<Replica>,
    pub workspace: Arc<SandboxWorkspace>,
    pub memory: Arc<RequestMemory>,
}

pub struct WriteBody {
    pub content: Content,
    /// The content has at least this many bytes.
    pub declared_length: u64,
}

impl OpenWorkspace {
    async fn files(&self) -> Result<(Files, WorkspaceRules), Problem> {
        let buckets = &self.replica.buckets;
        let policy_name = self.workspace.spec.policy();
        let policy = buckets.policy(policy_name).await?;
        let (rules, _) = plan::workspaces(policy_name, &policy).map_err(|why| Problem::invalid("", why.to_string()))?;

        let (_, bucket) = buckets.open(policy_name, &policy).await?;
        let files = Files::new(bucket, &self.workspace, rules).within(&buckets.quotas);
        Ok((files, rules.clone()))
    }

    /// Gives the answer, and its length if that is known.
    pub async fn query(&self, query: Query) -> Result<(Content, Option<u64>), Problem> {
        let (files, _) = self.files().await?;
        let roots = self.memory.reserve(Purpose::Roots, ROOT_MEMORY).await?;
        let estimate = files.memory_to_answer(&query).await?;
        drop(roots);

        let meter = self.memory.meter(estimate).await?;
        let files = files.metered_by(meter.clone());
        let is_file = matches!(query, Query::File(_));
        let (content, size) = Box::pin(files.query_with_length(query)).await.map_err(metered_problem)?;
        meter.shrink().await;

        let transfer = match size {
            Some(size) if is_file => Some(self.memory.reserve(Purpose::Transfer, Files::memory_to_send(size)).await?),
            _ => None,
        };
        // The closure owns the reservations, so they last as long as the stream.
        Ok((content.inspect(move |_| _ = (&meter, &transfer)).boxed(), size))
    }

    /// `key` is the request's `Idempotency-Key`.
    pub async fn stage(&self, key: Option<&[u8]>, change: Change, body: WriteBody) -> Result<Staging, Problem> {
        let (files, rules) = self.files().await?;
        let size_limit = SizeLimit::of(&change, &rules);
        size_limit.check(body.declared_length)?;

        let estimate = self.memory_to_stage(&files, &change).await?;
        let files = files.metered_by(self.memory.meter(estimate).await?);
        let refusal = Arc::new(OnceLock::new());
        let content = size_limit.bound(body.content, refusal.clone());

        let staged = match key {
            Some(key) => Box::pin(files.stage_once(key, change, content)).await,
            None => Box::pin(files.stage(change, content)).await.map(Staging::New),
        };
        staged.map_err(|error| refusal.get().cloned().unwrap_or_else(|| metered_problem(error)))
    }

    async fn memory_to_stage(&self, files: &Files, change: &Change) -> Result<u64, Problem> {
        let _roots = self.memory.reserve(Purpose::Roots, ROOT_MEMORY).await?;
        match files.memory_to_stage(change).await {
            // A repeated request may name a snapshot that is gone by now. Staging then finds its earlier outcome.
            Err(FileError::Snapshot(SnapshotError::Missing(_))) => Ok(0),
            needed => Ok(needed?),
        }
    }
}

#[derive(Clone, Copy)]
struct SizeLimit {
    workspace_bytes: u64,
    body_bytes: u64,
}

impl SizeLimit {
    fn of(change: &Change, rules: &WorkspaceRules) -> Self {
        let overhead = if matches!(change, Change::Push(_)) { TAR_ENTRY_BYTES * (rules.max_entries() + 4) } else { 0 };
        Self { workspace_bytes: rules.max_bytes(), body_bytes: rules.max_bytes().saturating_add(overhead) }
    }

    fn check(self, length: u64) -> Result<(), Problem> {
        if length > self.body_bytes {
            return Err(FileError::from(SnapshotError::TooLarge(self.workspace_bytes)).into());
        }
        Ok(())
    }

    /// `refusal` then says why the body was cut off, which its reader reports only as a broken body.
    fn bound(self, content: Content, refusal: Arc<OnceLock<Problem>>) -> Content {
        let mut length = 0;
        let checked = content.map(move |chunk| {
            let chunk = chunk?;
            length += chunk.len() as u64;
            self.check(length).map_err(|problem| refusal.get_or_init(|| problem).to_string())?;
            Ok(chunk)
        });
        checked.boxed()
    }
}
