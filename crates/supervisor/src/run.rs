//! A job from its start to its end: the wheels, the code, its limits, and what it leaves.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::event::PollFd;
use sandboxrun_protocol::{Capture, End, Exit, Job, MAX_DATA};

use crate::cell;
use crate::collect::{Collected, Selection, outputs_elsewhere};
use crate::confine::Landlock;
use crate::file_version::FileVersion;
use crate::home_seed::HomeSeed;
use crate::inputs::{InputError, Inputs};
use crate::interpreter::Interpreter;
use crate::launch::{Invocation, LaunchError, Process};
use crate::memory::{self, MemoryWatch};
use crate::output_cursor::JobOutput;
use crate::python;
use crate::reap::{self, Usage};
use crate::scratch::Layout;
use crate::tools::{self, Calls};
use crate::workspace::{Changes, Loaded, Walk};

pub struct Run {
    job: Job,
    inputs: Inputs,
    landlock: Landlock,
    step: Step,
    began: Instant,
    memory: MemoryWatch,
    next_memory_check: Instant,
    usage: Usage,
    /// The CPU time that a prepared interpreter had used before the job came.
    cpu_before: Duration,
    output: JobOutput,
    workspace: Option<Loaded>,
    /// The image's files in the home folder of a volume.
    home_seed: Option<HomeSeed>,
    /// This is set while the code of a job with tools runs.
    pub calls: Option<Calls>,
    /// The version of the saved variables before the code ran.
    variables_version: Option<FileVersion>,
    /// How long the code ran, once it has ended.
    wall: Option<Duration>,
}

enum Step {
    Installing(Process),
    Running(Process),
    /// The code has ended in this way, and its workspace is being listed.
    Walking(Box<Walk>, End),
    /// The code has ended in this way, and its volume's agent is looking for the files that it wrote.
    AwaitingWritten(End),
    Over,
}

impl Run {
    pub fn start(
        job: Job,
        inputs: Result<Inputs, InputError>,
        prepared: Option<Interpreter>,
        workspace: Option<Loaded>,
        landlock: Landlock,
    ) -> Self {
        if let Some(loaded) = &workspace {
            loaded.wait_for_clock_tick();
        }

        let variables_version = if job.cell && job.workspace.is_some() { cell::index_version() } else { None };
        let capture = Capture::new(usize::try_from(job.output_bytes).unwrap_or(usize::MAX));
        let memory = MemoryWatch::start(job.memory_bytes);
        let mut run = Self {
            inputs: Inputs::default(),
            landlock,
            step: Step::Over,
            began: Instant::now(),
            next_memory_check: Instant::now() + memory::SHORTEST_WAIT,
            memory,
            usage: Usage::default(),
            cpu_before: Duration::ZERO,
            output: JobOutput::new(capture),
            variables_version,
            workspace,
            home_seed: None,
            calls: None,
            wall: None,
            job,
        };

        let first = run.first_step(inputs, prepared);
        run.enter(first);
        run
    }

    pub fn uid(&self) -> &str {
        &self.job.run_uid
    }

    pub fn output(&self) -> &JobOutput {
        &self.output
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let code = if let Step::Running(process) = &self.step { Some(process) } else { None };
        code.into_iter().flat_map(Process::poll_fds).chain(self.calls.iter().flat_map(Calls::poll_fds))
    }

    pub fn next_wake(&self) -> Option<Instant> {
        match self.step {
            Step::Over | Step::AwaitingWritten(_) => None,
            Step::Walking(..) => Some(Instant::now()),
            Step::Installing(_) | Step::Running(_) => Some(self.deadline().min(self.next_memory_check)),
        }
    }

    pub fn kill(&mut self) {
        if matches!(self.step, Step::AwaitingWritten(_)) {
            return self.collect(End::Killed, None);
        }
        self.finish(End::Killed);
    }

    /// Takes the list from the volume's agent. It comes again on each stream, and only the first counts.
    pub fn take_written(&mut self, written: Vec<PathBuf>) {
        if let Step::AwaitingWritten(end) = &self.step {
            self.collect(end.clone(), Some(written));
        }
    }

    pub fn advance(&mut self, child_ended: bool, buffer: &mut [u8]) {
        self.read_output(buffer);
        self.walk();
        if let Some(calls) = &mut self.calls {
            calls.advance(buffer);
        }

        let (Step::Installing(process) | Step::Running(process)) = &self.step else { return };
        let now = Instant::now();
        let check_is_due = now >= self.next_memory_check;
        let status = if child_ended || check_is_due { reap::reap(process.pid, &mut self.usage) } else { None };
        let mut is_out_of_memory = false;
        if check_is_due || status.is_some() {
            let wait = self.memory.check();
            is_out_of_memory = wait.is_none();
            self.next_memory_check = now + wait.unwrap_or_default();
        }

        // On cgroup v2 the kernel ends the whole pod for one process's excess, so the same is done everywhere.
        if is_out_of_memory {
            self.finish(End::OutOfMemory);
        } else if let Some(status) = status {
            self.step_ended(status, buffer);
        } else if now >= self.deadline() {
            self.finish(End::TimedOut);
        }
    }

    fn deadline(&self) -> Instant {
        self.began + Duration::from_millis(self.job.timeout_ms.min(u32::MAX.into()))
    }

    fn first_step(
        &mut self,
        inputs: Result<Inputs, InputError>,
        prepared: Option<Interpreter>,
    ) -> Result<Step, LaunchError> {
        let inputs = self.check_job(inputs).and_then(|inputs| self.set_up().map(|()| inputs));

        if let Some(interpreter) = prepared {
            let pid = interpreter.pid();
            let cpu_before = reap::cpu_so_far(pid);
            if let Ok(checked) = &inputs
                && let Some(process) = interpreter.start_job(&self.job, checked, self.workspace.as_ref())
            {
                self.inputs = inputs?;
                self.cpu_before = cpu_before;
                return Ok(Step::Running(process));
            }
            reap::kill_all(pid, &mut Usage::default());
        }

        self.inputs = inputs?;
        if self.inputs.wheels.is_empty() {
            return self.start_code();
        }
        let installer = python::installer(&self.job.launch, &self.inputs.wheels);
        installer.spawn(self.landlock, Some(self.job.processes)).map(Step::Installing)
    }

    /// Returns the inputs if nothing keeps the job from starting.
    fn check_job(&self, inputs: Result<Inputs, InputError>) -> Result<Inputs, LaunchError> {
        let wanted = self.job.workspace.as_ref().map(|workspace| &workspace.snapshot);
        let loaded = self.workspace.as_ref().map(|loaded| &loaded.snapshot);
        // Only its agent knows what is on a volume, and the controller has asked that.
        let is_as_wanted = if Layout::pod().is_on_volume { wanted.is_some() } else { wanted == loaded };
        if !is_as_wanted {
            return Err(LaunchError::NotConfined("the pod holds another snapshot than the run's".into()));
        }

        let inputs = inputs.map_err(|error| LaunchError::NotStarted(error.to_string()))?;
        Selection::of(&self.job, &Layout::pod().work).map_err(|error| LaunchError::NotStarted(error.to_string()))?;
        Ok(inputs)
    }

    fn set_up(&mut self) -> Result<(), LaunchError> {
        let layout = Layout::pod();
        if layout.is_on_volume {
            // A full volume must not keep a run from making room.
            self.home_seed = layout.seed_home(&layout.home).ok();
        }
        self.calls = self.job.tools.as_ref().map(|tools| Calls::offer(tools, &layout.tools())).transpose()?;
        Ok(())
    }

    fn start_code(&self) -> Result<Step, LaunchError> {
        let mut invocation = Invocation::of(&self.job.launch);
        invocation.argv.extend(self.inputs.script.iter().map(Into::into));
        invocation.argv.extend(self.job.args.iter().map(Into::into));

        if self.job.tools.is_some() {
            tools::add_variables(&mut invocation);
        }
        if !self.inputs.wheels.is_empty() {
            python::add_packages(&mut invocation);
        }
        if self.job.launch.python && self.inputs.script.is_some() {
            python::add_glue(&mut invocation)?;
            invocation.env.insert("SANDBOXRUN_MODE".into(), python::mode(&self.job).into());
        }
        invocation.spawn(self.landlock, Some(self.job.processes)).map(Step::Running)
    }

    fn enter(&mut self, step: Result<Step, LaunchError>) {
        match step {
            Ok(step) => {
                // The token shows the controller that the code never ran, so it must not be reported from here on.
                if matches!(step, Step::Running(_)) {
                    self.job.start_token = None;
                }
                self.step = step;
            }
            Err(failure) => self.conclude(failure.into(), Collected::default()),
        }
    }

    fn step_ended(&mut self, status: ExitStatus, buffer: &mut [u8]) {
        let Step::Installing(installer) = &mut self.step else {
            let end = match status.code() {
                Some(code) => End::Code(code),
                None => End::Signal(status.signal().unwrap_or(0)),
            };
            return self.finish(end);
        };

        let next = if status.success() {
            self.start_code()
        } else {
            Err(python::installation_failure(installer.stderr.read(buffer), &self.inputs.wheels))
        };
        self.enter(next);
    }

    /// Returns whether there was any output.
    fn read_output(&mut self, buffer: &mut [u8]) -> bool {
        let Step::Running(process) = &mut self.step else { return false };
        let stdout = process.stdout.read(buffer).map(|bytes| self.output.stdout.push(bytes));
        let stderr = process.stderr.read(buffer).map(|bytes| self.output.stderr.push(bytes));
        stdout.or(stderr).is_some()
    }

    fn finish(&mut self, end: End) {
        let (Step::Installing(process) | Step::Running(process)) = &self.step else { return };
        self.wall = Some(self.began.elapsed());
        self.calls = None;

        // Files are read only once no process is left that could swap them for links.
        if !reap::kill_all(process.pid, &mut self.usage) {
            return self.conclude(end, Collected::not_searched());
        }
        let mut buffer = vec![0; MAX_DATA];
        while self.read_output(&mut buffer) {}

        // The changes of a run that was killed are never saved.
        if self.job.workspace.is_none() || end == End::Killed {
            self.collect(end, None);
        } else if Layout::pod().is_on_volume {
            self.leave_volume(end);
        } else {
            self.begin_walk(end);
        }
    }

    /// Removes what the supervisor put on the volume, so that its agent finds only the code's changes.
    fn leave_volume(&mut self, end: End) {
        if let Some(script) = self.inputs.script.as_ref().filter(|script| script.starts_with(Layout::pod().files)) {
            let _ = std::fs::remove_file(script);
        }
        if let Some(seed) = self.home_seed.take() {
            seed.remove();
        }
        self.output.is_saving = true;
        self.step = Step::AwaitingWritten(end);
    }

    fn begin_walk(&mut self, end: End) {
        let Some(workspace) = &self.job.workspace else { return };
        let mut left_out: Vec<PathBuf> = self.inputs.script.iter().cloned().collect();
        if self.job.cell
            && let Some(variables) = cell::half_saved()
        {
            if let Some(loaded) = &mut self.workspace {
                loaded.ignore_changes_in(&variables);
            }
            left_out.push(variables);
        }

        self.output.is_saving = workspace.save;
        self.step = Step::Walking(Box::new(Walk::new(&Layout::pod(), left_out, workspace.max_entries)), end);
        self.walk();
    }

    fn walk(&mut self) {
        let Step::Walking(walk, _) = &mut self.step else { return };
        if !walk.advance() {
            return;
        }
        let Step::Walking(walk, end) = std::mem::replace(&mut self.step, Step::Over) else { return };

        let mut written = None;
        if let Some(loaded) = self.workspace.take()
            && let Some(job) = &self.job.workspace
        {
            let mut changes = Changes::between(loaded, *walk, job, &Layout::pod());
            written = Some(std::mem::take(&mut changes.written));
            self.output.changes = Some(changes);
        }
        self.collect(end, written);
    }

    /// `written` is what the code wrote in its workspace.
    fn collect(&mut self, end: End, written: Option<Vec<PathBuf>>) {
        if self.job.cell {
            self.output.cell = cell::displays();
            if written.is_some() {
                self.output.cell.push(cell::variables(self.variables_version.as_ref()));
            }
        }

        let layout = Layout::pod();
        let mut collected = match (Selection::of(&self.job, &layout.work), written) {
            _ if layout.is_behind_link(&layout.files) => Collected::not_searched(),
            (Ok(selection), Some(written)) => selection.collect_among(&layout.files, &self.inputs, written),
            (Ok(selection), None) if self.job.workspace.is_none() => selection.collect(&layout.files, &self.inputs),
            _ => Collected::not_searched(),
        };

        // After a timeout or a kill the controller is about to stop waiting, so there is no time for previews.
        if self.job.previews && matches!(end, End::Code(_) | End::Signal(_)) {
            let streams = [&self.output.stdout, &self.output.stderr];
            let stream_bytes = streams.iter().map(|stream| stream.total().min(self.job.output_bytes)).sum();
            collected.add_previews(&self.job, stream_bytes);
        }
        self.conclude(end, collected);
    }

    fn conclude(&mut self, end: End, collected: Collected) {
        let millis = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
        let failed_by_itself = matches!(end, End::Code(1..) | End::Signal(_));
        let exception = if failed_by_itself && self.job.launch.python { python::uncaught_exception() } else { None };

        let exit = Exit {
            outputs_elsewhere: matches!(end, End::Code(_)) && self.job.workspace.is_none() && outputs_elsewhere(),
            start_token: self.job.start_token.take(),
            end,
            wall_ms: millis(self.wall.unwrap_or_else(|| self.began.elapsed())),
            cpu_ms: millis(self.usage.cpu.saturating_sub(self.cpu_before)),
            peak_memory_bytes: self.usage.peak_memory_bytes,
            more_files: collected.more,
            exception,
        };
        self.step = Step::Over;
        self.calls = None;
        self.output.ending = Some((collected, exit));
    }
}
