//! The state of the pod, which decides whether a request is allowed now and carries it out. A pod takes one job in its
//! life.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use rustix::event::PollFd;
use sandboxrun_protocol::{BUILD, Facts, Frame, Hello, Launch, Report, Request, VERSION};

use crate::confine::Landlock;
use crate::inputs::IncomingJob;
use crate::interpreter::Interpreter;
use crate::options::Options;
use crate::output_cursor::OutputCursor;
use crate::probe::Probe;
use crate::run::Run;
use crate::tools::Calls;
use crate::workspace::{Export, Load, Loaded, as_path};
use crate::{packages, reap, scratch};

const NO_JOB: &str = "send the job first";
const NOT_STARTED: &str = "no job was started in this pod";
const NO_LOAD: &str = "begin the load first";

pub struct PodState {
    facts: Facts,
    probes: VecDeque<Probe>,
    interpreter: Option<Interpreter>,
    /// The relay still waits for a [`Report::Prepared`].
    preparing: bool,
    answers: Vec<Report>,
    load: Option<Load>,
    workspace: Option<Loaded>,
    /// A load was begun, so scratch may hold a workspace's files.
    was_loaded: bool,
    export: Option<Export>,
    /// The file stays open until the job starts, so that a runtime which writes only on closing fails the check.
    nonce: Option<File>,
    /// The pod was asked to be the agent of its volume, for a workspace that keeps these folders.
    pub becomes_agent: Option<scratch::Layout>,
    incoming: Option<IncomingJob>,
    run: Option<Run>,
    cursor: Option<OutputCursor>,
}

impl PodState {
    pub fn new(facts: Facts) -> Self {
        Self {
            facts,
            probes: VecDeque::new(),
            interpreter: None,
            preparing: false,
            answers: Vec::new(),
            load: None,
            workspace: None,
            was_loaded: false,
            export: None,
            nonce: None,
            becomes_agent: None,
            incoming: None,
            run: None,
            cursor: None,
        }
    }

    pub fn hello(&self) -> Hello {
        Hello { version: VERSION, build: BUILD.into(), has_job: self.has_job(), facts: self.facts.clone() }
    }

    pub fn has_job(&self) -> bool {
        self.run.is_some()
    }

    pub fn runs(&self, run_uid: &str) -> bool {
        self.run.as_ref().is_some_and(|run| run.uid() == run_uid)
    }

    /// Forgets all that belonged to the relay that has gone, including a job that it had not started.
    pub fn on_disconnect(&mut self) {
        self.probes.clear();
        self.answers.clear();
        self.preparing = false;
        self.cursor = None;
        self.export = None;
        if let Some(load) = self.load.take() {
            // Finishing the load ends its unpacker.
            drop(load.finish(String::new()));
        }
        self.discard_incoming_job();
    }

    /// The error is the reason for a refusal.
    pub fn handle(&mut self, frame: Frame<Request>) -> Result<(), &'static str> {
        match frame {
            Frame::Message(request) => self.handle_request(request),
            Frame::Data(bytes) => self.handle_data(bytes),
            Frame::Output { .. } => Err("only the supervisor sends output"),
        }
    }

    fn handle_data(&mut self, bytes: Vec<u8>) -> Result<(), &'static str> {
        match &mut self.load {
            Some(load) => load.chunk(bytes),
            None if self.run.is_some() => self.with_calls(|calls| calls.take_reply_data(&bytes)),
            None => self.incoming.as_mut().ok_or(NO_JOB)?.write(&bytes),
        }
        Ok(())
    }

    /// A reply can cross the end of the code, and is then dropped.
    fn with_calls(&mut self, act: impl FnOnce(&mut Calls)) {
        if let Some(calls) = self.run.as_mut().and_then(|run| run.calls.as_mut()) {
            act(calls);
        }
    }

    /// The order of the arms matters: each `_ if` refuses every request below it.
    fn handle_request(&mut self, request: Request) -> Result<(), &'static str> {
        match request {
            Request::Attach { run_uid, stdout, stderr } if self.runs(&run_uid) => {
                self.cursor = Some(OutputCursor::from_offsets(stdout, stderr));
                self.with_calls(Calls::restart);
            }
            Request::Attach { .. } => return Err("that run was not started in this pod"),
            Request::Kill => self.run.as_mut().ok_or(NOT_STARTED)?.kill(),
            Request::Reply { id, error } => self.with_calls(|calls| calls.reply(id, error)),
            Request::Written(paths) => {
                let written = paths.iter().map(|path| as_path(&path.0).to_owned()).collect();
                self.run.as_mut().ok_or(NOT_STARTED)?.take_written(written);
            }
            Request::Done => std::process::exit(0),
            _ if self.has_job() => return Err("this pod has had its one job"),

            Request::Change(change) => self.load.as_mut().ok_or(NO_LOAD)?.change(change),
            Request::Loaded(snapshot) => {
                let loaded = self.load.take().ok_or(NO_LOAD)?.finish(snapshot);
                self.answers.push(Report::Loaded { error: loaded.as_ref().err().cloned() });
                self.workspace = loaded.ok();
            }
            _ if self.load.is_some() => return Err("a snapshot is being loaded"),

            Request::Load { .. } if scratch::Layout::pod().is_on_volume => return Err("only its agent loads a volume"),
            Request::KeepVolume { .. } if self.interpreter.is_some() => return Err("an agent runs no other process"),
            Request::KeepVolume { folders, working_dir } => {
                let folders = folders.iter().map(PathBuf::from).collect();
                let options = Options { folders, working_dir: working_dir.map(PathBuf::from), ..Options::default() };
                self.becomes_agent = Some(scratch::Layout::of(&options));
            }
            Request::Volume(_) => return Err("this pod is no volume's agent"),
            Request::Export { folders, limits } => self.export = Some(Export::begin(folders, limits)?),
            Request::WriteNonce(nonce) => {
                let error = self.write_nonce(&nonce).err().map(|error| error.to_string());
                self.answers.push(Report::NonceWritten { error });
            }
            Request::Load { from } => self.begin_load(from.as_ref())?,
            // Python runs code from the home folder as it starts, and a workspace's must not run before its job.
            Request::Prepare(_) if self.was_loaded => return Err("no interpreter is prepared in a workspace"),
            Request::Job(job) if self.was_loaded && job.workspace.is_none() => return Err("this pod is a workspace's"),
            Request::Probe { targets, timeout_ms } => self.probes.push_back(Probe::connect(&targets, timeout_ms)),
            Request::Query { servers, timeout_ms } => self.probes.push_back(Probe::query(&servers, timeout_ms)),
            Request::Prepare(_) if self.preparing => return Err("an interpreter is being prepared"),
            Request::Prepare(launch) if !Interpreter::may_be_prepared(&launch) => {
                self.answers.push(Report::Prepared { error: None });
            }
            Request::Prepare(launch) => self.prepare(launch),
            Request::ListPackages => self.answers.push(Report::Packages(packages::installed())),
            Request::Job(job) => {
                self.discard_incoming_job();
                self.incoming = Some(IncomingJob::new(*job, scratch::Layout::pod()));
            }
            Request::Put(input) => self.incoming.as_mut().ok_or(NO_JOB)?.begin(&input),
            Request::Start => self.start_run()?,
        }
        Ok(())
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let probes = self.probes.iter().flat_map(Probe::poll_fds);
        let interpreter = self.interpreter.iter().flat_map(Interpreter::poll_fds);
        probes.chain(interpreter).chain(self.run.iter().flat_map(Run::poll_fds))
    }

    /// Returns when there will be work even if no descriptor becomes ready.
    pub fn next_wake(&self, can_send: bool) -> Option<Instant> {
        let cursor = match (&self.cursor, &self.run) {
            (Some(cursor), Some(run)) if can_send => cursor.next_wake(run.output()),
            _ => None,
        };
        let run = self.run.as_ref().and_then(Run::next_wake);
        let probe = self.probes.front().map(Probe::deadline);
        let export = self.export.as_ref().filter(|export| can_send && !export.is_over()).map(|_| Instant::now());
        [cursor, probe, run, export].into_iter().flatten().min()
    }

    pub fn advance(&mut self, child_ended: bool, buffer: &mut [u8]) {
        self.probes.iter_mut().for_each(Probe::advance);
        while let Some(probe) = self.probes.pop_front_if(|probe| probe.is_over()) {
            self.answers.push(Report::Probed(probe.answers()));
        }

        match self.interpreter.as_mut().map(|interpreter| interpreter.advance(buffer)) {
            Some(Ok(true)) => self.answer_prepare(None),
            Some(Err(error)) => {
                self.discard_interpreter();
                self.answer_prepare(Some(error.to_string()));
            }
            Some(Ok(false)) | None => {}
        }

        if let Some(run) = &mut self.run {
            run.advance(child_ended, buffer);
        }
    }

    /// Returns a bounded batch of what the relay has not been sent yet.
    pub fn next_frames(&mut self) -> Vec<Frame<Report>> {
        let mut frames: Vec<_> = self.answers.drain(..).map(Frame::Message).collect();
        frames.extend(self.export.iter_mut().flat_map(Export::next_frames));
        if let (Some(cursor), Some(run)) = (&mut self.cursor, &mut self.run) {
            frames.extend(run.calls.iter_mut().flat_map(Calls::next_reports).map(Frame::Message));
            frames.extend(cursor.next_frames(run.output(), Instant::now()));
        }
        frames
    }

    fn write_nonce(&mut self, nonce: &str) -> std::io::Result<()> {
        let path = scratch::Layout::pod().nonce();
        let _ = std::fs::remove_file(&path);
        self.nonce.insert(File::create_new(path)?).write_all(nonce.as_bytes())
    }

    fn start_run(&mut self) -> Result<(), &'static str> {
        self.nonce = None;
        let (job, inputs) = self.incoming.take().ok_or(NO_JOB)?.finish();
        self.answer_prepare(Some("the job came first".into()));

        self.run = Some(Run::start(job, inputs, self.interpreter.take(), self.workspace.take(), self.landlock()));
        self.cursor = Some(OutputCursor::from_offsets(0, 0));
        Ok(())
    }

    fn begin_load(&mut self, from: Option<&String>) -> Result<(), &'static str> {
        self.discard_incoming_job();
        let base = self.workspace.take().filter(|loaded| Some(&loaded.snapshot) == from);
        if base.is_none() && from.is_some() {
            return Err("that snapshot is not the one that is loaded");
        }

        // An interpreter that is still starting could import what the load writes.
        if self.preparing {
            self.discard_interpreter();
            self.answer_prepare(Some("a workspace came first".into()));
        }

        self.load = Some(Load::begin(base, self.was_loaded, self.landlock()));
        self.was_loaded = true;
        Ok(())
    }

    fn prepare(&mut self, launch: Launch) {
        self.preparing = true;
        if self.interpreter.as_ref().is_some_and(|interpreter| interpreter.launch() == &launch) {
            return;
        }
        self.discard_interpreter();
        match Interpreter::prepare(launch, self.landlock()) {
            Ok(interpreter) => self.interpreter = Some(interpreter),
            Err(failure) => self.answer_prepare(Some(failure.to_string())),
        }
    }

    fn answer_prepare(&mut self, error: Option<String>) {
        if std::mem::take(&mut self.preparing) {
            self.answers.push(Report::Prepared { error });
        }
    }

    fn discard_interpreter(&mut self) {
        if let Some(interpreter) = self.interpreter.take() {
            reap::kill_all(interpreter.pid(), &mut reap::Usage::default());
        }
    }

    fn discard_incoming_job(&mut self) {
        if let Some(incoming) = self.incoming.take() {
            incoming.discard();
            // Discarding the job has emptied /work, so the snapshot is no longer whole.
            self.workspace = None;
        }
    }

    pub fn landlock(&self) -> Landlock {
        if self.facts.landlock { Landlock::Required } else { Landlock::Absent }
    }
}
