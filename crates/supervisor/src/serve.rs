//! The supervisor's one loop. It waits for a relay, a child or a deadline, and lets the pod's state act on it.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use sandboxrun_protocol::{Frame, Report, Request};

use crate::connection::{self, Connection};
use crate::scratch::Layout;
use crate::state::PodState;
use crate::{facts, harden, volume};

pub fn serve() -> io::Result<()> {
    // Ending a job means killing every process in sight, which is right only in a PID namespace of our own.
    if !rustix::process::getpid().is_init() {
        return Err(io::Error::other("serve must be PID 1: the pod may not share a process namespace"));
    }

    // The environment is erased first, so that no child ever has a copy of it.
    harden::hide_from_code()?;
    // This closes every descriptor but the standard streams, so it comes before the supervisor opens any.
    harden::close_inherited()?;
    // Signals are blocked before the first fork, so that no child's end is missed.
    let mut child_signals = harden::take_signals()?;
    // The address is taken before any code runs, so that nothing else can take it.
    let listener = connection::listen()?;
    // The log is closed last, so that a failure of any step above still reaches it.
    harden::close_pod_log()?;

    // The check of Landlock writes into the supervisor's folder, so scratch is set up before the facts are gathered.
    let initialized = Layout::pod().initialize();
    let mut facts = facts::gather();
    if let Err(error) = initialized {
        facts.problems.push(format!("cannot set up scratch: {error}"));
    }

    let mut server = Server { listener, state: PodState::new(facts), current: None, candidate: None };
    let mut buffer = vec![0; connection::PACKET_BYTES];
    loop {
        server.wait(PollFd::new(&child_signals, PollFlags::IN))?;
        let child_ended = child_signals.read(&mut buffer).is_ok();

        server.accept();
        server.receive(&mut buffer);
        if let Some(in_pods) = server.state.becomes_agent.take() {
            let channel = volume::Channel::new(server.listener, server.current, server.state.hello());
            return volume::keep(channel, &in_pods, server.state.landlock());
        }
        server.state.advance(child_ended, &mut buffer);
        server.send();
    }
}

struct Server {
    listener: OwnedFd,
    state: PodState,
    /// The relay whose requests are served.
    current: Option<Connection>,
    /// Once there is a job, a new relay waits here. It replaces the current one only by naming the run's UID.
    candidate: Option<Connection>,
}

impl Server {
    fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.current.iter().chain(&self.candidate)
    }

    fn wait(&self, child_signals: PollFd) -> io::Result<()> {
        let mut poll_fds = vec![child_signals, PollFd::new(&self.listener, PollFlags::IN)];
        poll_fds.extend(self.connections().map(Connection::poll_fd));
        poll_fds.extend(self.state.poll_fds());

        let can_send = self.current.as_ref().is_some_and(Connection::is_drained);
        let heartbeats = self.connections().filter_map(Connection::next_heartbeat);
        let wake_at = heartbeats.chain(self.state.next_wake(can_send)).min();
        let timeout = wake_at.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());

        match poll(&mut poll_fds, timeout.as_ref()) {
            // The job's timeout must be enforced even when the kernel is short of memory.
            Ok(_) | Err(Errno::INTR | Errno::NOMEM) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn accept(&mut self) {
        let Some(mut connection) = Connection::accept(&self.listener) else { return };
        connection.report(Report::Hello(self.state.hello()));

        if self.state.has_job() {
            self.candidate = Some(connection);
        } else {
            self.state.on_disconnect();
            self.current = Some(connection);
        }
    }

    fn receive(&mut self, buffer: &mut [u8]) {
        let mut frames = self.promote_candidate(buffer);
        let Some(connection) = &mut self.current else { return };
        frames.extend(connection.receive(buffer));

        for frame in frames {
            if let Err(why) = self.state.handle(frame) {
                connection.report(Report::Refused(why.into()));
            }
        }
    }

    /// Makes the candidate the current relay if it has attached to the run, and returns its frames from there on.
    fn promote_candidate(&mut self, buffer: &mut [u8]) -> Vec<Frame<Request>> {
        let Some(candidate) = &mut self.candidate else { return Vec::new() };

        let mut frames = candidate.receive(buffer).into_iter();
        while let Some(frame) = frames.next() {
            match &frame {
                Frame::Message(Request::Attach { run_uid, .. }) if self.state.runs(run_uid) => {
                    self.state.on_disconnect();
                    self.current = self.candidate.take();
                    return std::iter::once(frame).chain(frames).collect();
                }
                Frame::Message(_) => {
                    candidate.report(Report::Refused("this pod has its job: attach with that run's UID".into()));
                }
                _ => {}
            }
        }
        Vec::new()
    }

    fn send(&mut self) {
        if let Some(connection) = &mut self.current {
            connection.flush();
            // New frames are made only once the last ones have gone, so a relay that stops reading costs no memory.
            if connection.is_drained() {
                for frame in self.state.next_frames() {
                    connection.send(&frame);
                }
                connection.flush();
            }
            if connection.is_broken() {
                self.current = None;
                self.state.on_disconnect();
            }
        }

        if let Some(candidate) = &mut self.candidate {
            candidate.flush();
            if candidate.is_broken() {
                self.candidate = None;
            }
        }
    }
}
