//! A stand-in for every pod's supervisor. It speaks the real frames, runs nothing, and gives the code back as its output.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use sandboxrun_e2e::control_plane::accept;
use sandboxrun_protocol::{
    BUILD, Decoder, End, Exit, Facts, Frame, HEARTBEAT, Hello, Reach, Report, Request, Stream, VERSION,
};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;

/// Code that begins with this does not end until it is released.
pub const HOLD: &str = "hold";

#[derive(Default)]
pub struct Supervisors {
    /// Maps each pod's name to the code that was started there.
    pub started: Mutex<HashMap<String, Vec<u8>>>,
    pub attached: AtomicUsize,
    pub released: watch::Sender<bool>,
}

impl Supervisors {
    pub async fn serve(self: Arc<Self>, listener: UnixListener) {
        loop {
            let (pod, stream) = accept(&listener).await;
            tokio::spawn(self.clone().converse(pod, stream));
        }
    }

    async fn converse(self: Arc<Self>, pod: String, mut stream: BufReader<UnixStream>) -> Option<()> {
        let known = self.started.lock().unwrap().get(&pod).cloned();
        let mut frames = vec![Frame::Message(hello(known.is_some()))];
        let mut code = known.unwrap_or_default();
        let mut owes_result = false;
        let mut decoder = Decoder::default();
        let mut released = self.released.subscribe();
        // Only a node's control pod reaches anything.
        let reach = if pod.starts_with("control") { Reach::Connected } else { Reach::Rejected };
        loop {
            if owes_result && (!code.starts_with(HOLD.as_bytes()) || *released.borrow_and_update()) {
                owes_result = false;
                frames.extend([Frame::Output { stream: Stream::Stdout, offset: 0, bytes: code.clone() }, exit()]);
            }
            let mut bytes = Vec::new();
            frames.drain(..).for_each(|frame| frame.encode(&mut bytes).unwrap());
            stream.write_all(&bytes).await.ok()?;
            tokio::select! {
                read = stream.fill_buf() => {
                    let read = read.ok().filter(|read| !read.is_empty())?;
                    let length = read.len();
                    decoder.feed(read);
                    stream.consume(length);
                }
                _ = released.changed(), if owes_result => {}
                () = tokio::time::sleep(HEARTBEAT) => frames.push(Frame::Message(Report::Heartbeat)),
            }
            while let Some(frame) = decoder.next_frame().unwrap() {
                match frame {
                    Frame::Message(Request::Probe { targets, .. } | Request::Query { servers: targets, .. }) => {
                        frames.push(Frame::Message(Report::Probed(vec![reach; targets.len()])));
                    }
                    Frame::Message(Request::Job(_) | Request::Put(_)) => {}
                    Frame::Data(bytes) => code = bytes,
                    Frame::Message(Request::Start) => {
                        let earlier = self.started.lock().unwrap().insert(pod.clone(), code.clone());
                        owes_result = earlier.is_none();
                    }
                    Frame::Message(Request::Attach { .. }) => {
                        self.attached.fetch_add(1, Ordering::Relaxed);
                        owes_result = true;
                    }
                    other => panic!("the stand-in does not know {other:?}"),
                }
            }
        }
    }
}

fn hello(has_job: bool) -> Report {
    let facts = Facts {
        non_root: true,
        no_capabilities: true,
        no_new_privileges: true,
        read_only_root: true,
        user_namespace: true,
        seccomp: true,
        ..Facts::default()
    };
    Report::Hello(Hello { version: VERSION, build: BUILD.into(), has_job, facts })
}

fn exit() -> Frame<Report> {
    Frame::Message(Report::Exit(Exit {
        end: End::Code(0),
        wall_ms: 1,
        cpu_ms: 1,
        peak_memory_bytes: 1,
        more_files: false,
        exception: None,
        outputs_elsewhere: false,
        start_token: None,
    }))
}
