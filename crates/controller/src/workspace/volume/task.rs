//! One volume's task. It takes commands in order, so a run's volume is prepared only after the last run's is settled.
//!
//! The task ends at the first failure, and its end deletes the volume.

use std::sync::Arc;
use std::time::Duration;

use sandboxrun_api::plan::SharedVolume;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Volumes;
use super::agent::Agent;
use crate::sandbox::{Claim, PodGuard, StartError};
use crate::workspace::delivery::{Base, LoadError};
use crate::workspace::receive::Received;

/// Limit: How long the kubelet may take to report a used pod as stopped, before that pod's volume is replaced.
const STOP_TIMEOUT: Duration = Duration::from_mins(1);

/// A volume that holds a run's snapshot.
pub struct Ready {
    pub volume: SharedVolume,
    /// How much had to be loaded, for the metrics.
    pub was_left: &'static str,
    /// An earlier run's pod has shared this volume with its agent.
    pub has_served: bool,
}

enum Command {
    Prepare(Box<Claim>, oneshot::Sender<Result<Ready, StartError>>),
    ReadNonce(oneshot::Sender<String>),
    Scan { base: Base, saves: bool, is_cell: bool, answer: oneshot::Sender<Received> },
    Settle(PodGuard, Base),
}

/// The way to a volume's task. A call returns `None` if the volume is lost.
#[derive(Clone)]
pub struct Remote {
    commands: mpsc::UnboundedSender<Command>,
    /// What the volume is waiting for.
    note: watch::Receiver<String>,
    ended: CancellationToken,
}

struct Task {
    volumes: Arc<Volumes>,
    commands: mpsc::UnboundedReceiver<Command>,
    note: watch::Sender<String>,
    agent: Option<Agent>,
    has_served: bool,
}

impl Remote {
    pub fn start(volumes: &Arc<Volumes>) -> Self {
        Self::spawn(volumes, None)
    }

    /// Takes over the volume of a run that an earlier leader bound.
    pub fn take_over(volumes: &Arc<Volumes>, claim: &Claim) -> Self {
        Self::spawn(volumes, claim.plan.template.volume.clone())
    }

    fn spawn(volumes: &Arc<Volumes>, existing: Option<SharedVolume>) -> Self {
        let (sender, commands) = mpsc::unbounded_channel();
        let (note, notes) = watch::channel(String::new());
        let ended = CancellationToken::new();
        let mut task = Task { volumes: volumes.clone(), commands, note, agent: None, has_served: false };

        let ending = ended.clone();
        volumes.tasks.spawn("volume", async move {
            if let Some(Err(why)) = ending.run_until_cancelled(Box::pin(task.serve(existing))).await {
                let agent = task.agent.as_ref().map(|agent| agent.volume.agent.as_str());
                tracing::warn!(agent, why, "deleting a volume");
            }
            ending.cancel();
            if let Some(agent) = &task.agent {
                task.volumes.pools.cancel(&agent.volume.agent);
            }
            task.volumes.changed.notify_waiters();
        });
        Self { commands: sender, note: notes, ended }
    }

    pub fn is(&self, other: &Self) -> bool {
        self.commands.same_channel(&other.commands)
    }

    /// Deletes the volume.
    pub fn end(&self) {
        self.ended.cancel();
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub async fn prepare(&self, expected: Claim, on_wait: impl Fn(String)) -> Result<Ready, StartError> {
        let mut notes = self.note.clone();
        notes.mark_changed();
        let mut prepared = std::pin::pin!(self.ask(|answer| Command::Prepare(Box::new(expected), answer)));
        loop {
            tokio::select! {
                biased;
                ready = &mut prepared => return ready.unwrap_or_else(|| Err(StartError::Lost("the volume was lost".into()))),
                Ok(()) = notes.changed() => {
                    let note = notes.borrow_and_update().clone();
                    if !note.is_empty() {
                        on_wait(note);
                    }
                }
            }
        }
    }

    pub async fn read_nonce(&self) -> Option<String> {
        self.ask(Command::ReadNonce).await
    }

    pub async fn scan(&self, base: Base, saves: bool, is_cell: bool) -> Option<Received> {
        self.ask(|answer| Command::Scan { base, saves, is_cell, answer }).await
    }

    /// Has the volume made equal to `committed` once `pod` has stopped. Returns false if the volume is lost.
    pub fn settle(&self, pod: PodGuard, committed: Base) -> bool {
        self.commands.send(Command::Settle(pod, committed)).is_ok() && !self.has_ended()
    }

    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        self.commands.send(command(answer)).ok()?;
        answered.await.ok()
    }
}

impl Task {
    async fn serve(&mut self, existing: Option<SharedVolume>) -> Result<(), String> {
        if let Some(volume) = existing {
            self.agent = Some(Agent::take_over(&self.volumes, volume).await.ok_or("its agent is gone")?);
        }
        loop {
            let agent_is_lost = async {
                match &self.agent {
                    Some(agent) => agent.until_lost().await,
                    None => std::future::pending().await,
                }
            };
            let command = tokio::select! {
                biased;
                () = agent_is_lost => return Err("its agent has ended".into()),
                command = self.commands.recv() => command,
            };
            let Some(command) = command else { return Ok(()) };
            self.apply(command).await?;
            self.note.send_replace(String::new());
        }
    }

    async fn apply(&mut self, command: Command) -> Result<(), String> {
        if let Command::Prepare(expected, mut answer) = command {
            let ready = self.prepare(&expected, &mut answer).await;
            let failure = ready.as_ref().err().map(ToString::to_string);
            let _ = answer.send(ready);
            return failure.map_or(Ok(()), Err);
        }

        let agent = self.agent.as_mut().ok_or("it has no agent")?;
        match command {
            Command::ReadNonce(answer) => {
                drop(answer.send(agent.read_nonce().await.map_err(|error| error.to_string())?));
            }
            Command::Scan { base, saves, is_cell, mut answer } => tokio::select! {
                received = agent.scan(&base, saves, is_cell) => drop(answer.send(received.map_err(|error| error.to_string())?)),
                () = answer.closed() => {}
            },
            Command::Settle(pod, committed) => {
                self.note.send_replace(
                    "the run waits until the last run's pod has stopped, and its volume is checked".into(),
                );
                pod.destroy().await;
                if timeout(STOP_TIMEOUT, pod.until_stopped()).await != Ok(true) {
                    return Err("the kubelet has not reported its last pod as stopped".into());
                }
                agent.settle(&committed).await.map_err(|error| error.to_string())?;
                self.has_served = true;
            }
            Command::Prepare(..) => {}
        }
        Ok(())
    }

    async fn prepare(
        &mut self,
        expected: &Claim,
        answer: &mut oneshot::Sender<Result<Ready, StartError>>,
    ) -> Result<Ready, StartError> {
        let is_new = self.agent.is_none();
        let agent = if let Some(agent) = self.agent.take() {
            agent
        } else {
            tokio::select! {
                agent = Box::pin(Agent::start(&self.volumes, expected, |why| drop(self.note.send_replace(why)))) => agent?,
                () = answer.closed() => return Err(StartError::Lost("no run waits for it any more".into())),
            }
        };
        let agent = self.agent.insert(agent);
        if self.volumes.launcher.nodes.is_unavailable(&agent.volume.node) {
            return Err(StartError::Lost(format!("the volume's node {} takes no pods", agent.volume.node)));
        }

        // The run's pod loads nothing, so it starts while the volume is being loaded.
        let mut template = expected.plan.template.clone();
        template.volume = Some(agent.volume.clone());
        self.volumes.pools.keep_ready(&agent.volume.agent, &template, expected.pod_deadline(), 1);

        self.note.send_replace("the workspace is being loaded onto its volume".into());
        let base = Base::of(expected).ok_or_else(|| StartError::start_failed("the run has no workspace"))?;
        match agent.load(&base).await {
            Ok(was_left) => Ok(Ready { volume: agent.volume.clone(), was_left, has_served: self.has_served }),
            Err(error @ LoadError::Access(_)) => Err(StartError::start_failed(error)),
            Err(error @ LoadError::InPod(_)) if is_new && agent.is_alive() => Err(StartError::start_failed(error)),
            Err(error) => Err(StartError::Lost(format!("the volume was lost: {error}"))),
        }
    }
}
