//! Kubernetes Events, for what needs a person.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use sandboxrun_api::text;
use tokio::sync::Semaphore;

use super::Tasks;

/// Limit: The Events that wait to be published. Later ones are dropped.
const MAX_PENDING: usize = 256;

#[derive(Clone)]
pub struct Events {
    client: Client,
    reporter: Reporter,
    pending: Arc<Semaphore>,
    tasks: Tasks,
}

impl Events {
    pub fn new(client: Client, identity: &str, tasks: Tasks) -> Self {
        let reporter = Reporter { controller: "sandboxrun.dev/controller".into(), instance: Some(identity.to_owned()) };
        Self { client, reporter, pending: Arc::new(Semaphore::new(MAX_PENDING)), tasks }
    }

    /// An Event is sent in the background and at most once, because the status and the audit log are the record.
    pub fn publish(&self, about: ObjectReference, kind: EventType, reason: &str, message: &str) {
        let Ok(permit) = self.pending.clone().try_acquire_owned() else { return };
        let recorder = Recorder::new(self.client.clone(), self.reporter.clone());
        let note = Some(text::excerpt(message, 1000));
        let event = Event { type_: kind, reason: reason.to_owned(), note, action: "Reconcile".into(), secondary: None };

        self.tasks.spawn("event", async move {
            if let Err(error) = recorder.publish(&event, &about).await {
                tracing::debug!(%error, "cannot publish an event");
            }
            drop(permit);
        });
    }
}
