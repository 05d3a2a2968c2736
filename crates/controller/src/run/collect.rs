//! Takes in what a pod sends once it has its job. The pod is hostile by then, so every amount is bounded here again.

mod incoming;

use incoming::{Incoming, Sink, within};
use sandboxrun_api::MAX_FILES;
use sandboxrun_api::plan::Plan;
use sandboxrun_protocol::{Frame, OutputFile, Report, Skip, Stream};
use sandboxrun_storage::Scope;
use tokio::time::Instant;

use super::object::Run;
use super::result::{Body, Cell, Collected, File, Skipped, StatusBudget, files, schema};
use super::stored::StoredFiles;
use crate::sandbox::LinkError;

pub struct Collector<'a> {
    stored: &'a StoredFiles,
    plan: &'a Plan,
    run: &'a Run,
    pub collected: Collected,
    incoming: Option<Incoming>,
}

impl<'a> Collector<'a> {
    pub fn new(stored: &'a StoredFiles, plan: &'a Plan, run: &'a Run) -> Self {
        Self { stored, plan, run, collected: Collected::new(plan.limits.output_bytes), incoming: None }
    }

    /// Forgets all but the output, because a pod sends the rest from the start on each new stream.
    pub fn restart_files(&mut self) {
        self.incoming = None;
        self.collected.files = Vec::new();
        self.collected.result = None;
        self.collected.failed_transfer = None;
        self.collected.cell = Cell::default();
    }

    /// Whether a file has begun, and some of its bytes are still to come.
    pub fn is_within_a_file(&self) -> bool {
        self.incoming.is_some()
    }

    pub fn take_output(&mut self, stream: Stream, offset: u64, bytes: &[u8]) {
        match stream {
            Stream::Stdout => self.collected.stdout.write_at(offset, bytes),
            Stream::Stderr => self.collected.stderr.write_at(offset, bytes),
        }
    }

    /// A file that the bucket has not taken by `uploads_end` is skipped.
    pub async fn take(&mut self, frame: Frame<Report>, uploads_end: Instant) -> Result<(), LinkError> {
        match (frame, &mut self.incoming) {
            (Frame::Output { stream, offset, bytes }, _) => self.take_output(stream, offset, &bytes),
            (Frame::Data(bytes), Some(incoming)) => incoming.take(&bytes, uploads_end).await?,
            (Frame::Message(report), None) => self.take_report(report, uploads_end).await?,
            _ => return Err(LinkError::OutOfTurn),
        }

        if let Some(incoming) = self.incoming.take_if(|incoming| incoming.is_complete()) {
            incoming.finish(&mut self.collected, uploads_end).await;
        }
        Ok(())
    }

    async fn take_report(&mut self, report: Report, uploads_end: Instant) -> Result<(), LinkError> {
        match report {
            Report::Cell(record) if self.plan.notebook => self.collected.cell.take(record),
            Report::File(file) if self.collected.files.len() < MAX_FILES => self.begin_file(file, uploads_end).await?,
            Report::Result(file) if self.collected.result.is_none() => match file.skipped {
                Some(skip) => self.collected.result = Some(Err(skip)),
                None if file.size <= schema::MAX_RESULT_BYTES => self.incoming = Some(Incoming::result(file.size)),
                None => return Err(LinkError::OutOfTurn),
            },
            Report::Exit(exit) => self.collected.exit = Some(exit),
            _ => return Err(LinkError::OutOfTurn),
        }
        Ok(())
    }

    async fn begin_file(&mut self, file: OutputFile, uploads_end: Instant) -> Result<(), LinkError> {
        let storage = self.plan.storage.as_ref();
        let (path, is_safe_path) = files::name(&file.path);
        if let Some(skip) = file.skipped {
            let body = Body::Skipped(Skipped::InPod(files::why(skip, storage.is_some())));
            let skipped = File { path, size: file.size, sha256: None, start: Vec::new(), body, preview_of: None };
            self.collected.files.push(skipped);
            return Ok(());
        }

        let budget = StatusBudget::of(self.run.stored_bytes);
        let received_bytes = self.bytes_of(|known| known.sha256.is_some()).saturating_add(file.size);
        if received_bytes > budget.files_bytes(storage) {
            return Err(LinkError::OutOfTurn);
        }

        let is_duplicate = self.collected.files.iter().any(|known| known.path == path);
        let inline_bytes = self.bytes_of(|known| matches!(known.body, Body::Inline(_))).saturating_add(file.size);
        let sink = if !is_safe_path || is_duplicate {
            Sink::Nowhere(Skipped::InPod(files::why(Skip::BadName, false)))
        } else if let Some(storage) = storage
            && inline_bytes > budget.inline_bytes()
        {
            let payer = Scope::new(self.run.namespace(), &self.plan.template.policy.name, self.run.caller());
            let upload = self.stored.output(storage, &payer, self.run.uid(), self.collected.files.len());
            match within(uploads_end, upload).await {
                Ok(upload) => Sink::Bucket(Box::new(upload)),
                Err(why) => Sink::Nowhere(why),
            }
        } else {
            Sink::Status
        };

        let preview_of = file.preview_of.filter(|original| self.was_skipped(original));
        self.incoming = Some(Incoming::file(path, preview_of, file.size, sink));
        Ok(())
    }

    /// Adds up the sizes of the files so far that `counts` chooses.
    fn bytes_of(&self, counts: fn(&File) -> bool) -> u64 {
        let counted = self.collected.files.iter().filter(|file| counts(file));
        counted.map(|file| file.size).fold(0, u64::saturating_add)
    }

    fn was_skipped(&self, path: &str) -> bool {
        self.collected.files.iter().any(|known| known.path == path && matches!(known.body, Body::Skipped(_)))
    }
}
