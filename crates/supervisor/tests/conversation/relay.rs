//! The controller's side of one relay's standard streams.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use sandboxrun_protocol::{
    Capture, Decoder, Exit, Frame, Hello, Input, Job, Launch, MAX_DATA, OutputFile, Report, Request, Skip, Stream,
};

pub const UID: &str = "the-run";
const OUTPUT_BYTES: usize = 1 << 20;

pub struct Relay {
    pub process: Child,
    decoder: Decoder,
    heartbeats: u32,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub stdout: String,
    pub stderr: String,
    pub files: Vec<(String, Vec<u8>)>,
    pub skipped: Vec<(String, Skip)>,
    pub exit: Exit,
}

pub fn shell_job() -> Job {
    Job {
        run_uid: UID.into(),
        launch: Launch { command: vec!["sh".into()], ..Launch::default() },
        timeout_ms: 60_000,
        processes: 64,
        output_bytes: OUTPUT_BYTES as u64,
        files_bytes: 1 << 20,
        max_files: 10,
        ..Job::default()
    }
}

impl Relay {
    pub fn spawn(command: &mut Command) -> (Self, Hello) {
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut relay = Self { process, decoder: Decoder::default(), heartbeats: 0 };
        let Report::Hello(hello) = relay.report() else { panic!("no hello") };
        (relay, hello)
    }

    pub fn ask(&mut self, request: Request) {
        self.send(&Frame::Message(request));
    }

    pub fn put(&mut self, input: Input, bytes: &[u8]) {
        self.ask(Request::Put(input));
        bytes.chunks(MAX_DATA).for_each(|piece| self.send(&Frame::Data(piece.into())));
    }

    /// Sends all but `Start`.
    pub fn offer(&mut self, job: Job, code: &str) {
        self.ask(Request::Job(job.into()));
        self.put(Input::Code { extension: "sh".into() }, code.as_bytes());
    }

    pub fn start(&mut self, job: Job, code: &str) {
        self.offer(job, code);
        self.ask(Request::Start);
    }

    fn send(&mut self, frame: &Frame<Request>) {
        let mut bytes = Vec::new();
        frame.encode(&mut bytes).unwrap();
        self.process.stdin.as_mut().unwrap().write_all(&bytes).unwrap();
    }

    /// Returns `None` at the end of the stream.
    pub fn frame(&mut self) -> Option<Frame<Report>> {
        let mut buffer = vec![0; MAX_DATA];
        loop {
            assert!(self.heartbeats < 20, "the supervisor has nothing to say");
            match self.decoder.next_frame().unwrap() {
                Some(Frame::Message(Report::Heartbeat)) => self.heartbeats += 1,
                Some(frame) => return Some(frame),
                None => match self.process.stdout.as_mut().unwrap().read(&mut buffer).unwrap() {
                    0 => return None,
                    length => self.decoder.feed(&buffer[..length]),
                },
            }
        }
    }

    pub fn report(&mut self) -> Report {
        match self.frame() {
            Some(Frame::Message(report)) => report,
            other => panic!("expected a report, got {other:?}"),
        }
    }

    pub fn outcome(&mut self) -> Outcome {
        let mut stdout = Capture::new(OUTPUT_BYTES);
        let mut stderr = Capture::new(OUTPUT_BYTES);
        let text = |capture: &Capture| String::from_utf8([capture.head(), &capture.tail()].concat()).unwrap();
        let mut files: Vec<(String, Vec<u8>)> = Vec::new();
        let mut skipped = Vec::new();
        loop {
            match self.frame().expect("an exit before the end of the stream") {
                Frame::Output { stream: Stream::Stdout, offset, bytes } => stdout.write_at(offset, &bytes),
                Frame::Output { stream: Stream::Stderr, offset, bytes } => stderr.write_at(offset, &bytes),
                Frame::Data(bytes) => files.last_mut().unwrap().1.extend(bytes),
                Frame::Message(Report::File(OutputFile { path, skipped: Some(why), .. })) => skipped.push((path, why)),
                Frame::Message(Report::File(file) | Report::Result(file)) => files.push((file.path, Vec::new())),
                Frame::Message(Report::Exit(exit)) => {
                    return Outcome { stdout: text(&stdout), stderr: text(&stderr), files, skipped, exit };
                }
                Frame::Message(other) => panic!("out of turn: {other:?}"),
            }
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.process.stdin = None;
        self.process.stdout = None;
        let _ = self.process.wait();
    }
}
