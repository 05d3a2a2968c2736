//! Takes in what a pod sends once it has its job. The pod is hostile by then, so every amount is bounded here again.

use sandboxrun_api::MAX_FILES;
use sandboxrun_api::plan::Plan;
use sandboxrun_protocol::{Frame, Report, Skip, Stream};
use sandboxrun_storage::Upload;
use sandboxrun_workspace::snapshot::Scope;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout_at};

use super::object::Run;
use super::result::{Body, Cell, Collected, FailedTransfer, File, Skipped, StatusBudget, files, schema};
use super::stored::{BucketError, Stored};
use crate::sandbox::{Claim, LinkError};
use crate::workspace::{Location, NotSaved, Saver, Snapshots};

pub struct Collector<'a> {
    stored: &'a Stored,
    snapshots: &'a Snapshots,
    claim: &'a Claim,
    plan: &'a Plan,
    run: &'a Run,
    pub collected: Collected,
    /// When the bucket is given up. Its files are then skipped, and the run goes on to its final frame.
    pub uploads_end: Instant,
    incoming: Option<Incoming>,
    /// Set while the changes to the workspace are arriving. After a failure, the rest of them are passed over.
    saver: Option<Result<Saver<'a>, NotSaved>>,
}

/// A file whose bytes are arriving.
struct Incoming {
    /// `None` for result.json.
    path: Option<String>,
    preview_of: Option<String>,
    size: u64,
    received: u64,
    hash: Sha256,
    /// All of a file that goes into the status; the first bytes of any other.
    kept: Vec<u8>,
    sink: Sink,
}

enum Sink {
    Status,
    Bucket(Box<Upload>),
    Nowhere(Skipped),
}

impl<'a> Collector<'a> {
    pub fn new(stored: &'a Stored, snapshots: &'a Snapshots, claim: &'a Claim, run: &'a Run) -> Self {
        let (plan, uploads_end) = (&claim.plan, Instant::now());
        let collected = Collected::new(plan.ceilings.output_bytes);
        Self { stored, snapshots, claim, plan, run, collected, uploads_end, incoming: None, saver: None }
    }

    /// On a new stream, files come again from the first.
    pub fn restart_files(&mut self) {
        (self.incoming, self.collected.files, self.collected.result) = (None, Vec::new(), None);
        (self.collected.failed_transfer, self.saver, self.collected.cell) = (None, None, Cell::default());
    }

    /// Keeps output alone, which needs no waiting.
    pub fn take_output(&mut self, frame: &Frame<Report>) {
        if let Frame::Output { stream, offset, bytes } = frame {
            let capture =
                if *stream == Stream::Stdout { &mut self.collected.stdout } else { &mut self.collected.stderr };
            capture.write_at(*offset, bytes);
        }
    }

    pub async fn take(&mut self, frame: Frame<Report>) -> Result<(), LinkError> {
        self.take_output(&frame);
        match (frame, &mut self.incoming) {
            (Frame::Output { .. }, _) => {}
            (frame, None) if self.saver.is_some() => Box::pin(self.save(frame)).await?,
            (Frame::Message(Report::Saving), None) if self.plan.writes_workspace() => self.begin_saving(),
            (Frame::Message(Report::Cell(record)), None) if self.plan.notebook => self.collected.cell.take(record),
            (Frame::Data(bytes), Some(incoming)) => incoming.take(&bytes, self.uploads_end).await?,
            (Frame::Message(Report::File(file)), None) if self.collected.files.len() < MAX_FILES => {
                self.begin_file(file).await?;
            }
            (Frame::Message(Report::Result(file)), None) if self.collected.result.is_none() => match file.skipped {
                Some(skip) => self.collected.result = Some(Err(skip)),
                None if file.size <= schema::MAX_RESULT_BYTES => {
                    self.incoming = Some(Incoming::new(None, file.size, Sink::Status));
                }
                None => return Err(LinkError::OutOfTurn),
            },
            (Frame::Message(Report::Exit(exit)), None) => self.collected.exit = Some(exit),
            _ => return Err(LinkError::OutOfTurn),
        }
        if let Some(incoming) = self.incoming.take_if(|incoming| incoming.received == incoming.size) {
            incoming.end(&mut self.collected, self.uploads_end).await;
        }
        Ok(())
    }

    /// A snapshot that was stored over an earlier stream is not stored again.
    fn begin_saving(&mut self) {
        let found = Location::of(self.claim).zip(self.plan.workspace.as_ref());
        self.saver = found.map(|((location, claimed), planned)| match &self.collected.saved {
            Some(_) => Err("they came twice".into()),
            None => Ok(Saver::new(self.snapshots, location, claimed.snapshot, (&planned.rules).into())),
        });
    }

    async fn save(&mut self, frame: Frame<Report>) -> Result<(), LinkError> {
        let late = |_| {
            NotSaved::from(
                "the bucket did not take them in time; check it, or raise the policy's storage.transferSeconds",
            )
        };
        let (end, Some(saver)) = (self.uploads_end, &mut self.saver) else { return Ok(()) };
        let taken = match (frame, saver) {
            (Frame::Message(Report::Change(change)), Ok(saver)) => timeout_at(end, saver.change(change)).await,
            (Frame::Data(chunk), Ok(saver)) => timeout_at(end, saver.chunk(&chunk)).await,
            (Frame::Message(Report::Change(_)) | Frame::Data(_), Err(_)) => return Ok(()),
            (Frame::Message(Report::Saved(refusal)), _) => {
                if let Some(saver) = self.saver.take().filter(|_| self.collected.saved.is_none()) {
                    let finished = async { saver?.finish(refusal).await };
                    self.collected.saved = Some(timeout_at(end, finished).await.map_err(late).flatten());
                }
                return Ok(());
            }
            _ => return Err(LinkError::OutOfTurn),
        };
        if let Err(failure) = taken.map_err(late).flatten() {
            self.saver = Some(Err(failure));
        }
        Ok(())
    }

    async fn begin_file(&mut self, file: sandboxrun_protocol::OutputFile) -> Result<(), LinkError> {
        let (path, well_named) = files::name(&file.path);
        if let Some(skip) = file.skipped {
            let body = Body::Skipped(Skipped::InPod(files::why(skip, self.plan.storage.is_some())));
            self.collected.files.push(File {
                path,
                size: file.size,
                sha256: None,
                start: Vec::new(),
                body,
                preview_of: None,
            });
            return Ok(());
        }
        let (room, storage) = (StatusBudget::of(self.run.stored_bytes), self.plan.storage.as_ref());
        let sum = |counts: fn(&File) -> bool| {
            self.collected
                .files
                .iter()
                .filter(|file| counts(file))
                .map(|file| file.size)
                .fold(file.size, u64::saturating_add)
        };
        if sum(|file| file.sha256.is_some()) > room.files_bytes(storage) {
            return Err(LinkError::OutOfTurn);
        }
        let sink = match storage {
            _ if !well_named || self.collected.files.iter().any(|known| known.path == path) => {
                Sink::Nowhere(Skipped::InPod(files::why(Skip::BadName, false)))
            }
            Some(storage) if sum(|file| matches!(file.body, Body::Inline(_))) > room.sure_bytes() => {
                let scope = Scope::new(self.run.namespace(), &self.plan.shape.origin.name, self.run.caller());
                let upload = self.stored.output(
                    storage,
                    self.run.namespace(),
                    self.run.uid(),
                    self.collected.files.len(),
                    Some(scope),
                );
                in_time(self.uploads_end, upload)
                    .await
                    .map_or_else(Sink::Nowhere, |upload| Sink::Bucket(Box::new(upload)))
            }
            _ => Sink::Status,
        };
        let is_skipped = |original: &String| {
            self.collected.files.iter().any(|known| known.path == *original && matches!(known.body, Body::Skipped(_)))
        };
        let preview_of = file.preview_of.filter(is_skipped);
        self.incoming = Some(Incoming { preview_of, ..Incoming::new(Some(path), file.size, sink) });
        Ok(())
    }
}

impl Incoming {
    fn new(path: Option<String>, size: u64, sink: Sink) -> Self {
        Self { path, preview_of: None, size, received: 0, hash: Sha256::new(), kept: Vec::new(), sink }
    }

    async fn take(&mut self, bytes: &[u8], uploads_end: Instant) -> Result<(), LinkError> {
        self.received += bytes.len() as u64;
        if self.received > self.size {
            return Err(LinkError::OutOfTurn);
        }
        self.hash.update(bytes);
        let keep =
            if matches!(self.sink, Sink::Status) { bytes.len() } else { files::MAGIC.saturating_sub(self.kept.len()) };
        self.kept.extend(bytes.iter().take(keep));
        if let Sink::Bucket(upload) = &mut self.sink
            && let Err(why) = in_time(uploads_end, upload.write(bytes)).await
        {
            self.sink = Sink::Nowhere(why);
        }
        Ok(())
    }

    async fn end(self, collected: &mut Collected, uploads_end: Instant) {
        let Some(path) = self.path else { return collected.result = Some(Ok(self.kept)) };
        let start = self.kept.iter().copied().take(files::MAGIC).collect();
        let body = match self.sink {
            Sink::Status => Body::Inline(self.kept),
            Sink::Bucket(upload) => {
                in_time(uploads_end, upload.finish()).await.map_or_else(Body::Skipped, Body::Stored)
            }
            Sink::Nowhere(why) => Body::Skipped(why),
        };
        if let Body::Skipped(why @ (Skipped::TimedOut | Skipped::Bucket(_))) = &body {
            let (timed_out, message) = (matches!(why, Skipped::TimedOut), format!("an output was lost: {why}"));
            collected.failed_transfer.get_or_insert(FailedTransfer { timed_out, message });
        }
        collected.files.push(File {
            path,
            size: self.size,
            sha256: Some(hex::encode(self.hash.finalize())),
            start,
            body,
            preview_of: self.preview_of,
        });
    }
}

async fn in_time<T, E: Into<BucketError>>(
    end: Instant,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Skipped> {
    // Checked first, because a timeout lets work finish that is ready at once, such as a write to a buffer.
    if Instant::now() >= end {
        return Err(Skipped::TimedOut);
    }
    timeout_at(end, work).await.map_err(|_| Skipped::TimedOut)?.map_err(|error| Skipped::Bucket(error.into()))
}
