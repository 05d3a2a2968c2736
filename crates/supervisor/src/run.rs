//! A job from its start to its end: the wheels, the code, its limits, and what it leaves.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::event::PollFd;
use sandboxrun_protocol::{Capture, End, Exit, Job, MAX_DATA};

use crate::collect::{Collected, Selection, outputs_elsewhere};
use crate::confine::Landlock;
use crate::delivery::Record;
use crate::inputs::{InputError, Inputs};
use crate::launch::{Failure, Invocation, Process};
use crate::memory::Watch;
use crate::python::{self, Interpreter};
use crate::reap::{self, Usage};
use crate::scratch::Layout;

pub struct Run {
    job: Job,
    inputs: Inputs,
    landlock: Landlock,
    step: Step,
    began: Instant,
    memory: Watch,
    next_memory_check: Instant,
    usage: Usage,
    /// What a prepared interpreter had used before the job came.
    cpu_before: Duration,
    record: Record,
}

enum Step {
    Installing(Process),
    Running(Process),
    Over,
}

impl Run {
    pub fn start(job: Job, inputs: Result<Inputs, InputError>, warm: Option<Interpreter>, landlock: Landlock) -> Self {
        let capture = Capture::new(usize::try_from(job.output_bytes).unwrap_or(usize::MAX));
        let memory = Watch::start(job.memory_bytes);
        let mut run = Self {
            inputs: Inputs::default(),
            landlock,
            step: Step::Over,
            began: Instant::now(),
            next_memory_check: Instant::now() + memory.interval(),
            memory,
            usage: Usage::default(),
            cpu_before: Duration::ZERO,
            record: Record { stdout: capture.clone(), stderr: capture, ending: None },
            job,
        };
        let first = run.first_step(inputs, warm);
        run.enter(first);
        run
    }

    pub fn uid(&self) -> &str {
        &self.job.run_uid
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let code = if let Step::Running(process) = &self.step { Some(process) } else { None };
        code.into_iter().flat_map(Process::interests)
    }

    pub fn next_wake(&self) -> Option<Instant> {
        (!matches!(self.step, Step::Over)).then(|| self.deadline().min(self.next_memory_check))
    }

    pub fn kill(&mut self) {
        self.finish(End::Killed);
    }

    pub fn advance(&mut self, child_ended: bool, buffer: &mut [u8]) {
        self.read_output(buffer);
        let (Step::Installing(process) | Step::Running(process)) = &self.step else { return };
        let now = Instant::now();
        let check_is_due = now >= self.next_memory_check;
        let status = if child_ended || check_is_due { reap::reap(process.pid, &mut self.usage) } else { None };
        if check_is_due {
            self.next_memory_check = now + self.memory.interval();
        }
        // On cgroup v2 the kernel ends the whole pod for one process's excess, so the same is done everywhere.
        if (check_is_due || status.is_some()) && self.memory.is_exhausted() {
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

    fn first_step(&mut self, inputs: Result<Inputs, InputError>, warm: Option<Interpreter>) -> Result<Step, Failure> {
        let inputs = match (inputs, Selection::of(&self.job)) {
            (Err(error), _) => Err(Failure::NotStarted(error.to_string())),
            (_, Err(error)) => Err(Failure::NotStarted(error.to_string())),
            (Ok(inputs), Ok(_)) => Ok(inputs),
        };
        if let Some(interpreter) = warm {
            let pid = interpreter.pid();
            let cpu_before = reap::cpu_so_far(pid);
            if let Some(process) = inputs.as_ref().ok().and_then(|inputs| interpreter.take_on(&self.job, inputs)) {
                (self.inputs, self.cpu_before) = (inputs.unwrap_or_default(), cpu_before);
                return Ok(Step::Running(process));
            }
            reap::sweep(pid, &mut Usage::default());
        }
        self.inputs = inputs?;
        if self.inputs.wheels.is_empty() {
            return self.start_code();
        }
        let installer = python::installer(&self.job.launch, &self.inputs.wheels);
        installer.spawn(self.landlock, Some(self.job.processes)).map(Step::Installing)
    }

    fn start_code(&self) -> Result<Step, Failure> {
        let mut invocation = Invocation::of(&self.job.launch);
        invocation.argv.extend(self.inputs.script.iter().map(Into::into).chain(self.job.args.iter().map(Into::into)));
        if !self.inputs.wheels.is_empty() {
            python::add_packages(&mut invocation);
        }
        if self.job.launch.python && self.inputs.script.is_some() {
            python::add_glue(&mut invocation)?;
        }
        invocation.spawn(self.landlock, Some(self.job.processes)).map(Step::Running)
    }

    fn enter(&mut self, step: Result<Step, Failure>) {
        match step {
            Ok(step) => {
                self.job.start_token.take_if(|_| matches!(step, Step::Running(_)));
                self.step = step;
            }
            Err(failure) => self.conclude(failure.into(), Collected::default()),
        }
    }

    fn step_ended(&mut self, status: ExitStatus, buffer: &mut [u8]) {
        let Step::Installing(installer) = &mut self.step else {
            return self.finish(status.code().map_or_else(|| End::Signal(status.signal().unwrap_or(0)), End::Code));
        };
        let next = if status.success() {
            self.start_code()
        } else {
            Err(python::installation_failure(installer.stderr.read(buffer), &self.inputs.wheels))
        };
        self.enter(next);
    }

    /// True if there was any.
    fn read_output(&mut self, buffer: &mut [u8]) -> bool {
        let Step::Running(process) = &mut self.step else { return false };
        let stdout = process.stdout.read(buffer).map(|bytes| self.record.stdout.push(bytes));
        let stderr = process.stderr.read(buffer).map(|bytes| self.record.stderr.push(bytes));
        stdout.or(stderr).is_some()
    }

    fn finish(&mut self, end: End) {
        let (Step::Installing(process) | Step::Running(process)) = &self.step else { return };
        // Files are read only when nothing is left that could swap them.
        let mut collected = Collected { more: true, ..Collected::default() };
        if reap::sweep(process.pid, &mut self.usage) {
            let mut buffer = vec![0; MAX_DATA];
            while self.read_output(&mut buffer) {}
            if let Ok(selection) = Selection::of(&self.job) {
                collected = selection.collect(&Layout::pod().work, &self.inputs);
            }
        }
        // At the other ends the controller is about to stop waiting.
        if self.job.previews && matches!(end, End::Code(_) | End::Signal(_)) {
            let streams = [&self.record.stdout, &self.record.stderr];
            collected.add_previews(&self.job, streams.map(|kept| kept.total().min(self.job.output_bytes)).iter().sum());
        }
        self.conclude(end, collected);
    }

    fn conclude(&mut self, end: End, collected: Collected) {
        let millis = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
        let failed_by_itself = matches!(end, End::Code(1..) | End::Signal(_));
        let exit = Exit {
            outputs_elsewhere: matches!(end, End::Code(_)) && outputs_elsewhere(),
            start_token: self.job.start_token.take(),
            end,
            wall_ms: millis(self.began.elapsed()),
            cpu_ms: millis(self.usage.cpu.saturating_sub(self.cpu_before)),
            peak_memory_bytes: self.usage.peak_memory_bytes,
            more_files: collected.more,
            exception: (failed_by_itself && self.job.launch.python).then(python::uncaught_exception).flatten(),
        };
        self.step = Step::Over;
        self.record.ending = Some((collected, exit));
    }
}
