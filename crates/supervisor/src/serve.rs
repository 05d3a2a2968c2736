//! The supervisor's one loop: waits for anything to happen, and lets the session act on it.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use sandboxrun_protocol::{Frame, Report, Request};

use crate::link::{self, Link};
use crate::session::Session;
use crate::{facts, harden, scratch};

pub fn serve() -> io::Result<()> {
    // Ending a job means killing every process in sight, which is right only in a PID namespace of our own.
    if !rustix::process::getpid().is_init() {
        return Err(io::Error::other("serve must be PID 1: the pod may not share a process namespace"));
    }
    harden::hide()?;
    harden::close_inherited()?;
    let mut child_signals = harden::take_signals()?;
    let listener = link::listen()?;
    harden::silence()?;

    let unfurnished = scratch::initialize().err();
    let mut facts = facts::gather();
    facts.problems.extend(unfurnished.map(|error| format!("cannot set up scratch: {error}")));

    let mut server = Server { listener, session: Session::new(facts), link: None, newcomer: None };
    let mut buffer = vec![0; link::PACKET];
    loop {
        server.wait(PollFd::new(&child_signals, PollFlags::IN))?;
        let child_ended = child_signals.read(&mut buffer).is_ok();
        server.listen(&mut buffer);
        server.session.advance(child_ended, &mut buffer);
        server.speak();
    }
}

struct Server {
    listener: OwnedFd,
    session: Session,
    link: Option<Link>,
    /// Once there is a job, a new relay waits here, and displaces the old one only by naming the run.
    newcomer: Option<Link>,
}

impl Server {
    fn wait(&self, child_signals: PollFd) -> io::Result<()> {
        let links = || self.link.iter().chain(&self.newcomer);
        let mut interests = vec![child_signals, PollFd::new(&self.listener, PollFlags::IN)];
        interests.extend(links().map(Link::interest).chain(self.session.interests()));
        let ready_for_more = self.link.as_ref().is_some_and(Link::is_drained);
        let wake = links().filter_map(Link::next_heartbeat).chain(self.session.next_wake(ready_for_more)).min();
        let timeout = wake.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        match poll(&mut interests, timeout.as_ref()) {
            // Short of memory, the job's clock must still be kept.
            Ok(_) | Err(Errno::INTR | Errno::NOMEM) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn listen(&mut self, buffer: &mut [u8]) {
        if let Some(mut link) = Link::accept(&self.listener) {
            link.say(Report::Hello(self.session.hello()));
            if self.session.has_job() {
                self.newcomer = Some(link);
            } else {
                self.session.part();
                self.link = Some(link);
            }
        }
        let mut frames = self.admit_newcomer(buffer);
        if let Some(link) = &mut self.link {
            frames.extend(link.receive(buffer));
            for frame in frames {
                if let Err(why) = self.session.handle(frame) {
                    link.say(Report::Refused(why.into()));
                }
            }
        }
    }

    /// Makes the newcomer the link if it has attached, and gives its frames from there on.
    fn admit_newcomer(&mut self, buffer: &mut [u8]) -> Vec<Frame<Request>> {
        let Some(newcomer) = &mut self.newcomer else { return Vec::new() };
        let mut frames = newcomer.receive(buffer).into_iter();
        while let Some(frame) = frames.next() {
            if matches!(&frame, Frame::Message(Request::Attach { run_uid, .. }) if self.session.runs(run_uid)) {
                self.session.part();
                self.link = self.newcomer.take();
                return std::iter::once(frame).chain(frames).collect();
            }
            if matches!(frame, Frame::Message(_)) {
                newcomer.say(Report::Refused("this pod has its job: attach with that run's UID".into()));
            }
        }
        Vec::new()
    }

    fn speak(&mut self) {
        if let Some(link) = &mut self.link {
            link.flush();
            if link.is_drained() {
                self.session.next_frames().iter().for_each(|frame| link.send(frame));
                link.flush();
            }
        }
        if self.link.take_if(|link| link.is_broken()).is_some() {
            self.session.part();
        }
        self.newcomer.iter_mut().for_each(Link::flush);
        self.newcomer.take_if(|link| link.is_broken());
    }
}
