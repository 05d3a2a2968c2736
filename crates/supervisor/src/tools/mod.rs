//! Takes the code's calls to its agent's tools from a Unix socket, numbers them, and hands back the replies.

mod client;
mod modules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::os::unix::net::UnixListener;
use std::path::Path;

use client::{Client, Line, Tag};
pub use modules::add_variables;
use rustix::event::{PollFd, PollFlags};
use sandboxrun_protocol::Report;
use sandboxrun_protocol::tools::{Call, MAX_ARGUMENT_BYTES, MAX_REPLY_BYTES, Tools};
use serde::de::IgnoredAny;

/// Limit: The connections to the socket for tools that are served at once. Further ones wait.
const MAX_CLIENTS: usize = 256;

pub struct Calls {
    listener: UnixListener,
    names: HashSet<String>,
    max_id: u32,
    max_waiting: usize,
    clients: BTreeMap<u64, Client>,
    clients_so_far: u64,
    last_id: u32,
    waiting: BTreeMap<u32, Waiting>,
    /// The current stream has been sent the calls up to this id.
    reported: u32,
    /// The current stream is owed a [`Report::Unanswered`].
    owes_list: bool,
    /// The value of the reply that is arriving.
    value: Vec<u8>,
}

struct Waiting {
    call: Call,
    client: u64,
    tag: Tag,
}

impl Calls {
    /// Puts the socket and the modules `agent_tools` in `folder`.
    pub fn offer(tools: &Tools, folder: &Path) -> io::Result<Self> {
        modules::install(tools, folder)?;
        let listener = UnixListener::bind(folder.join(modules::SOCKET))?;
        listener.set_nonblocking(true)?;

        Ok(Self {
            listener,
            names: tools.signatures.iter().map(|(name, _)| name.clone()).collect(),
            max_id: tools.max_calls,
            max_waiting: tools.max_waiting,
            clients: BTreeMap::new(),
            clients_so_far: 0,
            last_id: 0,
            waiting: BTreeMap::new(),
            reported: 0,
            owes_list: false,
            value: Vec::new(),
        })
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let listener = (self.clients.len() < MAX_CLIENTS).then(|| PollFd::new(&self.listener, PollFlags::IN));
        listener.into_iter().chain(self.clients.values().filter_map(Client::poll_fd))
    }

    /// Reads at most one buffer from each connection, so a flood does not keep the supervisor from its clock.
    pub fn advance(&mut self, buffer: &mut [u8]) {
        while self.clients.len() < MAX_CLIENTS
            && let Ok((stream, _)) = self.listener.accept()
        {
            self.clients_so_far += 1;
            self.clients.extend(Client::new(stream).ok().map(|client| (self.clients_so_far, client)));
        }

        let mut clients = std::mem::take(&mut self.clients);
        clients.retain(|key, client| {
            client.read(buffer);
            while let Some(line) = client.next_line() {
                self.take_call(*key, client, line);
            }
            client.write();
            !client.is_done() || self.waiting.values().any(|waiting| waiting.client == *key)
        });
        self.clients = clients;
    }

    fn take_call(&mut self, key: u64, client: &mut Client, line: Line) {
        if !self.names.contains(&line.tool) {
            return client.fail(&line.tag, "the run has no such tool");
        }
        if self.last_id >= self.max_id {
            let limit = self.max_id;
            return client.fail(&line.tag, &format!("the run has made the {limit} calls that its policy allows"));
        }

        let waiting_bytes: usize = self.waiting.values().map(|waiting| waiting.call.arguments.len()).sum();
        if self.waiting.len() >= self.max_waiting || waiting_bytes + line.arguments.len() > MAX_ARGUMENT_BYTES {
            return client.hold(line);
        }

        self.last_id += 1;
        let call = Call { id: self.last_id, tool: line.tool, arguments: line.arguments };
        self.waiting.insert(self.last_id, Waiting { call, client: key, tag: line.tag });
    }

    /// A new stream gets every call that has no reply, and half a reply from the last stream is dropped.
    pub fn restart(&mut self) {
        self.reported = 0;
        self.owes_list = true;
        self.value = Vec::new();
    }

    pub fn next_reports(&mut self) -> Vec<Report> {
        let mut reports = Vec::new();
        if std::mem::take(&mut self.owes_list) {
            reports.push(Report::Unanswered(self.waiting.keys().copied().collect()));
        }
        let unreported = self.waiting.range(self.reported + 1..);
        reports.extend(unreported.map(|(_, waiting)| Report::Call(waiting.call.clone())));
        self.reported = self.last_id;
        reports
    }

    pub fn take_reply_data(&mut self, bytes: &[u8]) {
        if self.value.len() <= MAX_REPLY_BYTES {
            self.value.extend_from_slice(bytes);
        }
    }

    /// Only the first reply to a call reaches the code.
    pub fn reply(&mut self, id: u32, error: Option<String>) {
        let value = std::mem::take(&mut self.value);
        self.owes_list = true;
        let Some(Waiting { client, tag, .. }) = self.waiting.remove(&id) else { return };
        let Some(client) = self.clients.get_mut(&client) else { return };

        match error {
            Some(message) => client.fail(&tag, &message),
            None if str::from_utf8(&value).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok()) => {
                client.answer(&tag, &value);
            }
            None => client.fail(&tag, "the agent's reply is not JSON"),
        }
    }
}
