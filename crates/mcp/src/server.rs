//! Answers MCP's requests: it lists the tools, and passes each call to its tool.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ErrorData, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ProtocolVersion, ServerCapabilities,
    ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler};
use sandboxrun_api::text::excerpt;
use sandboxrun_budget::MemoryBudget;
use sandboxrun_client::Client;
use tokio::sync::OnceCell;
use tokio::time::{Instant, interval_at, timeout};
use tokio_util::sync::CancellationToken;

use crate::arguments::parse;
use crate::listing;
use crate::tools::{Conversation, Tools};

/// Limit: The seconds after which an MCP call answers even if its run goes on.
pub const ANSWER_WITHIN: u32 = 50;
const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// If the policy cannot be read in this time, the tools are listed without what it would say of them.
const POLICY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Server(pub(crate) Arc<Tools>);

/// The settings of a server that answers one request to the HTTP service.
#[derive(Clone)]
pub struct RemoteOptions {
    pub policy: String,
    /// If this is `None`, the model passes its workspace's name on from call to call.
    pub workspace: Option<String>,
    /// The memory for decoding a picture is reserved here.
    pub budget: Arc<MemoryBudget>,
    /// Once this is cancelled, a call that waits for a run answers at once.
    pub closing: CancellationToken,
    /// This is false for clients of the revisions of MCP in which a lost connection does not cancel a call.
    pub cancels_abandoned_run: bool,
}

impl Server {
    /// Makes a server that keeps nothing after its request, and has none of the host's files.
    pub fn remote(client: Client, options: RemoteOptions) -> Self {
        let conversation = match options.workspace {
            Some(name) => Conversation::Lasting(OnceCell::from(name)),
            None => Conversation::Stateless,
        };
        Self(Arc::new(Tools {
            client,
            policy: options.policy,
            conversation,
            workspace_image: OnceCell::new(),
            root: None,
            out: None,
            answer_within: Duration::from_secs(ANSWER_WITHIN.into()),
            calls: None,
            budget: Some(options.budget),
            closing: options.closing,
            cancels_abandoned_run: options.cancels_abandoned_run,
        }))
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("sandboxrun", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let offer = timeout(POLICY_TIMEOUT, self.0.offer()).await.ok().and_then(Result::ok);
        let is_local = self.0.calls.is_some();

        let mut list = ListToolsResult::with_all_items(listing::run_tools(offer.as_ref(), is_local));
        if let Some(offer) = &offer {
            list.tools.extend(listing::workspace_tools(offer, &self.0.conversation, is_local));
        }
        if context.protocol_version().is_some_and(|version| version >= ProtocolVersion::V_2026_07_28) {
            list.ttl_ms = Some(0);
            list.cache_scope = Some(CacheScope::Private);
        }
        Ok(list)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let given = request.arguments.unwrap_or_default();
        let tools = &self.0;
        let stop = &context.ct;

        let call: BoxFuture<'_, Result<CallToolResult>> = match &*request.name {
            "run_code" => Box::pin(async { tools.run_code(parse(given)?, stop).await }),
            "wait_for_run" => Box::pin(async { Box::pin(tools.wait_for_run(parse(given)?, stop)).await }),
            "cancel_run" => Box::pin(async { Box::pin(tools.cancel_run(parse(given)?, stop)).await }),
            "list_runtimes" => Box::pin(tools.list_runtimes()),
            "run_command" => Box::pin(async { tools.run_command(parse(given)?, stop).await }),
            "run_cell" => Box::pin(async { tools.run_cell(parse(given)?, stop).await }),
            "read_file" => Box::pin(async { until_cancelled(stop, tools.read_file(parse(given)?)).await }),
            "write_file" => Box::pin(async { tools.write_file(parse(given)?).await }),
            "edit_file" => Box::pin(async { tools.edit_file(parse(given)?).await }),
            "list_files" => Box::pin(async { until_cancelled(stop, tools.list_files(parse(given)?)).await }),
            "search_files" => Box::pin(async { until_cancelled(stop, tools.search_files(parse(given)?)).await }),
            "diff_files" => Box::pin(async { until_cancelled(stop, tools.diff_files(parse(given)?)).await }),
            "undo" => Box::pin(async { tools.undo(parse(given)?).await }),
            _ => return Err(ErrorData::invalid_params("there is no such tool; tools/list names them", None)),
        };
        let outcome = tokio::select! {
            outcome = call => outcome,
            never = report_progress(&context) => match never {},
        };

        // A failure is the tool's error and not the protocol's, so that the model reads it and can try again.
        let refusal = |error| CallToolResult::error(vec![ContentBlock::text(excerpt(&format!("{error:#}"), 2048))]);
        Ok(outcome.unwrap_or_else(refusal).into())
    }
}

/// A tool that only reads stops when its client does.
async fn until_cancelled(
    stop: &CancellationToken,
    call: impl Future<Output = Result<CallToolResult>>,
) -> Result<CallToolResult> {
    stop.run_until_cancelled(call).await.context("cancelled")?
}

/// A host that asked for progress restarts its timeout at each notification.
async fn report_progress(context: &RequestContext<RoleServer>) -> std::convert::Infallible {
    let Some(token) = context.meta.get_progress_token() else { return std::future::pending().await };
    let began = Instant::now();
    let mut ticks = interval_at(began + PROGRESS_EVERY, PROGRESS_EVERY);
    loop {
        ticks.tick().await;
        let mut progress = ProgressNotificationParam::new(token.clone(), began.elapsed().as_secs_f64());
        progress.message = Some("waiting for the run to end".to_owned());
        let _ = context.peer.notify_progress(progress).await;
    }
}
